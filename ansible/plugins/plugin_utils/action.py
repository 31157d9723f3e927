# Copyright (c) The gresgen maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What gresgen's actions share: arguments, errors, and a way to run a program on the host."""

from __future__ import annotations

import contextlib
import gc
import shlex
from collections.abc import Mapping
from typing import Any

from ansible.errors import AnsibleError
from ansible.utils.display import Display
from ansible_collections.gresgen.gpu.plugins.plugin_utils.library import as_plain, gresgen_module

from ansible import constants
from ansible.plugins.action import ActionBase

TIMEOUT_ARGUMENT = {"type": "float", "default": 60}
DANGER_RULE = "!" * 79
# RHEL 8 may have only platform-python.
ANY_PYTHON = '"$(command -v python3 || echo /usr/libexec/platform-python)"'

# Ansible's main process imports this file, so no host's worker pays for this. A task says what is wrong.
with contextlib.suppress(AnsibleError):
    gresgen_module("steps").prepare_agent()
# Otherwise each worker's garbage collector would write to, and so copy, the memory that it shares with this process.
gc.freeze()


def _print_texts(result: dict[str, Any]) -> None:
    """Print what the admin must read. As a part of the task's result, it would be one line of JSON."""
    display = Display()
    if text := result.get("summary") or result.get("plan"):
        display.display(text.rstrip())
    # Ansible prints the whole result of a task that failed.
    if refusals := (result.pop if result.get("failed") else result.get)("refusals", ""):
        display.display(refusals, color=constants.COLOR_ERROR, stderr=True)
    for warning in result.pop("warnings", ()):
        display.warning(warning)
    for danger in result.pop("dangers", ()):
        display.display(f"{DANGER_RULE}\n{danger}\n{DANGER_RULE}", color=constants.COLOR_ERROR, stderr=True)


class GresgenAction(ActionBase):
    ARGUMENTS: Mapping[str, Any] = {}
    _supports_check_mode = True

    def perform(self, library: Any, options: dict[str, Any]) -> dict[str, Any]:
        """Do the task and return its result. `library` is gresgen.deploy.steps."""
        raise NotImplementedError

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        library = gresgen_module("steps")
        # This process ends with the task, so looking for cycles among a fleet's objects would only cost time.
        gc.disable()
        self.variables = task_vars or {}
        self.state = library.RunState(constants.DEFAULT_LOCAL_TMP)
        options = as_plain(self.validate_argument_spec(self.ARGUMENTS)[1])
        try:
            result = self.perform(library, options)
        except (library.GresgenError, OSError) as error:
            result = {"failed": True, "msg": str(error)}
            if isinstance(error, library.HoldError):
                result["msg"], result["refusals"] = str(error).partition("\n")[::2]
        _print_texts(result)
        if not self._task.diff:
            result.pop("diff", None)
        return result

    def play_hosts(self) -> Any:
        """The hosts for a step that acts for the whole fleet. It needs all of them to have finished the last task."""
        library, strategy = gresgen_module("steps"), self._task.get_play().strategy
        if not strategy.endswith(("linear", "debug")):
            raise library.GresgenError(
                f"this play has the strategy {strategy}, under which hosts would get different files, so nothing was "
                "changed. Give gresgen's role a play of its own, with `strategy: linear`"
            )
        lists = [self.variables[f"ansible_play_{name}"] for name in ("batch", "hosts", "hosts_all")]
        return library.PlayHosts.around(*(list(map(str, hosts)) for hosts in (*lists, self.variables["groups"]["all"])))

    def transport(self, program: bytes) -> tuple[str, str]:
        """Run a Python program on the host, and return its standard output and standard error.

        A module would cost five times as much, and new Ansible's module wrapper does not run on Python 3.6.
        """
        delegated = self.variables.get("ansible_delegated_vars", {}).get(self._task.delegate_to)
        variables = delegated or self.variables
        # As for a module: the host's variable, else ANSIBLE_PYTHON_INTERPRETER, else ansible.cfg.
        configured = constants.config.get_config_value("INTERPRETER_PYTHON", variables=variables)
        chosen = str(self._templar.template(configured) or "auto").strip()
        python = ANY_PYTHON if chosen.startswith("auto") else chosen
        command = f"{self._compute_environment_string()} {python} -I -S"
        # Mitogen always pipes, and forbids the question.
        if "mitogen" in self._task.get_play().strategy or self._is_pipelining_enabled("new"):
            done = self._execute_unlogged(f"{command} -", program)
            return done["stdout"], done["stderr"]
        # Without pipelining, become may need the terminal that standard input would take.
        folder = self._make_tmp_path()
        try:
            path = self._transfer_data(self._connection._shell.join_path(folder, "gresgen.py"), program)
            self._fixup_perms2((folder, path), execute=False)
            done = self._execute_unlogged(f"{command} {shlex.quote(path)}")
        finally:
            self._remove_tmp_path(folder)
        return done["stdout"], done["stderr"]

    def _execute_unlogged(self, command: str, in_data: bytes | None = None) -> Any:
        """From -vvv on, Ansible's SSH plugin prints all output. Ours has slurm.conf, which may hold a password."""
        display, context = Display(), self._connection._play_context
        if context.no_log or max(display.verbosity, getattr(display, "log_verbosity", 0)) < 3:
            return self._low_level_execute_command(command, in_data=in_data)
        # no_log also hides why a connection fails, so a command without output goes first.
        self._low_level_execute_command("true")
        context.no_log = True
        try:
            return self._low_level_execute_command(command, in_data=in_data)
        finally:
            context.no_log = False
