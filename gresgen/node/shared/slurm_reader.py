"""The one reader of Slurm's files on a node. It follows Include, and checks nothing: lint does that."""

import os
from typing import Callable, Dict, Iterable, List, Optional, Set

from gresgen.common.slurm_syntax import INCLUDE, logical_lines, pairs_of

MAX_FILES = 2000


class SlurmReader:
    """Reads the files of one folder, each once. `read` gives a file's text, or None if there is no such file."""

    def __init__(self, folder: str, read: Callable[[str], Optional[str]]) -> None:
        self._folder, self._read = folder, read
        self._cluster_name = "%c"
        self._taken: Set[str] = set()
        # Each path that Slurm may read, with None where there is no file.
        self.texts: Dict[str, Optional[str]] = {}

    def lines(self, name: str) -> List[str]:
        """The lines of a file, with those that it includes in their place. Comments are gone, and lines are whole."""
        lines = []
        path = os.path.normpath(os.path.join(self._folder, name))
        reading = [(path, iter(self._take(path)))]
        while reading:
            path, remaining = reading[-1]
            for line in remaining:
                include = INCLUDE.match(line)
                if include:
                    included = self._locate(include[1], os.path.dirname(path))
                    reading.append((included, iter(self._take(included))))
                    break
                lines.append(line)
                if "clustername" in line.lower():
                    self._cluster_name = pairs_of(line).get("clustername", self._cluster_name).lower()
            else:
                reading.pop()
        return lines

    def lines_of_any_release(self, names: Iterable[str]) -> List[str]:
        """As `lines`, and then also from the files that only another release would take for an Include."""
        lines = []
        pending = list(names)
        while pending:
            for name in pending:
                lines += self.lines(name)
            pending = [path for path in self.texts if path not in self._taken]
        return lines

    def _locate(self, name: str, including_folder: str) -> str:
        """Some releases look beside the first file, and some beside the including one."""
        name = name.replace("%c", self._cluster_name)
        paths = [os.path.normpath(os.path.join(folder, name)) for folder in (self._folder, including_folder)]
        existing = [path for path in paths if self._text(path) is not None]
        return (existing or paths)[0]

    def _text(self, path: str) -> Optional[str]:
        if path not in self.texts and len(self.texts) < MAX_FILES:
            self.texts[path] = self._read(path)
        return self.texts.get(path)

    def _take(self, path: str) -> List[str]:
        """A file's own lines. The second time it has none, which ends a cycle of includes."""
        if path in self._taken:
            return []
        self._taken.add(path)
        text = (self._text(path) or "").lstrip("\ufeff")
        return [line for _, line in logical_lines(enumerate(text.split("\n")))]


def values_of(lines: Iterable[str], key: str) -> List[str]:
    """Each value of a key, which is given in lower case. Slurm takes the last."""
    # A large cluster has very many node lines, which need not be split into pairs for this.
    candidates = (pairs_of(line) for line in lines if key in line.lower())
    return [pairs[key] for pairs in candidates if key in pairs]
