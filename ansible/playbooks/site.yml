---
- name: Configure the GPUs
  hosts: "{{ gresgen_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  serial: "{{ gresgen_serial | default(0) }}"
  become: "{{ not gresgen_root | default('') }}"
  roles:
    - gresgen.gpu.configure
