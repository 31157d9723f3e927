"""Turn this process into the command, with nothing left over from Python's own start."""

import errno
import os
import sys
from typing import Dict, List

from gresgen.common.bind_conf import NAME

CANNOT_RUN, NOT_FOUND = 126, 127
# The numbers of get_mempolicy and set_mempolicy, which the C library has no functions for.
_MEMORY_CALLS = {"x86_64": (239, 238), "aarch64": (236, 237), "ppc64le": (260, 261)}
_DEFAULT_POLICY, _PREFERRED_POLICY = 0, 1


def say(message: str) -> None:
    """Write one line in one call, so that the tasks' lines do not mix. A closed stderr must not stop the command."""
    try:
        os.write(2, os.fsencode(f"{NAME}: {message}\n"))
    except OSError:
        return


def given_environment() -> Dict[str, str]:
    """The environment as the caller gave it. Python adds LC_CTYPE to os.environ."""
    with open("/proc/self/environ", "rb") as file:
        pairs = [entry.partition("=") for entry in os.fsdecode(file.read()).split("\0")]
    return {name: value for name, equals, value in pairs if name and equals}


def prefer_memory(numa_node: int) -> None:
    """Take memory from this NUMA node while it has some, unless a policy is set already.

    If the kernel refuses, its default stays, which is the memory beside the task's cores.
    """
    calls = _MEMORY_CALLS.get(os.uname().machine)
    if calls is None:
        return
    import ctypes

    syscall, long, policy = ctypes.CDLL(None).syscall, ctypes.c_long, ctypes.c_int()
    if syscall(long(calls[0]), ctypes.byref(policy), None, long(0), None, long(0)) or policy.value != _DEFAULT_POLICY:
        return
    # One spare word, since the kernel reads one bit fewer than it is told.
    mask = (1 << numa_node).to_bytes(8 * (numa_node // 64 + 2), "little")
    syscall(long(calls[1]), long(_PREFERRED_POLICY), mask, long(8 * len(mask)))


def execute(command: List[str], env: Dict[str, str], ignored_signals: int) -> None:
    """Replace this process, or exit as a shell would. `ignored_signals` is the caller's mask of them."""
    # The module `signal` imports enum, which takes as long as all the rest.
    signal = __import__("_signal")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        if not ignored_signals >> (number - 1) & 1:
            signal.signal(number, signal.SIG_DFL)
    name, refusal = command[0], None
    folders = env.get("PATH", os.defpath).split(":")
    paths = [name] if "/" in name else [f"{folder or '.'}/{name}" for folder in folders]
    for path in paths:
        try:
            os.execve(path, [name or path, *command[1:]], env)
        except OSError as error:
            if error.errno == errno.ENOEXEC and _is_text(path):
                os.execve("/bin/sh", ["sh", path, *command[1:]], env)
            if error.errno != errno.ENOENT and (path == name or os.path.isfile(path)):
                refusal = refusal or error.strerror
    say(f"{name}: {refusal or 'command not found'}")
    sys.exit(CANNOT_RUN if refusal else NOT_FOUND)


def _is_text(path: str) -> bool:
    """Tell a script that has no #! line from a program for another processor."""
    if not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return b"\0" not in file.readline(80)
