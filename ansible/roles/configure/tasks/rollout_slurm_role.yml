---
- name: Rollout_slurm_role | Install gresgen's own files
  gresgen.gpu.rollout:
    step: before_role
    rebuilds_initramfs: "{{ gresgen_rebuild_initramfs }}"
  register: configure_before_role

- name: Rollout_slurm_role | Keep a host on which the role fails in the play, so that its reason can name the task
  when: configure_before_role.runs_role
  block:
    - name: Rollout_slurm_role | Run the role
      ansible.builtin.include_role:
        name: "{{ gresgen_rollout.slurm_role }}"

    - name: Rollout_slurm_role | Run its handlers
      ansible.builtin.meta: flush_handlers
  rescue:
    - name: Rollout_slurm_role | Note which task failed
      gresgen.gpu.rollout:
        step: role_failed
        failed_task: "{{ ansible_failed_task.name | default('without a name', true) }}"
