"""What a play runs on a node: one request in, one reply out, with nothing left behind."""

import json
import os
import sys
from typing import Any, Dict

from gresgen.node import installed
from gresgen.node.deadline import NoAnswer, within
from gresgen.node.sysroot import Sysroot

# Tells the reply from a login banner or a talkative shell profile.
REPLY_MARK = "gresgen-reply:"


def main(request_json: str) -> None:
    request = json.loads(request_json)
    # The scheduler's daemons read these files as other users.
    os.umask(0o022)
    try:
        reply = {"look": look, "install": install, "set_modes": set_modes}[request["do"]](request)
    except (installed.Refused, NoAnswer, OSError, ValueError) as error:
        reply = {"error": str(error)}
    sys.stdout.write(f"\n{REPLY_MARK}{json.dumps(reply)}\n")
    sys.stdout.flush()
    # The interpreter's tidy end costs a tenth of the whole run.
    os._exit(0)


def look(request: Dict[str, Any]) -> Dict[str, Any]:
    from gresgen.node.probe import probe

    try:
        reply = {"observation": probe(request["sysroot"], request["timeout"])}
    except ValueError as error:
        raise ValueError(f"{request['sysroot']}: {error}") from error
    if request["watch"]:
        reply["survey"] = _survey(request)
    return reply


def _survey(request: Dict[str, Any]) -> Dict[str, Any]:
    from gresgen.node import devices, kmod

    watch, root = request["watch"], request["watch"]["root"]
    return {
        "own": installed.survey_own(root, watch["own"]),
        "shared": installed.survey_shared(root, watch["shared"]),
        "modprobe": kmod.survey(Sysroot(root or "/"), Sysroot(root or request["sysroot"])),
        "links": {} if root else devices.read_links(),
    }


def install(request: Dict[str, Any]) -> Dict[str, Any]:
    reply: Dict[str, Any] = {"actions": []}

    def prepare_gpus() -> None:
        """Before gres.conf, which may name the links."""
        if request["reload_units"] and os.path.isdir("/run/systemd/system"):
            import subprocess

            if subprocess.call(["systemctl", "daemon-reload"], stdin=subprocess.DEVNULL):
                raise installed.Refused("systemctl daemon-reload failed")
        if request["run_boot"]:
            from gresgen.node import boot

            outcome = boot.run(False, request["look"]["timeout"], force_modes=request["force_modes"])
            if outcome["problems"]:
                raise installed.Refused(f"the scheduler's files were not installed: {'; '.join(outcome['problems'])}")
            reply["actions"] = outcome["changes"]

    changed = installed.apply(request["root"], request["edits"], request["check"], prepare_gpus)
    reply["files"] = changed if request["diff"] else [dict(file, before="") for file in changed]
    reply["survey"] = _survey(request["look"])
    if reply["actions"]:
        # The modes are facts too.
        reply.update(look(request["look"]))
    return reply


def set_modes(request: Dict[str, Any]) -> Dict[str, Any]:
    from gresgen.node import modes

    arguments = request["compute"], request["persistence"], request["check"]
    return {"outcome": within(request["timeout"], lambda: modes.set_modes(*arguments))}
