---
- name: Write Slurm's files
  ansible.builtin.template:
    src: "{{ item }}.j2"
    dest: "{{ gresgen_root | default('') }}/etc/slurm/{{ item }}"
    mode: "0644"
  loop: [slurm.conf, gres.conf]
  notify: Restart the daemon
