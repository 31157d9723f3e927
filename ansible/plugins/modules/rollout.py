#!/usr/bin/python
# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: rollout
short_description: Do one step of a rollout on a Slurm cluster
description:
  - The playbook C(gresgen.gpu.rollout) calls these steps in their order. Use that, and not this module.
  - In check mode, only the step V(plan) runs.
version_added: 0.3.0
author: The gresgen maintainers (!UNKNOWN)
extends_documentation_fragment: [gresgen.gpu.common]
options:
  step:
    description: The first three run once for the fleet, and the others on each host of a round.
    type: str
    required: true
    choices: [plan, next, hand_out, read, stop, before_role, role_failed, controller_first, install, controller_last]
  facts_dir:
    description: The facts directory on the controller.
    type: path
    default: gresgen-facts
  settings:
    description: gresgen's settings as a mapping, or the path of a settings file on the controller.
    type: raw
  dest:
    description: As for M(gresgen.gpu.render).
    type: path
  accept:
    description: As for M(gresgen.gpu.render).
    type: raw
  allow:
    description: As for M(gresgen.gpu.render).
    type: raw
  replace_foreign:
    description: As for M(gresgen.gpu.render).
    type: bool
    default: false
  remove:
    description: Take gresgen off the hosts, and install nothing.
    type: bool
    default: false
  max_drained:
    description: How many nodes may be drained at once, as a count or a share.
    type: raw
    default: 10%
  wait:
    description: How long to wait for jobs in all, in seconds or as a time such as C(12h).
    type: raw
    default: 1h
  while_drained:
    description: A file of tasks for each drained and idle GPU node.
    type: path
  slurm_role:
    description: The role of yours that writes Slurm's files.
    type: str
    default: ""
  failed_task:
    description: The name of the task in that file or that role that failed on this host.
    type: str
  restart_slurmctld:
    description: The shell command that restarts slurmctld.
    type: str
    default: systemctl restart slurmctld
  restart_slurmd:
    description: The shell command that restarts slurmd.
    type: str
    default: systemctl restart slurmd
  rebuilds_initramfs:
    description: As for M(gresgen.gpu.install).
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Show what a rollout would do
  gresgen.gpu.rollout:
    step: plan
    max_drained: 4
  run_once: true
"""

RETURN = r"""
drain:
  description: The nodes that need a drain, as a host list.
  returned: from the step plan
  type: str
restart:
  description: The nodes whose slurmd needs a restart, as a host list.
  returned: from the step plan
  type: str
summary:
  description: What is done and what is left, as text.
  returned: from the last step
  type: str
"""
