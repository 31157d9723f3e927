"""Where the files that an Include names come from: this machine's disk, or memory."""

import os
from collections.abc import Mapping

from gresgen.formats.sources import Source


class DiskOpener:
    """Opens the files of a folder on this machine, which may be a copy of the cluster's."""

    def locate(self, name: str, folder: str, open_files: set[str]) -> str | None:
        """Find an included file. A copy holds /etc/slurm/nodes.conf as nodes.conf, so a path's tails come first."""
        if "\0" in name or len(name) > 4096:
            return None
        parts = name.split("/") if os.path.isabs(name) else []
        tails = (os.path.join(folder, *parts[start:]) for start in range(1, len(parts)))
        local = (path for path in tails if os.path.isfile(path) and self.real_path(path) not in open_files)
        path = next(local, os.path.join(folder, name))
        return path if os.path.isfile(path) else None

    def cluster_may_have(self, name: str) -> bool:
        """Whether a file that was not found may still exist on the cluster."""
        return os.path.isabs(name)

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)

    def read(self, path: str) -> Source:
        return Source.read(path)


class MemoryOpener:
    """Opens a host's files from their texts, by absolute path. With `is_complete`, the host has no others."""

    def __init__(self, texts: Mapping[str, str], is_complete: bool = False) -> None:
        self._texts, self._is_complete = texts, is_complete

    def locate(self, name: str, folder: str, open_files: set[str]) -> str | None:
        path = self.real_path(os.path.join(folder, name))
        return path if path in self._texts else None

    def cluster_may_have(self, name: str) -> bool:
        return not self._is_complete

    def real_path(self, path: str) -> str:
        return os.path.normpath(path)

    def read(self, path: str) -> Source:
        text = self._texts[path]
        return Source(path, text.removeprefix("\ufeff"), has_bom=text.startswith("\ufeff"))


Opener = DiskOpener | MemoryOpener
