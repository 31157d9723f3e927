---
- name: Rollout | Collect
  ansible.builtin.import_tasks: collect.yml

- name: Rollout | Find what gresgen has put on the host
  gresgen.gpu.remove:
    step: survey
  when: gresgen_remove | bool

- name: Rollout | Plan the whole change  # noqa: run-once[task] var-naming[no-role-prefix]
  gresgen.gpu.rollout:
    step: plan
    facts_dir: "{{ gresgen_facts_dir }}"
    settings: "{{ gresgen_settings }}"
    dest: "{{ gresgen_output_dir }}"
    accept: "{{ gresgen_accept }}"
    allow: "{{ gresgen_allow }}"
    replace_foreign: "{{ gresgen_replace_foreign }}"
    remove: "{{ gresgen_remove }}"
    max_drained: "{{ gresgen_max_drained }}"
    wait: "{{ gresgen_wait }}"
    while_drained: "{{ gresgen_while_drained }}"
  run_once: true
  register: gresgen_rollout

- name: Rollout | Go in rounds
  ansible.builtin.include_tasks: rollout_rounds.yml
  when: not ansible_check_mode
