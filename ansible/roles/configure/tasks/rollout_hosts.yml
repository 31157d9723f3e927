---
- name: Rollout_hosts | Run gresgen_while_drained
  ansible.builtin.include_tasks: rollout_tasks.yml
  when: inventory_hostname in gresgen_round.tasks

- name: Rollout_hosts | Read the host again
  gresgen.gpu.rollout:
    step: read
    settings: "{{ gresgen_settings }}"
    failed_task: "{{ configure_failed_task | default('') }}"
  when: gresgen_round.reads

- name: Rollout_hosts | Plan the round  # noqa: run-once[task]
  gresgen.gpu.rollout:
    step: hand_out
  run_once: true

- name: Rollout_hosts | Stop slurmd on the idle nodes that get other lines
  gresgen.gpu.rollout:
    step: stop
  when: not gresgen_round.for_all

- name: Rollout_hosts | Run gresgen_slurm_role on the controllers
  ansible.builtin.include_tasks: rollout_slurm_role.yml
  when: gresgen_rollout.slurm_role | length > 0 and inventory_hostname in gresgen_round.controllers

- name: Rollout_hosts | Install on the controllers
  gresgen.gpu.rollout:
    step: controller_first
    restart_slurmctld: "{{ gresgen_restart_slurmctld }}"
    rebuilds_initramfs: "{{ gresgen_rebuild_initramfs }}"
  throttle: 1
  when: inventory_hostname in gresgen_round.controllers

- name: Rollout_hosts | Run gresgen_slurm_role on the other hosts
  ansible.builtin.include_tasks: rollout_slurm_role.yml
  when: gresgen_rollout.slurm_role | length > 0 and inventory_hostname not in gresgen_round.controllers

- name: Rollout_hosts | Install, and restart slurmd where it is its turn  # noqa: var-naming[no-role-prefix]
  gresgen.gpu.rollout:
    step: install
    settings: "{{ gresgen_settings }}"
    restart_slurmd: "{{ gresgen_restart_slurmd }}"
    rebuilds_initramfs: "{{ gresgen_rebuild_initramfs }}"
  register: gresgen_result

- name: Rollout_hosts | Restart the controllers where needed
  gresgen.gpu.rollout:
    step: controller_last
    restart_slurmctld: "{{ gresgen_restart_slurmctld }}"
  throttle: 1
  when: inventory_hostname in gresgen_round.controllers

- name: Rollout_hosts | Rebuild the initramfs  # noqa: var-naming[no-role-prefix]
  ansible.builtin.script: rebuild-initramfs.sh
  when: gresgen_result.rebuild_initramfs and gresgen_rebuild_initramfs | bool
  register: gresgen_initramfs
  changed_when: "'gresgen: rebuilt' in gresgen_initramfs.stdout"
