#!/usr/bin/python
# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: collect
short_description: Store the facts of this run
description:
  - Stores what M(gresgen.gpu.facts) found in this run, and changes no host. A node with a fault keeps its stored facts.
  - Run it with C(run_once). The playbook C(gresgen.gpu.collect) is the usual way to call it.
version_added: 0.3.0
author: The gresgen maintainers (!UNKNOWN)
extends_documentation_fragment: [gresgen.gpu.common, gresgen.gpu.common.fleet]
options:
  accept:
    description: As for M(gresgen.gpu.render).
    type: raw
"""

EXAMPLES = r"""
- name: Store the facts
  gresgen.gpu.collect:
    facts_dir: facts
  run_once: true
"""

RETURN = r"""
stored:
  description: The nodes whose facts have changed, as a host list.
  returned: success
  type: str
held:
  description: The nodes whose facts show a fault, as a host list.
  returned: success
  type: str
"""
