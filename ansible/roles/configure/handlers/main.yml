---
# As handlers, these cost a play with nothing to change no time.
- name: Plan again, now that the hosts have their files  # noqa: run-once[task] var-naming[no-role-prefix]
  gresgen.gpu.render:
    facts_dir: "{{ gresgen_facts_dir }}"
    settings: "{{ gresgen_settings }}"
    dest: "{{ gresgen_output_dir }}"
    accept: "{{ gresgen_accept }}"
    allow: "{{ gresgen_allow }}"
    replace_foreign: "{{ gresgen_replace_foreign }}"
    finish: true
  run_once: true
  register: gresgen_finish
  listen: Finish the install

- name: Finish on the hosts that had nothing to change  # noqa: run-once[task]
  gresgen.gpu.install:
    host: "{{ item }}"
  delegate_to: "{{ item }}"
  loop: "{{ gresgen_finish.catch_up }}"
  run_once: true
  ignore_unreachable: true
  listen: Finish the install

- name: Finish on the other hosts
  gresgen.gpu.install:
  when: not ansible_check_mode
  listen: Finish the install

- name: Rebuild the initramfs  # noqa: var-naming[no-role-prefix]
  ansible.builtin.script: rebuild-initramfs.sh
  when: gresgen_result.rebuild_initramfs and gresgen_rebuild_initramfs | bool
  register: gresgen_initramfs
  changed_when: "'gresgen: rebuilt' in gresgen_initramfs.stdout"
