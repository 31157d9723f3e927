"""usage: gresgen-bind [OPTION...] COMMAND [ARGUMENT...]

Give this task one of its job's GPUs, with the cores, memory and NICs near it, and run COMMAND.
For example: srun -n8 --gres=gpu:8 gresgen-bind ./app

  --all-gpus     Leave all of the job's GPUs visible, as torchrun needs. Slingshot and EFA NICs stay visible too.
  --keep-cpus    Leave the task's CPUs and memory as they are.
  --keep-nics    Name no NIC, as NCCL needs on Slingshot and EFA.
  --print        Show the choice. With no COMMAND, do nothing else.
  --sysroot=DIR  Read /etc, /sys, /proc and /dev under DIR.
"""

import os
import sys
from typing import Dict, List, Tuple

from gresgen.common.number_list import format_list
from gresgen.node.bind import process
from gresgen.node.bind.choice import TaskChoice, choose
from gresgen.node.bind.launcher import CannotTell, is_first_task
from gresgen.node.shared.sysroot import Sysroot

_FLAGS = ("--all-gpus", "--keep-cpus", "--keep-nics", "--print", "--help", "-h")


def main() -> None:
    # The shell lines at the top of the program put this before the user's arguments.
    ignored_signals = int(sys.argv[1], 16)
    options, command = _parse(sys.argv[2:])
    env = process.given_environment()
    try:
        sysroot = Sysroot(options.get("--sysroot", "/"))
        choice = choose(sysroot, env, "--all-gpus" in options, "--keep-cpus" in options, "--keep-nics" in options)
        if choice.cpus:
            os.sched_setaffinity(0, choice.cpus)
    except (CannotTell, OSError, ValueError) as error:
        advice = error.advice if isinstance(error, CannotTell) else "Show this message to your admin."
        if not command:
            process.say(f"{error}. A command would run unbound. {advice}")
            sys.exit(1)
        if is_first_task(env) or "--print" in options:
            process.say(f"{error}. The command runs unbound. {advice}")
    else:
        _finish_binding(choice, env)
        if "--print" in options and command:
            # The command's own output stays clean.
            process.say(describe(choice))
        elif "--print" in options:
            print(describe(choice))
    if command:
        process.execute(command, env, ignored_signals)


def _finish_binding(choice: TaskChoice, env: Dict[str, str]) -> None:
    env.update(choice.variables)
    if choice.numa_node is not None:
        process.prefer_memory(choice.numa_node)
    if choice.warning and is_first_task(env):
        process.say(choice.warning)


def describe(choice: TaskChoice) -> str:
    words = [
        f"host={os.uname().nodename} task={choice.task.rank}",
        f"gpu={','.join(card.pci for card in choice.cards)}",
        f"cpus={format_list(choice.cpus) if choice.cpus else 'kept'}",
        f"numa={'kept' if choice.numa_node is None else choice.numa_node}",
    ]
    return " ".join(words + [f"{name}={value}" for name, value in sorted(choice.variables.items())])


def _parse(arguments: List[str]) -> Tuple[Dict[str, str], List[str]]:
    """Split the arguments into options and the command. argparse takes longer to import than all of this to run."""
    options = {}
    while arguments and arguments[0].startswith("-"):
        word = arguments.pop(0)
        if word == "--":
            break
        if word not in _FLAGS and not word.startswith("--sysroot="):
            process.say(f"{word} is not an option; see gresgen-bind --help")
            sys.exit(2)
        name, _, value = word.partition("=")
        options[name] = value
    if "--help" in options or "-h" in options:
        print(__doc__, end="")
        sys.exit(0)
    if not arguments and "--print" not in options:
        process.say("name a command to run; see gresgen-bind --help")
        sys.exit(2)
    return options, arguments
