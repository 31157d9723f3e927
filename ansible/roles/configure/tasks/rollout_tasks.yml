---
- name: Rollout_tasks | Keep a host whose tasks fail in the play, so that its reason can name the task
  block:
    - name: Rollout_tasks | Run the tasks
      ansible.builtin.include_tasks: "{{ gresgen_rollout.tasks_file }}"

    - name: Rollout_tasks | Run their handlers
      ansible.builtin.meta: flush_handlers
  rescue:
    - name: Rollout_tasks | Note which task failed
      ansible.builtin.set_fact:
        configure_failed_task: "{{ ansible_failed_task.name | default('without a name', true) }}"
