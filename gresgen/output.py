"""Bring an output folder in step with a rendering."""

import contextlib
import functools
import os
from collections.abc import Iterator

from msgspec import Struct

from gresgen.common import atomic
from gresgen.common.ownership import backup_name, is_ours
from gresgen.errors import GresgenError
from gresgen.targets.rendering import File, Rendering
from gresgen.targets.table import SCHEDULERS, UNMARKED_SHAPES
from gresgen.util.files import StrPath

# Copies of a larger file, such as the boot program, are hard links: real copies would double a large render's writes.
LINK_FROM_BYTES = 16_384
MAX_LINKS = 10_000

_encoded = functools.lru_cache(maxsize=64)(str.encode)


class OutputChange(Struct, frozen=True):
    """A file under OUT that differs. `before` is None for a new file, and `after` for one that goes."""

    path: str
    before: bytes | None
    after: File | None

    @property
    def is_foreign(self) -> bool:
        return self.before is not None and not is_ours(self.before, UNMARKED_SHAPES)


def all_files(rendering: Rendering) -> Iterator[tuple[str, File]]:
    """Yield each file with its path under OUT."""
    for file in (*rendering.files, *rendering.files_to_copy):
        yield file.path, file
    for node, files in rendering.node_files.items():
        for file in files:
            yield f"nodes/{node}{file.path}", file


def compare(rendering: Rendering, out: StrPath) -> list[OutputChange]:
    """List the files under `out` that differ from the rendering. Targets that it left out are not looked at."""
    prefix, only = os.path.join(out, ""), rendering.only
    folders = [name for name in (*SCHEDULERS, "nodes") if only in (None, name)]
    existing = set(_files_under(prefix, [folder for folder in folders if os.path.isdir(prefix + folder)]))
    changes = []
    for path, file in all_files(rendering):
        if only not in SCHEDULERS or path.startswith(f"{only}/"):
            existing.discard(path)
            before = _read(prefix + path)
            if before != _encoded(file.text):
                changes.append(OutputChange(path, before, file))
    for path in sorted(existing):
        before = _read(prefix + path)
        # A staged file is what a killed run left.
        if before is not None and (is_ours(before, UNMARKED_SHAPES) or path.endswith(atomic.STAGED)):
            changes.append(OutputChange(path, before, None))
    return changes


def check_replaceable(changes: list[OutputChange], out: StrPath, how: str) -> None:
    for change in changes:
        if change.after and change.is_foreign:
            path = os.path.join(out, change.path)
            raise GresgenError(f"{path}: gresgen did not write this file; to replace it and keep a backup, use {how}")


def apply(changes: list[OutputChange], out: StrPath) -> None:
    """Make the changes. Every file is written in full before the first one takes its place."""
    prefix = os.path.join(out, "")
    staged: list[tuple[str, str]] = []
    copies: dict[int, list[str]] = {}
    try:
        for change in changes:
            if change.after:
                path = prefix + change.path
                os.makedirs(os.path.dirname(path), exist_ok=True)
                staged.append((_stage(path, change.after, copies), path))
                if change.before is not None and change.is_foreign:
                    atomic.write(backup_name(path), change.before, os.stat(path).st_mode & 0o777)
        for source, path in staged:
            os.replace(source, path)
    except BaseException:
        for source, _ in staged:
            atomic.discard(source)
        raise
    for change in changes:
        if not change.after:
            os.unlink(prefix + change.path)
            _prune(prefix, os.path.dirname(change.path))


def _stage(path: str, file: File, copies: dict[int, list[str]]) -> str:
    earlier = copies.setdefault(id(file.text), []) if len(file.text) >= LINK_FROM_BYTES else []
    if len(earlier) % MAX_LINKS:
        staged = atomic.staged_name(path)
        # Some file systems have no hard links.
        with contextlib.suppress(OSError):
            os.link(earlier[-1], staged)
            earlier.append(staged)
            return staged
    # OUT can be made again, so it is not worth a flush to disk for each file.
    earlier.append(atomic.stage(path, file.text.encode(), file.mode, sync=False))
    return earlier[-1]


def _files_under(prefix: str, folders: list[str]) -> Iterator[str]:
    """Yield every file under these folders. os.walk would take twice as long, since it looks at each folder again."""
    while folders:
        folder = folders.pop()
        with os.scandir(prefix + folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}/{entry.name}")
                elif entry.is_file():
                    yield f"{folder}/{entry.name}"


def _read(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except FileNotFoundError:
        return None


def _prune(prefix: str, folder: str) -> None:
    while folder and not os.listdir(prefix + folder):
        os.rmdir(prefix + folder)
        folder = os.path.dirname(folder)
