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
    slurm_role: "{{ gresgen_slurm_role }}"
  run_once: true
  register: gresgen_rollout

- name: Rollout | Find gresgen_slurm_role before any node is drained, and run none of it
  ansible.builtin.include_role:
    name: "{{ gresgen_rollout.slurm_role }}"
    apply:
      when: false
  when: gresgen_rollout.slurm_role | length > 0

- name: Rollout | Gather the facts that Slurm roles expect of every host
  ansible.builtin.setup:
  when: gresgen_rollout.slurm_role | length > 0 and not ansible_check_mode

- name: Rollout | Go in rounds
  ansible.builtin.include_tasks: rollout_rounds.yml
  when: not ansible_check_mode
