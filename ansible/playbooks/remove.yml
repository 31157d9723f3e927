---
- name: Put back what was there before gresgen
  hosts: "{{ gresgen_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  become: "{{ not gresgen_root | default('') }}"
  tasks:
    - name: Remove
      ansible.builtin.import_role:
        name: gresgen.gpu.configure
        tasks_from: remove
