---
- name: Restart the daemon
  ansible.builtin.command: "restart-{{ 'slurmctld' if inventory_hostname == 'head' else 'slurmd' }}"
  when: our_slurm_restarts
