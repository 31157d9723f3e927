# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible_collections.gresgen.gpu.plugins.plugin_utils.action import GresgenAction


class ActionModule(GresgenAction):
    ARGUMENTS = {
        "step": {"type": "str", "required": True, "choices": ["survey", "plan", "apply"]},
        "facts_dir": {"type": "path", "default": "gresgen-facts"},
        "settings": {"type": "raw"},
        "dest": {"type": "path"},
        "allow": {"type": "raw"},
        "host": {"type": "str"},
        "rebuilds_initramfs": {"type": "bool", "default": False},
    }

    def perform(self, library: Any, options: dict[str, Any]) -> Any:
        task, host = self._task, options["host"] or str(self.variables["inventory_hostname"])
        if options["step"] == "survey":
            return library.survey_removal(self.transport, self.state, host)
        if options["step"] == "plan":
            return library.prepare_removal(self.state, options, self.play_hosts(), task.check_mode)
        remove = library.remove_ahead if options["host"] else library.remove_from_host
        return remove(self.transport, self.state, host, task.check_mode, task.diff, options["rebuilds_initramfs"])
