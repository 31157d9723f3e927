---
- name: Change a Slurm cluster in service, a few nodes at a time
  hosts: "{{ gresgen_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  become: "{{ not gresgen_root | default('') }}"
  tasks:
    - name: Roll out
      ansible.builtin.import_role:
        name: gresgen.gpu.configure
        tasks_from: rollout
        rolespec_validate: false
