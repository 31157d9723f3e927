"""Set the modes of a host's GPUs now."""

from typing import Any, get_args

from msgspec import Struct

from gresgen.common.compute_modes import THREAD_EXCLUSIVE, is_thread_exclusive
from gresgen.deploy.hosts.remote import Transport, call_agent
from gresgen.errors import GresgenError, printable
from gresgen.settings.schema import ComputeModeName


class _ModesReply(Struct):
    # Each has pci, setting, before and after.
    changes: list[dict[str, Any]]
    skipped: list[str]
    # Why it stopped. The changes before that were made.
    stopped_by: str | None


def set_modes(transport: Transport, options: dict[str, Any], check: bool) -> dict[str, Any]:
    """Return the result of gresgen.gpu.compute_mode."""
    mode, persistence = options["mode"], options["persistence_mode"]
    if is_thread_exclusive(mode):
        raise GresgenError(THREAD_EXCLUSIVE)
    if mode is not None and (mode := mode.lower()) not in get_args(ComputeModeName):
        raise GresgenError(f"mode: {mode!r} is not one of {', '.join(get_args(ComputeModeName))}")
    gpus = ["*"] if options["gpus"] is None else options["gpus"]
    request = {"check": check, "timeout": options["timeout"]}
    request["compute"] = {} if mode is None else dict.fromkeys(gpus, mode)
    request["persistence"] = {} if persistence is None else dict.fromkeys(gpus, persistence)
    reply = call_agent(transport, "set_modes", request, _ModesReply)
    result = {"changed": bool(reply.changes), "changes": reply.changes, "skipped_gpus": reply.skipped}
    result["diff"] = {
        side: "".join(f"{change['pci']} {change['setting']}: {change[side]}\n" for change in reply.changes)
        for side in ("before", "after")
    }
    return result | {"failed": True, "msg": printable(reply.stopped_by)} if reply.stopped_by else result
