---
- name: Configure the GPUs
  hosts: "{{ gresgen_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  become: "{{ not gresgen_root | default('') }}"
  roles:
    - gresgen.gpu.configure
