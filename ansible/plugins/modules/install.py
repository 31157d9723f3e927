#!/usr/bin/python
# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: install
short_description: Install what was rendered for a host
description:
  - Carries out the plan that M(gresgen.gpu.render) made. If nothing differs, it does not contact the host.
  - It fails, and changes nothing, on a host that the plan holds back. The message gives the cause and the next step.
  - It restarts no daemon. The role C(gresgen.gpu.configure) is the usual way to call it.
version_added: 0.1.0
author: The gresgen maintainers (!UNKNOWN)
extends_documentation_fragment: [gresgen.gpu.common]
options:
  rebuilds_initramfs:
    description: Whether the role's handler follows. If so, each run asks for a rebuild until the handler's has worked.
    type: bool
    default: false
  host:
    description: With C(delegate_to), the inventory host whose plan this is.
    type: str
"""

EXAMPLES = r"""
- name: Install the files that differ
  gresgen.gpu.install:
  register: installed
"""

RETURN = r"""
files:
  description: The files that were written or removed.
  returned: success
  type: list
  elements: str
backups:
  description: Copies of the site's own files that were replaced.
  returned: success
  type: list
  elements: str
actions:
  description: Device files and links that were made, and modes that were set.
  returned: success
  type: list
  elements: str
drain_required:
  description: The order, Types or counts in the node's Slurm lines changed, so it must be idle before slurmd restarts.
  returned: success
  type: bool
restart_required:
  description: A scheduler's file changed.
  returned: success
  type: bool
reboot_required:
  description: The driver runs with other options than the wanted ones, or a card lacks its MIG layout.
  returned: success
  type: bool
rebuild_initramfs:
  description: The modprobe file changed on a live node.
  returned: success
  type: bool
"""
