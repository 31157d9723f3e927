# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible_collections.gresgen.gpu.plugins.plugin_utils.action import TIMEOUT_ARGUMENT, GresgenAction


class ActionModule(GresgenAction):
    ARGUMENTS = {
        "mode": {"type": "str"},
        "gpus": {"type": "list", "elements": "str"},
        "persistence_mode": {"type": "bool"},
        "timeout": TIMEOUT_ARGUMENT,
    }

    def perform(self, library: Any, options: dict[str, Any]) -> Any:
        return library.set_modes(self.transport, options, self._task.check_mode)
