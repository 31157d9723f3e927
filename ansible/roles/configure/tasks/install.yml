---
- name: Install | Install on the Slurm controller first, and on the hosts of earlier batches  # noqa: run-once[task]
  gresgen.gpu.install:
    host: "{{ item }}"
    rebuilds_initramfs: true
  delegate_to: "{{ item }}"
  loop: "{{ gresgen_fleet.catch_up }}"
  run_once: true
  ignore_unreachable: true

- name: Install | Install the files that differ  # noqa: var-naming[no-role-prefix]
  gresgen.gpu.install:
    rebuilds_initramfs: true
  register: gresgen_result
  notify:
    - Finish the install
    - Rebuild the initramfs
