---
- name: Configure the GPUs
  hosts: "{{ gresgen_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  become: "{{ not gresgen_root | default('') }}"
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: gresgen.gpu.configure
        tasks_from: plan

    # Even a task that does nothing costs a process for each host.
    - name: End if no host has anything to change
      ansible.builtin.meta: end_play
      when: not gresgen_fleet.has_work

    - name: Install
      ansible.builtin.import_role:
        name: gresgen.gpu.configure
        tasks_from: install
