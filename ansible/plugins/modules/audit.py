#!/usr/bin/python
# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: audit
short_description: Say whether Slurm binds jobs rightly today
description:
  - Judges each host that M(gresgen.gpu.facts) visited in this run, by its hardware and the Slurm files that it reads.
    It needs no stored facts and no settings. It prints one summary, and changes nothing but the report.
  - Run it with C(run_once). The playbook C(gresgen.gpu.audit) is the usual way to call it.
version_added: 0.2.0
author: The gresgen maintainers (!UNKNOWN)
extends_documentation_fragment: [gresgen.gpu.common]
options:
  settings:
    description: gresgen's settings as a mapping, or the path of a settings file on the controller.
    type: raw
  report:
    description: A file on the controller for the report. Its ending is C(.txt), C(.json), C(.md) or C(.html).
    type: path
"""

EXAMPLES = r"""
- name: Audit the cluster
  gresgen.gpu.audit:
    report: audit.html
  run_once: true
  register: audit
  failed_when: not audit.passed
"""

RETURN = r"""
passed:
  description: Whether no error was found. Nodes that could not be judged are no error.
  returned: success
  type: bool
counts:
  description: The number of hosts with each verdict.
  returned: success
  type: dict
summary:
  description: The report as text.
  returned: success
  type: str
"""
