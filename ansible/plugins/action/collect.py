# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible_collections.gresgen.gpu.plugins.plugin_utils.action import GresgenAction


class ActionModule(GresgenAction):
    ARGUMENTS = {
        "facts_dir": {"type": "path", "required": True},
        "settings": {"type": "raw"},
        "accept": {"type": "raw"},
    }
    _requires_connection = False

    def perform(self, library: Any, options: dict[str, Any]) -> Any:
        return library.store_facts(self.state, options, self.play_hosts(), self._task.check_mode)
