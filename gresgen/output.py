"""Bring an output folder in step with a rendering."""

import contextlib
import functools
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec import Struct

from gresgen.common import atomic
from gresgen.common.ownership import backup_name, is_ours
from gresgen.errors import GresgenError
from gresgen.targets.rendering import File, Rendering
from gresgen.targets.table import NODE_PATHS, SCHEDULERS, UNMARKED_SHAPES
from gresgen.util.files import StrPath

# Copies of a larger file, such as the boot program, are hard links: real copies would double a large render's writes.
LINK_FROM_BYTES = 16_384
MAX_LINKS = 10_000
# This file exists while nodes' files are staged, so that after a killed run every node's folder is searched for them.
UNFINISHED = f"nodes/.unfinished{atomic.STAGED}"

_encoded = functools.lru_cache(maxsize=64)(str.encode)


class OutputChange(Struct, frozen=True):
    """A file under OUT that differs. `before` is None for a new file, and `after` for one that goes."""

    path: str
    before: bytes | None
    after: File | None

    @property
    def is_foreign(self) -> bool:
        return self.before is not None and not is_ours(self.before, UNMARKED_SHAPES)


def all_files(rendering: Rendering, without_nodes: Collection[str] = ()) -> Iterator[tuple[str, File]]:
    """Yield each file with its path under OUT."""
    for file in (*rendering.files, *rendering.files_to_copy):
        yield file.path, file
    for node, files in rendering.node_files.items():
        for file in () if node in without_nodes else files:
            yield f"nodes/{node}{file.path}", file


def compare(rendering: Rendering, out: StrPath) -> list[OutputChange]:
    """List the files under `out` that differ from the rendering. Targets that it left out are not looked at."""
    prefix, only = os.path.join(out, ""), rendering.only
    folders = [name for name in (*SCHEDULERS, "nodes") if only in (None, name) and os.path.isdir(prefix + name)]
    is_tidy = "nodes" in folders and not os.path.exists(prefix + UNFINISHED)
    up_to_date = _NodeFolders(prefix + "nodes/").up_to_date(rendering) if is_tidy else set()
    existing = set(_files_under(prefix, folders, {f"nodes/{node}" for node in up_to_date}))
    changes = []
    for path, file in all_files(rendering, without_nodes=up_to_date):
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


class _NodeFolders:
    """Tells which nodes' folders are up to date without listing them, which would cost more than the whole render."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        # For each large text, the device and the inode at which it was last found.
        self._found_at: dict[str, tuple[int, int]] = {}

    def up_to_date(self, rendering: Rendering) -> set[str]:
        return {node for node, files in rendering.node_files.items() if self._has_just(node, files)}

    def _has_just(self, node: str, files: list[File]) -> bool:
        """Whether the node has these files, and none of the others that a node can get."""
        unwanted = set(NODE_PATHS).difference([file.path for file in files])
        try:
            folder = os.open(self._prefix + node, os.O_RDONLY | os.O_DIRECTORY)
            try:
                has_all = all(self._has(folder, file) for file in files)
                return has_all and not any(os.access(path[1:], os.F_OK, dir_fd=folder) for path in unwanted)
            finally:
                os.close(folder)
        except OSError:
            return False

    def _has(self, folder: int, file: File) -> bool:
        if len(file.text) < LINK_FROM_BYTES:
            return _holds(folder, file)
        status = os.stat(file.path[1:], dir_fd=folder)
        inode = status.st_dev, status.st_ino
        if self._found_at.get(file.text) != inode and _holds(folder, file):
            self._found_at[file.text] = inode
        return self._found_at.get(file.text) == inode


def _holds(folder: int, file: File) -> bool:
    content = _encoded(file.text)
    descriptor = os.open(file.path[1:], os.O_RDONLY, dir_fd=folder)
    try:
        return os.read(descriptor, len(content) + 1) == content
    finally:
        os.close(descriptor)


def check_replaceable(changes: list[OutputChange], out: StrPath, how: str) -> None:
    for change in changes:
        if change.after and change.is_foreign:
            path = os.path.join(out, change.path)
            raise GresgenError(f"{path}: gresgen did not write this file; to replace it and keep a backup, use {how}")


def apply(changes: list[OutputChange], out: StrPath) -> None:
    """Make the changes. Every file is written in full before the first one takes its place."""
    prefix = os.path.join(out, "")
    changes_nodes = any(change.path.startswith("nodes/") for change in changes)
    with _marked_unfinished(prefix) if changes_nodes else contextlib.nullcontext():
        _write(changes, prefix)
        for change in changes:
            if not change.after and change.path != UNFINISHED:
                os.unlink(prefix + change.path)
                _prune(prefix, os.path.dirname(change.path))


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
    staged: list[tuple[str, OutputChange]] = []
    copies: dict[int, list[str]] = {}
    try:
        for change in changes:
            if change.after:
                path = prefix + change.path
                os.makedirs(os.path.dirname(path), exist_ok=True)
                staged.append((_stage(path, change.after, copies), change))
                if change.before is not None and change.is_foreign:
                    atomic.write(backup_name(path), change.before, os.stat(path).st_mode & 0o777)
        for source, change in staged:
            os.replace(source, prefix + change.path)
    except BaseException:
        for source, _ in staged:
            atomic.discard(source)
        raise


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


def _files_under(prefix: str, folders: list[str], left_out: Collection[str]) -> Iterator[str]:
    """Yield every file under these folders. os.walk would take twice as long, since it looks at each folder again."""
    while folders:
        folder = folders.pop()
        if folder in left_out:
            continue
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
