"""Find the files of an output folder that differ from a rendering."""

import functools
import os
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import PurePath

from msgspec import Struct

from gresgen.common import atomic
from gresgen.common.content import to_bytes
from gresgen.common.ownership import is_ours
from gresgen.targets import image
from gresgen.targets.rendering import File, Rendering
from gresgen.targets.table import NODE_PATHS, SCHEDULERS, TARGETS, UNMARKED_SHAPES, with_placed
from gresgen.util.files import StrPath

# This file exists while nodes' files are staged. If a killed run left it, every node's folder is searched for them.
UNFINISHED = f"nodes/.unfinished{atomic.STAGED}"

_encoded = functools.lru_cache(maxsize=64)(to_bytes)


class OutputChange(Struct, frozen=True, gc=False):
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
    comparison, only = _Comparison(out), rendering.only
    files = [*rendering.files, *rendering.files_to_copy]
    comparison.add_fleet_files(files, [name for name in (*SCHEDULERS, image.TREE) if only in (None, name)])
    if only not in SCHEDULERS:
        possible = frozenset(with_placed(rendering.fleet.site, TARGETS[only].node_paths if only else NODE_PATHS))
        for node in rendering.fleet.nodes:
            comparison.add_node(node, rendering.node_files.get(node, []), possible)
    if only is None:
        comparison.add_leftovers_under_nodes(rendering.fleet.nodes)
    return comparison.changes


class _Comparison:
    def __init__(self, out: StrPath) -> None:
        self._prefix = os.path.join(out, "")
        self.changes: list[OutputChange] = []
        # For each program's text, the device and inode at which it was last found. Its copies are hard links.
        self._found_at: dict[str, tuple[int, int]] = {}

    def add_fleet_files(self, files: list[File], folders: list[str]) -> None:
        for file in files:
            if not self._is_at(self._prefix + file.path, file):
                self._add_change(file.path, file)
        existing = {path for folder in folders for path in self._files_under(folder)}
        for path in sorted(existing.difference(file.path for file in files)):
            self._add_leftover(path)

    def add_node(self, node: str, files: list[File], possible: frozenset[str]) -> None:
        """Look at a node's files and at the other `possible` paths. Listing its folders would take far longer."""
        name = f"nodes/{node}"
        try:
            folder = os.open(self._prefix + name, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            self.changes += [OutputChange(name + file.path, None, file) for file in files]
            return
        try:
            for file in files:
                if not self._is_at(file.path[1:], file, folder):
                    self._add_change(name + file.path, file)
            for top, paths in _unwanted(possible, tuple([file.path for file in files])):
                if os.access(top, os.F_OK, dir_fd=folder):
                    for path in paths:
                        self._add_leftover(name + path)
        finally:
            os.close(folder)

    def add_leftovers_under_nodes(self, nodes: Collection[str]) -> None:
        """Add the files of the nodes that are gone, and those that a killed run staged."""
        may_have_staged_files = os.path.exists(self._prefix + UNFINISHED)
        left_out = set() if may_have_staged_files else {f"nodes/{node}" for node in nodes}
        for path in sorted(self._files_under("nodes", left_out)):
            if path.endswith(atomic.STAGED) or path.split("/")[1] not in nodes:
                self._add_leftover(path)

    def _is_at(self, path: str, file: File, folder: int | None = None) -> bool:
        """Whether the path holds the file's text, and can be run if the file is a program."""
        try:
            if not file.mode & stat.S_IXUSR:
                return _has_text(path, file.text, folder)
            status = os.stat(path, dir_fd=folder)
            inode = status.st_dev, status.st_ino
            if self._found_at.get(file.text) != inode and _has_text(path, file.text, folder):
                self._found_at[file.text] = inode
        except OSError:
            # _add_change() reads it again, and then an error names its whole path.
            return False
        return self._found_at.get(file.text) == inode and bool(status.st_mode & stat.S_IXUSR)

    def _add_change(self, path: str, file: File) -> None:
        self.changes.append(OutputChange(path, self._read(path), file))

    def _add_leftover(self, path: str) -> None:
        change = OutputChange(path, self._read(path), None)
        if change.before is not None and (not change.is_foreign or path.endswith(atomic.STAGED)):
            self.changes.append(change)

    def _read(self, path: str) -> bytes | None:
        try:
            with open(self._prefix + path, "rb", buffering=0) as file:
                return file.readall()
        except FileNotFoundError:
            return None

    def _files_under(self, top: str, left_out: Collection[str] = ()) -> Iterator[str]:
        """Yield every file under a folder. os.walk would take twice as long, since it looks at each folder again."""
        folders = [top] if os.path.isdir(self._prefix + top) else []
        while folders:
            folder = folders.pop()
            with os.scandir(self._prefix + folder) as entries:
                for entry in entries:
                    path = f"{folder}/{entry.name}"
                    if entry.is_dir(follow_symlinks=False) and path not in left_out:
                        folders.append(path)
                    elif entry.is_file():
                        yield path


@functools.lru_cache(maxsize=64)
def _unwanted(possible: frozenset[str], wanted: tuple[str, ...]) -> list[tuple[str, list[str]]]:
    """The paths that should not exist, grouped by their highest folder that should not either, or else one by one."""
    needed = {folder for path in wanted for folder in PurePath(path).parents}
    groups = defaultdict(list)
    for path in sorted(possible.difference(wanted)):
        top = next(each for each in (*reversed(PurePath(path).parents[:-1]), PurePath(path)) if each not in needed)
        groups[str(top)[1:]].append(path)
    return list(groups.items())


def _has_text(path: str, text: str, folder: int | None) -> bool:
    content = _encoded(text)
    descriptor = os.open(path, os.O_RDONLY, dir_fd=folder)
    try:
        return os.read(descriptor, len(content) + 1) == content
    finally:
        os.close(descriptor)
