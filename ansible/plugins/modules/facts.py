#!/usr/bin/python
# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: facts
short_description: Read a host's GPUs and CPU topology
description:
  - Reads NVML, sysfs and /proc/driver/nvidia, as C(gresgen collect) does, and changes nothing.
  - A later M(gresgen.gpu.render) in the same run stores the facts, unless they show a fault.
version_added: 0.1.0
author: The gresgen maintainers (!UNKNOWN)
extends_documentation_fragment: [gresgen.gpu.common, gresgen.gpu.common.node]
options:
  name:
    description: The node's name in the scheduler. By default, C(inventory_hostname).
    type: str
  sysroot:
    description: Read C(sys) and C(proc) under this folder of the host.
    type: str
    default: /
  places:
    description:
      - Where the host keeps its schedulers' files. The role sets it, to learn their state in the same visit.
      - A scheduler's name, such as C(slurm), gives its folder. One that is left out has its default folder.
      - C(root) is a prefix for every path, C(slurm_nodes) is the path of nodes.conf, and C(lsf_cluster) is a name.
    type: dict
  settings:
    description: With O(places), the settings that M(gresgen.gpu.render) will get. They say which files to look at.
    type: raw
"""

EXAMPLES = r"""
- name: Read the GPUs
  gresgen.gpu.facts:
  register: found

- name: Show their minors
  ansible.builtin.debug:
    msg: "{{ found.facts.gpus | map(attribute='minor') | list }}"
"""

RETURN = r"""
node:
  description: The node's name.
  returned: success
  type: str
gpu_count:
  description: The number of GPUs that jobs can use.
  returned: success
  type: int
facts:
  description: The facts, in the format of a facts file. Any faults are under C(faults).
  returned: without O(places)
  type: dict
"""
