# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean
from ansible_collections.gresgen.gpu.plugins.plugin_utils.action import GresgenAction


class ActionModule(GresgenAction):
    ARGUMENTS = {"host": {"type": "str"}, "rebuilds_initramfs": {"type": "bool", "default": False}}

    def perform(self, library: Any, options: dict[str, Any]) -> Any:
        host = options["host"] or str(self.variables["inventory_hostname"])
        install = library.install_ahead if options["host"] else library.install_host
        # As an argument of the task, Ansible would compile this variable's template anew for every host.
        is_wanted = boolean(self._templar.template(self.variables.get("gresgen_rebuild_initramfs", True)), strict=False)
        rebuilds = options["rebuilds_initramfs"] and is_wanted
        return install(self.transport, self.state, host, self._task.check_mode, self._task.diff, rebuilds)
