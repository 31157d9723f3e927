#!/usr/bin/python
# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: remove
short_description: Put back what was there before gresgen
description:
  - Takes gresgen's files, units, links and modes from the hosts that M(gresgen.gpu.facts) visited in this run, and puts
    back what they replaced. It refuses while Slurm's files depend on one of them.
  - The playbook C(gresgen.gpu.remove) is the usual way to call its three steps.
version_added: 0.2.0
author: The gresgen maintainers (!UNKNOWN)
extends_documentation_fragment: [gresgen.gpu.common]
options:
  step:
    description:
      - V(survey) asks a host what would change. V(plan) judges that for the fleet, with C(run_once).
        V(apply) changes a host.
    type: str
    required: true
    choices: [survey, plan, apply]
  facts_dir:
    description: The facts directory on the controller. Its copy of the record is deleted, and its facts stay.
    type: path
    default: gresgen-facts
  settings:
    description: gresgen's settings as a mapping, or the path of a settings file on the controller.
    type: raw
  dest:
    description: The output folder on the controller, if there is one. Its copy of the record is deleted.
    type: path
  allow:
    description: The kinds of change for Slurm's users that the removal may make, as a refusal names them.
    type: raw
  rebuilds_initramfs:
    description: Whether the role's handler follows. If so, each run asks for a rebuild until the handler's has worked.
    type: bool
    default: false
  host:
    description: With V(apply) and C(delegate_to), the host to change ahead of its own task.
    type: str
"""

EXAMPLES = r"""
- name: Find what gresgen has put on the host
  gresgen.gpu.remove:
    step: survey
"""

RETURN = r"""
first:
  description: The hosts to change before the others, which are Slurm's controllers.
  returned: from the step plan
  type: list
  elements: str
plan:
  description: What changes for Slurm's users, as text.
  returned: from the step plan
  type: str
refusals:
  description: Why some hosts keep their files, as text.
  returned: from the step plan
  type: str
files:
  description: The files that were removed or put back.
  returned: from the step apply
  type: list
  elements: str
actions:
  description: The links that were removed, and the modes that were set back.
  returned: from the step apply
  type: list
  elements: str
rebuild_initramfs:
  description: Whether the driver's options were removed.
  returned: from the step apply
  type: bool
"""
