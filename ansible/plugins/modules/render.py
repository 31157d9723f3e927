#!/usr/bin/python
# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: render
short_description: Render the fleet's GPU configuration on the controller
description:
  - Stores the facts that M(gresgen.gpu.facts) collected in this run, and renders all that the facts directory holds.
  - A node that was not reached, or that shows a fault, keeps its stored facts and its lines.
  - Run it with C(run_once). It also plans what M(gresgen.gpu.install) does on each host.
version_added: 0.1.0
author: The gresgen maintainers (!UNKNOWN)
extends_documentation_fragment: [gresgen.gpu.common, gresgen.gpu.common.fleet]
options:
  dest:
    description: A folder on the controller for the output, as with C(gresgen render -o).
    type: path
  only:
    description: Render one target, as with C(gresgen render --only). Not for use before M(gresgen.gpu.install).
    type: str
  accept:
    description: Nodes, as a host list or a list, whose lost hardware becomes the new baseline.
    type: raw
  allow:
    description: The kinds of change that this run may make although they take something from users.
    type: raw
  finish:
    description:
      - Plan again after M(gresgen.gpu.install), as the role does. Hosts whose install failed get their old lines back
        in the other hosts' files, and the task prolog is named if every node now has it.
    type: bool
    default: false
  replace_foreign:
    description: Replace files that gresgen did not write, and keep a backup of each.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Render into a folder for configless Slurm
  gresgen.gpu.render:
    facts_dir: facts
    dest: out
    settings:
      slurm:
        sockets: numa
  run_once: true
"""

RETURN = r"""
stored:
  description: The nodes whose facts were stored, as a host list.
  returned: success
  type: str
held:
  description: The nodes that are held back, and so get nothing in this run, as a host list.
  returned: success
  type: str
holds:
  description: The same nodes by cause. Each key is a code from the page of refusals, and its value is a host list.
  returned: success
  type: dict
refusals:
  description: Why they are held back, as text. Each cause stands once, for all of its nodes.
  returned: success
  type: str
files:
  description: The files under O(dest) that changed.
  returned: success
  type: list
  elements: str
drain:
  description: The nodes whose gres.conf lines change, as a host list. Drain them before slurmd restarts.
  returned: success
  type: str
restart:
  description: The hosts whose scheduler files change, as a host list.
  returned: success
  type: str
reboot:
  description: The nodes whose driver runs with other options than the wanted ones, as a host list.
  returned: success
  type: str
stale:
  description: The hosts that this step does not reach, and whose scheduler files the new facts change, as a host list.
  returned: success
  type: str
plan:
  description: What changes for Slurm's users, as text.
  returned: success
  type: str
has_work:
  description: Whether gresgen.gpu.install would change or fail any host.
  returned: success
  type: bool
catch_up:
  description:
    - The hosts to install on before the others, in this order. They are a Slurm controller that nodes wait for, and
      hosts of earlier batches whose files are now stale.
  returned: success
  type: list
  elements: str
"""
