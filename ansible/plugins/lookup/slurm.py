# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: slurm
short_description: Slurm's GPU lines as data
description:
  - Gives what C(gresgen render --format json) prints, for a role of yours that writes Slurm's files.
  - It reads the facts folder and the settings, and no host. So it works in C(group_vars).
version_added: 0.3.0
author: The gresgen maintainers (!UNKNOWN)
options:
  facts_dir:
    description: The facts directory on the controller.
    type: str
    default: gresgen-facts
    vars: [{name: gresgen_facts_dir}]
  settings:
    description: gresgen's settings as a mapping, or the path of a settings file on the controller.
    type: raw
    vars: [{name: gresgen_settings}]
"""

EXAMPLES = r"""
- name: Write gres.conf
  ansible.builtin.copy:
    content: "{{ lookup('gresgen.gpu.slurm').gres_text }}"
    dest: /etc/slurm/gres.conf
    mode: "0644"
"""

RETURN = r"""
_raw:
  description: One mapping, with C(gres), C(nodes), C(by_node), C(settings), C(gres_text) and C(nodes_text).
  type: list
  elements: dict
"""

import os
from typing import Any

from ansible_collections.gresgen.gpu.plugins.plugin_utils.library import as_plain, module_with_ansible_errors

from ansible import constants
from ansible.plugins.lookup import LookupBase


class LookupModule(LookupBase):
    def run(self, terms: list[Any], variables: Any = None, **options: Any) -> list[Any]:
        self.set_options(var_options=variables, direct=options)
        folder, settings = (as_plain(self._templar.template(self.get_option(key))) for key in ("facts_dir", "settings"))
        with module_with_ansible_errors("lookup") as lookup:
            return [lookup.look_up_slurm(constants.DEFAULT_LOCAL_TMP, os.path.expanduser(folder), settings)]
