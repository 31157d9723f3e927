# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: gres_template
short_description: The path of a template that gives gresgen's gres.conf
description:
  - For a role that takes the path of a template. This one writes C(gres_text) of P(gresgen.gpu.slurm#lookup).
version_added: 0.3.0
author: The gresgen maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Write gres.conf
  ansible.builtin.template:
    src: "{{ lookup('gresgen.gpu.gres_template') }}"
    dest: /etc/slurm/gres.conf
    mode: "0644"
"""

RETURN = r"""
_raw:
  description: The path.
  type: list
  elements: str
"""

from pathlib import Path
from typing import Any

from ansible.plugins.lookup import LookupBase


class LookupModule(LookupBase):
    def run(self, terms: list[Any], variables: Any = None, **options: Any) -> list[str]:
        return [str(Path(__file__).parents[2] / "roles/configure/templates/gres.conf.j2")]
