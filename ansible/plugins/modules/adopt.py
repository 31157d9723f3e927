#!/usr/bin/python
# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: adopt
short_description: Derive the settings that keep a hand-written Slurm site as it is
description:
  - Reads the Slurm files and the hardware that M(gresgen.gpu.facts) found in this run. It writes the settings and the
    facts on the controller, and prints what the playbook C(gresgen.gpu.site) will then change.
  - The settings go to the path in O(settings), or to C(gresgen.yml). Settings that exist are never overwritten. What
    they lack is printed.
  - Run it with C(run_once). The playbook C(gresgen.gpu.adopt) is the usual way to call it.
version_added: 0.2.0
author: The gresgen maintainers (!UNKNOWN)
extends_documentation_fragment: [gresgen.gpu.common, gresgen.gpu.common.fleet]
options:
  slurm_version:
    description: Slurm's version, such as C(24.11), where the hosts do not tell it.
    type: raw
  move_node_lines:
    description: Let gresgen's nodes.conf hold the lines of the GPU nodes, and print the edit for slurm.conf.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Adopt the cluster
  gresgen.gpu.adopt:
    facts_dir: facts
    settings: gresgen.yml
  run_once: true
"""

RETURN = r"""
settings:
  description: The derived settings as YAML, or what the existing ones lack.
  returned: success
  type: str
stored:
  description: The nodes whose facts were stored, as a host list.
  returned: success
  type: str
held:
  description: The nodes that C(gresgen.gpu.site) would hold back, as a host list.
  returned: success
  type: str
summary:
  description: The settings, the edits for slurm.conf and the plan, as text.
  returned: success
  type: str
"""
