---
- name: Collect
  ansible.builtin.import_tasks: collect.yml

- name: Plan for the fleet, and store the facts  # noqa: run-once[task] var-naming[no-role-prefix]
  gresgen.gpu.render:
    facts_dir: "{{ gresgen_facts_dir }}"
    settings: "{{ gresgen_settings }}"
    dest: "{{ gresgen_output_dir }}"
    accept: "{{ gresgen_accept }}"
    allow: "{{ gresgen_allow }}"
    replace_foreign: "{{ gresgen_replace_foreign }}"
  run_once: true
  register: gresgen_fleet

- name: Install on the Slurm controller first, and on the hosts of earlier batches  # noqa: run-once[task]
  gresgen.gpu.install:
    host: "{{ item }}"
    rebuilds_initramfs: true
  delegate_to: "{{ item }}"
  loop: "{{ gresgen_fleet.catch_up }}"
  run_once: true
  ignore_unreachable: true

- name: Install the files that differ  # noqa: var-naming[no-role-prefix]
  gresgen.gpu.install:
    rebuilds_initramfs: true
  register: gresgen_result
  notify:
    - Finish the install
    - Rebuild the initramfs
