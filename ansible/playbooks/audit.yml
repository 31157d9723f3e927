---
- name: Audit the binding of jobs to GPUs
  hosts: "{{ gresgen_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  become: "{{ not gresgen_root | default('') }}"
  tasks:
    # A host that does not answer is listed as not judged.
    - name: Collect  # noqa: ignore-errors
      ansible.builtin.import_role:
        name: gresgen.gpu.configure
        tasks_from: collect
      ignore_unreachable: true
      ignore_errors: true

    - name: Judge each host by its hardware and its Slurm files  # noqa: run-once[task]
      gresgen.gpu.audit:
        settings: "{{ gresgen_settings }}"
        report: "{{ gresgen_audit_report }}"
      run_once: true
      register: gresgen_audit

    - name: Fail unless it passed  # noqa: run-once[task]
      ansible.builtin.fail:
        msg: >-
          The audit did not pass, and changed nothing. The summary above says why, and what to do next.
      when: not gresgen_audit.passed
      run_once: true
