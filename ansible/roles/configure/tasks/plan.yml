---
- name: Plan | Collect
  ansible.builtin.import_tasks: collect.yml

- name: Plan | Plan for the fleet, and store the facts  # noqa: run-once[task] var-naming[no-role-prefix]
  gresgen.gpu.render:
    facts_dir: "{{ gresgen_facts_dir }}"
    settings: "{{ gresgen_settings }}"
    dest: "{{ gresgen_output_dir }}"
    accept: "{{ gresgen_accept }}"
    allow: "{{ gresgen_allow }}"
    replace_foreign: "{{ gresgen_replace_foreign }}"
  run_once: true
  register: gresgen_fleet
