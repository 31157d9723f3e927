"""Change the files of an output folder."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from gresgen.common import atomic
from gresgen.common.content import to_bytes
from gresgen.common.ownership import backup_name
from gresgen.errors import GresgenError
from gresgen.output.comparing import UNFINISHED, OutputChange
from gresgen.targets.rendering import File
from gresgen.util.files import StrPath

# Copies of a larger file, such as the boot program, are hard links: real copies would double a large render's writes.
LINK_FROM_BYTES = 16_384
MAX_LINKS = 10_000


def check_replaceable(changes: list[OutputChange], out: StrPath, how: str) -> None:
    for change in changes:
        if change.after and change.is_foreign:
            path = os.path.join(out, change.path)
            raise GresgenError(f"{path}: gresgen did not write this file; to replace it and keep a backup, use {how}")


def apply(changes: list[OutputChange], out: StrPath) -> None:
    """Make the changes. Every file is written in full before the first one takes its place."""
    prefix = os.path.join(out, "")
    needs_mark = any(change.path.startswith("nodes/") for change in changes) and not os.path.exists(prefix + UNFINISHED)
    with _marked_unfinished(prefix) if needs_mark else contextlib.nullcontext():
        _write(changes, prefix)
        # A killed run's mark goes after the files that it staged.
        removed = [change.path for change in changes if not change.after]
        for path in sorted(removed, key=lambda path: path == UNFINISHED):
            os.unlink(prefix + path)
            _prune(prefix, os.path.dirname(path))


@contextlib.contextmanager
def _marked_unfinished(prefix: str) -> Iterator[None]:
    os.makedirs(prefix + "nodes", exist_ok=True)
    Path(prefix + UNFINISHED).touch()
    try:
        yield
    finally:
        atomic.discard(prefix + UNFINISHED)
        _prune(prefix, "nodes")


def _write(changes: list[OutputChange], prefix: str) -> None:
    # One tag gives every staged name, so that a million of them need not be kept.
    tag = atomic.new_tag()
    staged: list[str] = []
    copies: dict[int, list[str]] = {}
    try:
        for change in changes:
            if change.after:
                path = prefix + change.path
                os.makedirs(os.path.dirname(path), exist_ok=True)
                _stage(path, change.after, tag, copies)
                staged.append(change.path)
                if change.before is not None and change.is_foreign:
                    atomic.write(backup_name(path), change.before, os.stat(path).st_mode & 0o777)
        for path in staged:
            os.replace(atomic.staged_name(prefix + path, tag), prefix + path)
    except BaseException:
        for path in staged:
            atomic.discard(atomic.staged_name(prefix + path, tag))
        raise


def _stage(path: str, file: File, tag: str, copies: dict[int, list[str]]) -> None:
    """Write the file beside its path. `copies` has, for each large text, the staged names of its newest inode."""
    earlier = copies.setdefault(id(file.text), []) if len(file.text) >= LINK_FROM_BYTES else []
    if 0 < len(earlier) < MAX_LINKS:
        staged = atomic.staged_name(path, tag)
        # Some file systems have no hard links.
        with contextlib.suppress(OSError):
            os.link(earlier[-1], staged)
            earlier.append(staged)
            return
    # OUT can be made again, so it is not worth a flush to disk for each file.
    earlier[:] = [atomic.stage(path, to_bytes(file.text), file.mode, sync=False, tag=tag)]


def _prune(prefix: str, folder: str) -> None:
    while folder and not os.listdir(prefix + folder) and not os.path.islink(prefix + folder):
        os.rmdir(prefix + folder)
        folder = os.path.dirname(folder)
