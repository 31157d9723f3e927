#!/usr/bin/python
# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: compute_mode
short_description: Set the compute mode of NVIDIA GPUs now
description:
  - Sets the mode through NVML, which needs root. It lasts until the next boot.
  - To have it set at each boot, use the setting C(compute_mode) of the role C(gresgen.gpu.configure).
version_added: 0.1.0
author: The gresgen maintainers (!UNKNOWN)
extends_documentation_fragment: [gresgen.gpu.common, gresgen.gpu.common.node]
options:
  mode:
    description:
      - One of V(default), V(exclusive_process) and V(prohibited). V(shared) is another name for V(default).
      - The driver no longer supports the thread-exclusive mode.
    type: str
  gpus:
    description: PCI addresses or UUIDs. By default, every GPU. An index or a minor could name the wrong card.
    type: list
    elements: str
  persistence_mode:
    description: Turn persistence mode on or off.
    type: bool
"""

EXAMPLES = r"""
- name: Allow one process on each GPU
  gresgen.gpu.compute_mode:
    mode: exclusive_process

- name: Close one card
  gresgen.gpu.compute_mode:
    mode: prohibited
    gpus: ["0000:c1:00.0"]
"""

RETURN = r"""
changes:
  description: For each change, its C(pci), C(setting), C(before) and C(after).
  returned: when NVML answered
  type: list
  elements: dict
skipped_gpus:
  description: Why a GPU was passed over. It is in MIG mode, which has no compute mode, or NVML cannot reach it.
  returned: when NVML answered
  type: list
  elements: str
"""
