# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible_collections.gresgen.gpu.plugins.plugin_utils.action import GresgenAction


class ActionModule(GresgenAction):
    ARGUMENTS = {"host": {"type": "str"}, "rebuilds_initramfs": {"type": "bool", "default": False}}

    def perform(self, library: Any, options: dict[str, Any]) -> Any:
        host = options["host"] or str(self.variables["inventory_hostname"])
        install = library.install_ahead if options["host"] else library.install_host
        return install(
            self.transport, self.state, host, self._task.check_mode, self._task.diff, options["rebuilds_initramfs"]
        )
