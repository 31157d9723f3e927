---
- name: Adopt a hand-written Slurm site
  hosts: "{{ gresgen_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  become: "{{ not gresgen_root | default('') }}"
  tasks:
    # A host that does not answer keeps its lines, and can be adopted later.
    - name: Collect  # noqa: ignore-errors
      ansible.builtin.import_role:
        name: gresgen.gpu.configure
        tasks_from: collect
      ignore_unreachable: true
      ignore_errors: true

    - name: Derive the settings, and store them with the facts  # noqa: run-once[task]
      gresgen.gpu.adopt:
        facts_dir: "{{ gresgen_facts_dir }}"
        settings: "{{ gresgen_settings }}"
        slurm_version: "{{ gresgen_slurm_version | default('') }}"
        move_node_lines: "{{ gresgen_move_node_lines | default(false) }}"
      run_once: true
      register: gresgen_adoption
