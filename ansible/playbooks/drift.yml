---
- name: Look for drift
  hosts: "{{ gresgen_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  become: "{{ not gresgen_root | default('') }}"
  tasks:
    # A host that does not answer is listed as unknown.
    - name: Collect  # noqa: ignore-errors
      ansible.builtin.import_role:
        name: gresgen.gpu.configure
        tasks_from: collect
      ignore_unreachable: true
      ignore_errors: true

    - name: Compare with the stored facts  # noqa: run-once[task]
      gresgen.gpu.drift:
        facts_dir: "{{ gresgen_facts_dir }}"
        settings: "{{ gresgen_settings }}"
        report: "{{ gresgen_drift_report }}"
      run_once: true
      register: gresgen_drift

    - name: Fail on drift that matters  # noqa: run-once[task]
      ansible.builtin.fail:
        msg: The fleet has drifted, and nothing was changed. The summary above says what that does to jobs, and what to do.
      when: gresgen_drift.matters
      run_once: true

    - name: Fail on GPU nodes that did not answer  # noqa: run-once[task]
      ansible.builtin.fail:
        msg: "{{ gresgen_drift.silent }}: these GPU nodes could not be checked. To leave them out, use --limit."
      when: gresgen_drift.silent | length > 0
      run_once: true
