"""Note each staged file before it is made, so that the next run on this host can delete what a killed one left.

Searching a folder would not do: on a shared file system, the files of another host's run stand there too.
"""

import contextlib
import fcntl
import os

from gresgen.common import atomic


class StagedList:
    """Opening it waits for any other run on this host. The kernel drops the lock of a killed one."""

    def __init__(self, path: str) -> None:
        self._path = path
        while True:
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)
            # A root on NFS may have no locks.
            with contextlib.suppress(OSError):
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            # The run that we waited for has deleted the file that we opened.
            if os.fstat(self._descriptor).st_nlink:
                break
            os.close(self._descriptor)
        with open(path, "rb") as file:
            for name in map(os.fsdecode, file.read().split(b"\0")):
                if name.endswith(atomic.STAGED):
                    with contextlib.suppress(OSError):
                        os.unlink(name)

    def add(self, staged: str) -> None:
        os.write(self._descriptor, os.fsencode(staged) + b"\0")

    def close(self) -> None:
        atomic.discard(self._path)
        os.close(self._descriptor)
