---
- name: Plan
  ansible.builtin.import_tasks: plan.yml

- name: Install
  ansible.builtin.import_tasks: install.yml
