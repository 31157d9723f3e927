---
# Ansible has no open loop. Each inclusion doubles the number of rounds, so the nesting stays shallow.
- name: Rollout_rounds | Take some rounds
  ansible.builtin.include_tasks: rollout_round.yml
  loop: "{{ range(gresgen_round.rounds | default(0) + 4) | list }}"
  loop_control:
    loop_var: configure_round_number

- name: Rollout_rounds | Take more
  ansible.builtin.include_tasks: rollout_rounds.yml
