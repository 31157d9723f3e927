---
- name: Remove | Collect
  ansible.builtin.import_tasks: collect.yml

- name: Remove | Find what gresgen has put on the host
  gresgen.gpu.remove:
    step: survey

- name: Remove | Judge the files that would be left  # noqa: run-once[task] var-naming[no-role-prefix]
  gresgen.gpu.remove:
    step: plan
    facts_dir: "{{ gresgen_facts_dir }}"
    settings: "{{ gresgen_settings }}"
    dest: "{{ gresgen_output_dir }}"
    allow: "{{ gresgen_allow }}"
  run_once: true
  register: gresgen_removal

- name: Remove | Start with the Slurm controller  # noqa: run-once[task]
  gresgen.gpu.remove:
    step: apply
    host: "{{ item }}"
    rebuilds_initramfs: "{{ gresgen_rebuild_initramfs }}"
  delegate_to: "{{ item }}"
  loop: "{{ gresgen_removal.first }}"
  run_once: true
  ignore_unreachable: true

- name: Remove | Put the earlier files back  # noqa: var-naming[no-role-prefix]
  gresgen.gpu.remove:
    step: apply
    rebuilds_initramfs: "{{ gresgen_rebuild_initramfs }}"
  register: gresgen_result
  notify: Rebuild the initramfs
