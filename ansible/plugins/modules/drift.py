#!/usr/bin/python
# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: drift
short_description: Compare the fleet with its stored facts and rendered files
description:
  - Compares what M(gresgen.gpu.facts) found in this run with the stored facts, and the installed files with what
    the stored facts render. It prints one summary, and changes nothing but the report.
  - Run it with C(run_once). The playbook C(gresgen.gpu.drift) is the usual way to call it.
version_added: 0.1.0
author: The gresgen maintainers (!UNKNOWN)
extends_documentation_fragment: [gresgen.gpu.common, gresgen.gpu.common.fleet]
options:
  report:
    description: A file on the controller for the report. Its ending is C(.txt), C(.json), C(.md) or C(.html).
    type: path
"""

EXAMPLES = r"""
- name: Report drift
  gresgen.gpu.drift:
    facts_dir: facts
    report: drift.md
  run_once: true
  register: drift
  failed_when: drift.matters
"""

RETURN = r"""
matters:
  description: Whether any drift calls for action.
  returned: success
  type: bool
silent:
  description: The GPU nodes of the play that gave no facts, as a host list.
  returned: success
  type: str
summary:
  description: The report as text.
  returned: success
  type: str
"""
