---
- name: Rollout_round | Resume the last nodes, and wait for the next  # noqa: run-once[task] var-naming[no-role-prefix]
  gresgen.gpu.rollout:
    step: next
  delegate_to: "{{ gresgen_rollout.controller }}"
  run_once: true
  register: gresgen_round

- name: Rollout_round | End when nothing is left
  ansible.builtin.meta: end_play
  when: gresgen_round.done

- name: Rollout_round | Visit the hosts of this round
  ansible.builtin.include_tasks: rollout_hosts.yml
  when: gresgen_round.for_all != (inventory_hostname in gresgen_round.hosts)
