"""Run driver calls in a child process, because they can hang where no signal reaches them."""

import json
import os
import select
import time
from typing import Any, Callable

DEFAULT_SECONDS = 60


class DriverCallFailed(Exception):
    """The child hung, crashed or raised."""


class DriverCallHung(DriverCallFailed):
    """The child gave no answer, and may never end."""


def run_with_timeout(seconds: float, work: Callable[[], Any]) -> Any:
    """Call work() in a child process, and return its result, which must be JSON data."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        _answer(work, writer)
    os.close(writer)
    end = time.monotonic() + seconds
    received = b""
    with open(reader, "rb", buffering=0) as pipe:
        while not received.endswith(b"\n"):
            if not select.select([pipe], [], [], max(0, end - time.monotonic()))[0]:
                # It takes a millisecond to import, and is rarely needed.
                import signal

                # No wait: a process stuck in the driver may never end.
                os.kill(child, signal.SIGKILL)
                raise DriverCallHung(f"no answer within {seconds:g} s")
            chunk = pipe.read(1 << 16)
            if not chunk:
                raise DriverCallFailed(f"the query crashed with wait status {os.waitpid(child, 0)[1]}")
            received += chunk
    os.waitpid(child, os.WNOHANG)
    answer = json.loads(received)
    if "error" in answer:
        raise DriverCallFailed(answer["error"])
    return answer["result"]


def _answer(work: Callable[[], Any], writer: int) -> None:
    try:
        # A stuck child that kept these open would hold the SSH session open too.
        null = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(null, stream)
        try:
            answer = {"result": work()}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        with open(writer, "w") as pipe:
            pipe.write(json.dumps(answer) + "\n")
    finally:
        os._exit(0)
