"""gres.conf, line by line."""

import functools
import sys
from typing import NamedTuple

from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.common.gres_values import count_of
from gresgen.common.slurm_releases import NEWEST
from gresgen.errors import GresgenError
from gresgen.formats import slurm as syntax
from gresgen.formats.lists import Expander
from gresgen.formats.problems import clip
from gresgen.formats.sources import Source, SourceLocation
from gresgen.util.hostlist import HostlistError

MAX_FILES = 100_000
MAX_ENTRIES = 100_000
MAX_ENTRY_LENGTH = 100_000
_KEYS_SINCE = {
    "20.02": "Name Type Count File Files Cores CPUs Link Links Flags",
    "20.11": "MultipleFiles AutoDetect",
    "26.11": "UUID ChunkSizes ChunkOrder DmemRegion",
}
KEYS = {key.lower(): release for release, keys in _KEYS_SINCE.items() for key in keys.split()}
SPELLING = {key.lower(): key for keys in _KEYS_SINCE.values() for key in keys.split()}
_FILE_KEYS = ("file", "files", "multiplefiles")


class GresEntry:
    """What a line says, apart from its nodes. Equal lines share one object."""

    def __init__(self, pairs: dict[str, str], files: Expander, place: SourceLocation) -> None:
        self.pairs = pairs
        self.written_name = pairs.get("name")
        self.name = (self.written_name or "").lower()
        self.type = pairs.get("type")
        self.autodetect = pairs.get("autodetect")
        self.only_autodetect = pairs.keys() <= {"autodetect"}
        self.cores = pairs.get("cores", pairs.get("cpus"))
        # Slurm ignores Links= beside ChunkSizes=.
        self.links = None if "chunksizes" in pairs else pairs.get("link", pairs.get("links"))
        self.flags = pairs.get("flags")
        # The keys that came after the newest tested release. gresgen writes none of them.
        self.newer_pairs = {key: value for key, value in pairs.items() if key not in KEYS or KEYS[key] > NEWEST}
        self.file = pairs.get("file", pairs.get("files"))
        self.multiple_files = pairs.get("multiplefiles")
        self.paths: list[str] = []
        self.path_error = None
        try:
            self.paths = files.expand(self.file or self.multiple_files or "", place)
        except HostlistError as error:
            self.path_error = str(error)
        self.has_stable_paths = any(path.startswith(STABLE_FOLDER) for path in self.paths)
        self.has_file = self.file is not None or self.multiple_files is not None
        # The files of each device.
        self.devices = [tuple(self.paths)] if self.multiple_files else [(path,) for path in self.paths]
        self.written_count = pairs.get("count")
        self.count = (len(self.devices) or 1) if self.written_count is None else count_of(self.written_count)
        # One shared text for the entries that differ only in their files, so that they compare at once.
        others = {key: "" if key in _FILE_KEYS and self.paths else value for key, value in pairs.items()}
        self.apart_from_files = sys.intern(repr(others))


class GresLine(NamedTuple):
    place: SourceLocation
    entry: GresEntry
    for_all_nodes: bool


class GresConf:
    def __init__(self, source: Source, reader: syntax.StatementReader, hosts: Expander) -> None:
        self.start = SourceLocation(source, 1)
        self.lines: list[GresLine] = []
        # Positions in `lines`: of those for every node, and of the rest by their NodeName= text.
        self.common: list[int] = []
        self.blocks: dict[str, tuple[list[str], list[int]]] = {}
        # The last lone AutoDetect= line.
        self.autodetect: GresLine | None = None
        self._reader, self._hosts = reader, hosts
        self._files = Expander("files", MAX_FILES, reader.version)
        self._entries: dict[str, tuple[GresEntry, tuple[syntax.Flaw, ...]]] = {}
        for statement in reader.statements(source):
            self._add(statement)
        self.parsed_fully = reader.parsed_fully

    def lines_for(self, name: str) -> list[GresLine]:
        """The lines that one node reads."""
        return [self.lines[position] for position in sorted([*self.common, *self._positions.get(name, ())])]

    @functools.cached_property
    def _positions(self) -> dict[str, list[int]]:
        by_node: dict[str, list[int]] = {}
        for names, positions in self.blocks.values():
            for name in names:
                by_node.setdefault(name, []).extend(positions)
        return by_node

    def _add(self, statement: syntax.Statement) -> None:
        place, key, value, rest = statement
        first = key.lower()
        if first == "nodename":
            self._block(value, place).append(len(self.lines))
            self.lines.append(GresLine(place, self._entry(rest, place), False))
        elif first == "name":
            self.common.append(len(self.lines))
            written = f'Name="{value}"' if len(value.split()) != 1 and '"' not in value else f"Name={value}"
            self.lines.append(GresLine(place, self._entry(f"{written} {rest}", place), True))
        elif first == "autodetect" and not rest:
            self.autodetect = GresLine(place, GresEntry({first: value}, self._files, place), True)
        else:
            self._reader.parsed_fully = False
            cause = f"the line starts with {clip(key)}, and must start with Name or NodeName, or be a lone AutoDetect"
            self._reader.problems.add("syntax", place, cause)

    def _block(self, listed: str, place: SourceLocation) -> list[int]:
        if listed not in self.blocks:
            try:
                self.blocks[listed] = self._hosts.expand(listed, place), []
            except HostlistError as error:
                self._reader.problems.add("node-list-ignored", place, f"NodeName={clip(listed)}: {error}")
                return []
        return self.blocks[listed][1]

    def _entry(self, text: str, place: SourceLocation) -> GresEntry:
        if text not in self._entries:
            if len(self._entries) >= MAX_ENTRIES:
                raise GresgenError(
                    f"{place}: more than the limit of {MAX_ENTRIES:,} lines that differ in more than NodeName"
                )
            if len(text) > MAX_ENTRY_LENGTH:
                raise GresgenError(f"{place}: the line is longer than the limit of {MAX_ENTRY_LENGTH:,} characters")
            pairs, flaws = syntax.read_pairs(text, KEYS, self._reader.version)
            self._entries[text] = GresEntry(pairs, self._files, place), flaws
        entry, flaws = self._entries[text]
        if flaws and not self._reader.report(place, flaws):
            self._reader.parsed_fully = False
        return entry
