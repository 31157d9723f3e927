"""The processes above this one, and the variables that each was started with."""

import os
from typing import Dict, Iterator, Optional

from gresgen.node.shared.sysroot import Sysroot

_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh", "csh", "tcsh")


class Ancestor:
    """`env` is None for another user's process, such as a scheduler's daemon."""

    def __init__(self, pid: int, env: Optional[Dict[str, str]], is_shell: bool) -> None:
        self.pid, self.env, self.is_shell = pid, env, is_shell

    def runs_batch_script(self) -> bool:
        """Only slurmstepd's title tells, since a script that was submitted from a step has that step's variables."""
        return ".batch]" in (Sysroot().text(f"/proc/{self.pid}/cmdline") or "")


def ancestors() -> Iterator[Ancestor]:
    """The nearest comes first. They end early in a container that has process ids of its own."""
    live, pid = Sysroot(), os.getppid()
    while pid:
        text = live.text(f"/proc/{pid}/environ")
        env = {name: value for name, _, value in (each.partition("=") for each in text.split("\0"))} if text else None
        yield Ancestor(pid, env, live.link_name(f"/proc/{pid}/exe") in _SHELLS)
        pid = int(live.fields(f"/proc/{pid}/status", ":").get("PPid", 0))
