# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible_collections.gresgen.gpu.plugins.plugin_utils.action import TIMEOUT_ARGUMENT, GresgenAction


class ActionModule(GresgenAction):
    ARGUMENTS = {
        "name": {"type": "str"},
        "sysroot": {"type": "str", "default": "/"},
        "timeout": TIMEOUT_ARGUMENT,
        "places": {"type": "dict"},
        "settings": {"type": "raw"},
    }

    def perform(self, library: Any, options: dict[str, Any]) -> Any:
        return library.collect_host(self.transport, self.state, str(self.variables["inventory_hostname"]), options)
