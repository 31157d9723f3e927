"""Run the agent on a host."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from gresgen.bundle import program, reading_agent
from gresgen.errors import GresgenError, printable
from gresgen.node.agent.main import REPLY_MARK
from gresgen.node.agent.reading_steps import STEPS as READING_STEPS

# Runs a Python program on the host, and gives its standard output and standard error.
Transport = Callable[[bytes], tuple[str, str]]
Reply = TypeVar("Reply")
# The agent ends within a second or so, and collecting its garbage would take a tenth of its time.
_PREAMBLE = "import gc; gc.disable()\n"


def prepare_agent() -> None:
    """Pack the agent now, so that the workers that Ansible forks for the hosts need not each do it."""
    for step in ("look", "install"):
        _agent(step, {})


def _agent(step: str, request: dict[str, Any]) -> bytes:
    argument = json.dumps({"do": step, **request})
    return (_PREAMBLE + (reading_agent(argument) if step in READING_STEPS else program("agent", argument))).encode()


def call_agent(transport: Transport, step: str, request: dict[str, Any], reply_type: type[Reply]) -> Reply:
    """Have the agent do one of its steps. Raises GresgenError if that fails."""
    output, errors = transport(_agent(step, request))
    banner, marked, rest = output.rpartition(REPLY_MARK)
    try:
        reply = json.loads(rest.partition("\n")[0] if marked else "")
    except ValueError as error:
        # A reply that was cut short may end in a part of slurm.conf.
        said = printable((errors.strip() or (banner if marked else output).strip())[-500:])
        raise GresgenError(
            "the host gave no reply. It needs Python 3.6 or later, as python3 or named in ansible_python_interpreter. "
            f"It said: {said}"
        ) from error
    if isinstance(reply, dict) and "error" in reply:
        raise GresgenError(printable(str(reply["error"])))
    try:
        return msgspec.convert(reply, reply_type)
    except msgspec.ValidationError as error:
        raise GresgenError(printable(f"the host's reply is malformed: {error}")) from error
