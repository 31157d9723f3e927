---
- name: Rebuild the initramfs  # noqa: var-naming[no-role-prefix]
  ansible.builtin.script: rebuild-initramfs.sh
  when: gresgen_result.rebuild_initramfs and gresgen_rebuild_initramfs | bool
  register: gresgen_initramfs
  changed_when: "'gresgen: rebuilt' in gresgen_initramfs.stdout"
