"""What a play runs on a node: one request in, one reply out, with nothing left behind."""

import json
import os
import sys
from typing import Any, Callable, Dict

from gresgen.node.agent import reading_steps
from gresgen.node.agent.file_reading import InstallError
from gresgen.node.shared.deadline import DriverCallFailed

# Tells the reply from a login banner or a talkative shell profile.
REPLY_MARK = "gresgen-reply:"


def main(request_json: str) -> None:
    request = json.loads(request_json)
    # The scheduler's daemons read these files as other users.
    os.umask(0o022)
    reply: Any
    try:
        reply = _step(request["do"])(request)
    except (InstallError, DriverCallFailed, OSError, ValueError) as error:
        reply = {"error": str(error)}
    sys.stdout.write(f"\n{REPLY_MARK}{json.dumps(reply)}\n")
    sys.stdout.flush()
    # The interpreter's tidy end costs a tenth of the whole run.
    os._exit(0)


def _step(name: str) -> Callable[[Dict[str, Any]], Any]:
    if name in reading_steps.STEPS:
        return reading_steps.STEPS[name]
    from gresgen.node.agent import changing_steps

    return changing_steps.STEPS[name]
