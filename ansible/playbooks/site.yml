---
- name: Configure the GPUs
  hosts: "{{ gresgen_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  become: "{{ not gresgen_root | default('') }}"
  tasks:
    # Each task checks its own options. Ansible's check of the role's variables would add a task for every host.
    - name: Configure
      ansible.builtin.import_role:
        name: gresgen.gpu.configure
        rolespec_validate: false
