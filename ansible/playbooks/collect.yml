---
- name: Store the facts, and change no host
  hosts: "{{ gresgen_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  become: "{{ not gresgen_root | default('') }}"
  tasks:
    - name: Collect
      ansible.builtin.import_role:
        name: gresgen.gpu.configure
        tasks_from: collect

    - name: Store the facts  # noqa: run-once[task]
      gresgen.gpu.collect:
        facts_dir: "{{ gresgen_facts_dir }}"
        settings: "{{ gresgen_settings }}"
        accept: "{{ gresgen_accept }}"
      run_once: true
      register: gresgen_collected

    - name: Fail on nodes with a fault  # noqa: run-once[task]
      ansible.builtin.fail:
        msg: "{{ gresgen_collected.held }}: their facts were not stored. The lines above say why."
      when: gresgen_collected.held | length > 0
      run_once: true
