# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleConnectionFailure
from ansible.utils.display import Display
from ansible_collections.gresgen.gpu.plugins.plugin_utils.action import GresgenAction

FOR_FLEET = ["plan", "next", "hand_out"]
FOR_HOST = ["read", "stop", "before_role", "role_failed", "controller_first", "install", "controller_last"]


class ActionModule(GresgenAction):
    ARGUMENTS = {
        "step": {"type": "str", "required": True, "choices": FOR_FLEET + FOR_HOST},
        "facts_dir": {"type": "path", "default": "gresgen-facts"},
        "settings": {"type": "raw"},
        "dest": {"type": "path"},
        "accept": {"type": "raw"},
        "allow": {"type": "raw"},
        "replace_foreign": {"type": "bool", "default": False},
        "remove": {"type": "bool", "default": False},
        "max_drained": {"type": "raw", "default": "10%"},
        "wait": {"type": "raw", "default": "1h"},
        "while_drained": {"type": "path"},
        "slurm_role": {"type": "str", "default": ""},
        "failed_task": {"type": "str"},
        "restart_slurmctld": {"type": "str", "default": "systemctl restart slurmctld"},
        "restart_slurmd": {"type": "str", "default": "systemctl restart slurmd"},
        "rebuilds_initramfs": {"type": "bool", "default": False},
    }

    def perform(self, library: Any, options: dict[str, Any]) -> Any:
        if self._task.check_mode and options["step"] != "plan":
            return {"skipped": True}
        if options["step"] in FOR_HOST:
            return library.take_turn(self.transport, self.state, str(self.variables["inventory_hostname"]), options)
        try:
            result = library.roll_out(self.transport, self.state, options, self.play_hosts(), Display().display)
        except AnsibleConnectionFailure as error:
            # As an unreachable host, it would end the play for just the one that runs this task for all.
            return {"failed": True, "msg": f"the controller does not answer, so the rollout stops: {error}"}
        if self._task.check_mode and result["refusals"]:
            # A real run goes on with the other nodes, and fails at its end.
            result |= {"failed": True, "msg": "The rollout would hold nodes back. The plan above says why."}
        return result
