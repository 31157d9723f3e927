"""Change several files so that all of them change, or none."""

import contextlib
import errno
import functools
import os
from typing import Callable, Iterator, List, Optional, Tuple

from gresgen.common import atomic
from gresgen.node.agent.staged_list import StagedList


class FileChangeError(Exception):
    pass


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    """Name the file that was meant. An OSError names a staged file, or none at all."""
    try:
        yield
    except OSError as error:
        hint = " (is it or its folder immutable? See lsattr)" if error.errno == errno.EPERM else ""
        raise FileChangeError(f"cannot write {path}: {error.strerror}{hint}") from error


class FileTransaction:
    """Stage each change, and then commit(). Call close() in any case: without a whole commit, it undoes everything.

    Staging does all that needs space, the copies to go back to included. The commit only renames and removes.
    """

    def __init__(self) -> None:
        self._list: Optional[StagedList] = None
        # The path, the staged file (None removes), and the copy of the earlier file (None if there was none).
        self._changes: List[Tuple[str, Optional[str], Optional[str]]] = []
        self._scratch_files: List[str] = []
        self._new_folders: List[str] = []
        self._undo: List[Tuple[str, Callable[[], None]]] = []

    def begin(self, list_path: str) -> None:
        """Delete what a killed run has staged, and note this one's files in the same list."""
        with _naming(list_path):
            self._make_folder(os.path.dirname(list_path))
            self._list = StagedList(list_path)

    def create(self, path: str, content: bytes, mode: int) -> str:
        """Stage a new file, and return its staged name."""
        with _naming(path):
            self._make_folder(os.path.dirname(path))
            staged = self._stage(path, content, mode)
        self._changes.append((path, staged, None))
        return staged

    def replace(self, path: str, before: bytes, content: Optional[bytes], mode: int) -> Optional[str]:
        """Stage a file's new content, or with None its removal, and return the staged name."""
        with _naming(path):
            _refuse_immutable(path)
            earlier = self._copy(path, before, path)
            staged = None if content is None else self._stage(path, content, mode, path)
        self._changes.append((path, staged, earlier))
        return staged

    def restore(self, path: str, before: bytes, backup: str, content: bytes) -> str:
        """Stage a backup's content, owner, mode and times in a file's place, and return the staged name."""
        with _naming(path):
            _refuse_immutable(path)
            earlier, staged = self._copy(path, before, path), self._copy(backup, content, path)
        self._changes.append((path, staged, earlier))
        return staged

    def back_up(self, path: str, before: bytes, backup: str) -> None:
        with _naming(backup):
            self._changes.append((backup, self._copy(path, before, backup), None))

    def commit(self) -> None:
        for path, staged, earlier in self._changes:
            with _naming(path):
                if staged:
                    os.replace(staged, path)
                else:
                    atomic.discard(path)
            undo = functools.partial(os.replace, earlier, path) if earlier else functools.partial(os.unlink, path)
            self._undo.append((path, undo))
        self._undo = []

    def close(self) -> List[str]:
        """Undo what an unfinished commit did, and remove what was staged. Returns what could not be put back."""
        failures = []
        for path, undo in reversed(self._undo):
            try:
                undo()
            except OSError as error:
                failures.append(f"{path} ({error.strerror})")
        # After a failure, a copy may be all that is left of a site's file.
        if not failures:
            for path in self._scratch_files:
                with contextlib.suppress(OSError):
                    os.unlink(path)
        if self._list:
            self._list.close()
        for folder in reversed(self._new_folders):
            # It stays if a file is there now, of this run's or of another host's.
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        return failures

    def _stage(self, path: str, content: bytes, mode: int, like: Optional[str] = None) -> str:
        tag = atomic.new_tag()
        if self._list:
            self._list.add(atomic.staged_name(path, tag))
        self._scratch_files.append(atomic.stage(path, content, mode, like, tag=tag))
        return self._scratch_files[-1]

    def _copy(self, path: str, content: bytes, beside: str) -> str:
        status = os.stat(path)
        copy = self._stage(beside, content, status.st_mode & 0o7777, path)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        return copy

    def _make_folder(self, folder: str) -> None:
        if not os.path.isdir(folder):
            self._make_folder(os.path.dirname(folder))
            os.makedirs(folder, exist_ok=True)
            self._new_folders.append(folder)


def _refuse_immutable(path: str) -> None:
    """Fail now on a file that is immutable or append-only. No other refusal of a write keeps a rename from working."""
    try:
        os.close(os.open(path, os.O_WRONLY))
    except OSError as error:
        if error.errno == errno.EPERM:
            raise
