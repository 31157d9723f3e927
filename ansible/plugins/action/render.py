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
        "only": {"type": "str", "choices": ["slurm", "torque", "lsf", "openpbs", "map", "modprobe", "boot"]},
        "accept": {"type": "raw"},
        "replace_foreign": {"type": "bool", "default": False},
    }
    _requires_connection = False

    def perform(self, library: Any, options: dict[str, Any]) -> Any:
        alive = [str(host) for host in self.variables["ansible_play_hosts"]]
        batch = {str(host) for host in self.variables["ansible_play_batch"]}
        # With serial, the last batch completes the fleet's files, and the hosts before it catch up once.
        earlier = dict.fromkeys(host for host in alive if host not in batch) if alive[-1] in batch else {}
        return library.settle.settle(self.spool, options, earlier, self._task.check_mode, self._task.diff)
