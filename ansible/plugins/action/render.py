# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible_collections.gresgen.gpu.plugins.plugin_utils.action import GresgenAction


class ActionModule(GresgenAction):
    ARGUMENTS = {
        "facts_dir": {"type": "path", "required": True},
        "settings": {"type": "raw"},
        "dest": {"type": "path"},
        "only": {"type": "str"},
        "accept": {"type": "raw"},
        "allow": {"type": "raw"},
        "finish": {"type": "bool", "default": False},
        "replace_foreign": {"type": "bool", "default": False},
    }
    _requires_connection = False

    def perform(self, library: Any, options: dict[str, Any]) -> Any:
        task = self._task
        return library.prepare_install(self.state, options, self.play_hosts(), task.check_mode, task.diff)
