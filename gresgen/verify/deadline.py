"""The end of a run, by the clock or on request."""

import threading
import time


class NotChecked(Exception):
    """A step could not be done. The message says why, and may hold untrusted text."""


class Deadline:
    def __init__(self, seconds: float, stop: threading.Event) -> None:
        self._seconds, self._end, self._stop = seconds, time.monotonic() + seconds, stop

    @property
    def is_over(self) -> bool:
        return self._stop.is_set() or time.monotonic() >= self._end

    def check(self) -> None:
        if self.is_over:
            raise NotChecked(
                "the run was stopped" if self._stop.is_set() else f"the deadline of {self._seconds:g} s has passed"
            )

    def pause(self, seconds: float) -> None:
        self._stop.wait(max(0, min(seconds, self._end - time.monotonic())))
