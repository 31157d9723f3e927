"""Read the statements of gres.conf, slurm.conf and cgroup.conf, and record what is wrong with their syntax."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gresgen.common.slurm_releases import NEWEST
from gresgen.common.slurm_syntax import INCLUDE, PAIR, SPACE, logical_lines
from gresgen.common.slurm_syntax import pairs_of as pairs_of
from gresgen.errors import GresgenError
from gresgen.formats.openers import Opener
from gresgen.formats.problems import Problems, clip
from gresgen.formats.sources import MAX_BYTES, MAX_LINES, Source, SourceLocation
from gresgen.util.files import MIB

MAX_INCLUDES = 2_000
MAX_INCLUDE_DEPTH = 32
MAX_PAIRS = 256

# A problem's id and message, without a place, so that equal lines can share it.
Flaw = tuple[str, str]
_ASCII_FIRST_KEYS = ("nodename", "grestypes", "blockname", "blocksizes")
_LEADING_KEY = re.compile(r"[A-Za-z]{1,80}(?=[\s=:])")
_HARMLESS_FLAWS = {"key-repeated", "odd-character"}


class Statement(NamedTuple):
    """A line's first Key=Value, and what follows it."""

    place: SourceLocation
    key: str
    value: str
    rest: str


class StatementReader:
    """Reads a file with all that it includes. `parsed_fully` is false once a part of it could not be read."""

    def __init__(self, problems: Problems, version: str, opener: Opener) -> None:
        self.problems, self.version, self._opener = problems, version, opener
        self.cluster_name = ""
        self.sources: list[Source] = []
        self.parsed_fully = True
        self._bytes = self._lines = 0

    def statements(self, source: Source, within: tuple[Source, ...] = ()) -> Iterator[Statement]:
        self.sources.append(source)
        if source.has_bom:
            self.problems.add("byte-order-mark", SourceLocation(source, 1), "the file starts with a byte order mark")
        for number, line in logical_lines(source.numbered_lines()):
            place = SourceLocation(source, number)
            if pair := PAIR.match(line):
                key, quoted, plain = pair.groups()
                if not line.isascii() and not pair[0].isascii() and key.lower() in _ASCII_FIRST_KEYS:
                    self.problems.add("odd-character", place, f"the line starts with {clip(pair[0].strip())!a}")
                yield Statement(place, key, plain or quoted, line[pair.end() :])
            elif (include := INCLUDE.match(line)) and not include[2]:
                if included := self._included(include[1], place, (*within, source)):
                    yield from self.statements(included, (*within, source))
                else:
                    self.parsed_fully = False
            else:
                self.parsed_fully = False
                self.problems.add("syntax", place, _describe_stray_line(line))

    def report(self, place: SourceLocation, flaws: tuple[Flaw, ...]) -> bool:
        """Record a line's flaws. Return False if one that is not silenced makes a daemon exit."""
        recorded = {id for id, message in flaws if self.problems.add(id, place, message)}
        return recorded <= _HARMLESS_FLAWS

    def _included(self, name: str, place: SourceLocation, within: tuple[Source, ...]) -> Source | None:
        """Open the file that an Include names, or record why that fails."""
        name = name.replace("%c", self.cluster_name or "%c")
        open_files = {self._opener.real_path(source.path) for source in within}
        # 22.05 looks beside the including file, and 24.11 beside the first. Between them, either will do.
        beside = [within[-1]] if self.version < "24.11" else []
        if self.version > "22.05" or os.path.isabs(name):
            beside.append(within[0])
        paths = (self._opener.locate(name, os.path.dirname(source.path), open_files) for source in beside)
        path = next(filter(None, paths), None)
        if path is None:
            problem = "include-elsewhere" if "%c" in name or self._opener.cluster_may_have(name) else "include-missing"
            self.problems.add(problem, place, f"there is no file {clip(name)}")
            return None
        if self._opener.real_path(path) in open_files:
            message = f"{clip(name)} is being read already, and the limit is one reading of a file at a time"
            self.problems.add("include-loop", place, message)
            return None
        if len(within) > MAX_INCLUDE_DEPTH:
            raise GresgenError(f"{place}: Include is nested deeper than the limit of {MAX_INCLUDE_DEPTH}")
        if len(self.sources) > MAX_INCLUDES:
            raise GresgenError(f"{place}: more than the limit of {MAX_INCLUDES:,} included files")
        source = self._opener.read(path)
        self._bytes += len(source.text)
        self._lines += source.text.count("\n")
        if self._bytes > MAX_BYTES or self._lines > MAX_LINES:
            limit = f"{MAX_BYTES // MIB} MiB or {MAX_LINES:,} lines"
            raise GresgenError(f"{place}: the included files add up to more than the limit of {limit}")
        return source


def _describe_stray_line(line: str) -> str:
    """Quote no more than a key, since the rest may be a password, and findings are published."""
    text = line.strip(SPACE)
    if text.lower().startswith("include"):
        return f"{clip(text)!r} must start in column 1 and name one file"
    if not (key := _LEADING_KEY.match(text)):
        return "the line is not Key=Value"
    if text[key.end() :].strip(SPACE) == "=":
        return f"{key[0]} has no value"
    return f"the line with {key[0]} is not Key=Value"


def describe_stray_text(text: str) -> str:
    """For what is left of a line that describes a node, a partition or a device."""
    shown = clip(text.strip(SPACE))
    return f"{shown!r} has no value" if shown.endswith("=") else f"{shown!r} is not Key=Value"


def split_pairs(text: str) -> tuple[list[tuple[str, str]], str]:
    """Read Key=Value pairs as they are written, and return the text that is left after them."""
    pairs, position = [], 0
    while pair := PAIR.match(text, position):
        pairs.append((pair[1], pair[3] or pair[2]))
        position = pair.end()
    return pairs, text[position:].strip(SPACE)


def read_pairs(text: str, keys: Mapping[str, str], version: str) -> tuple[dict[str, str], tuple[Flaw, ...]]:
    """Read Key=Value pairs, by lower-case key. `keys` gives the first release that has each."""
    values: dict[str, str] = {}
    flaws: list[Flaw] = []
    position = 0
    while len(flaws) < MAX_PAIRS and (pair := PAIR.match(text, position)):
        key, position = pair[1].lower(), pair.end()
        if key not in keys:
            # A release that was never tested may have keys that the tables lack.
            id = "may-be-refused" if version > NEWEST else "unknown-key"
            flaws.append((id, _describe_unknown_key(pair[1], keys)))
        elif version < keys[key]:
            flaws.append(("key-too-new", f"{pair[1]} needs Slurm {keys[key]}, and this is {version}"))
        elif key in values:
            flaws.append(("key-repeated", f"{pair[1]} stands twice on the line"))
        values[key] = pair[3] or pair[2]
        if pair[3] and not (pair[3].isprintable() and pair[3].isascii()) and key != "reason":
            flaws.append(("odd-character", f"the value of {clip(pair[1])} is {clip(pair[3])!a}"))
    if text[position:].strip(SPACE):
        flaws.append(("syntax", describe_stray_text(text[position:])))
    return values, tuple(flaws)


def _describe_unknown_key(key: str, keys: Mapping[str, str]) -> str:
    import difflib

    if key.lower() == "nodename":
        return f"{key} must be the first key of its line"
    close = difflib.get_close_matches(clip(key).lower(), keys, 1)
    return f"{clip(key)} is not a key of this line" + (f" (did you mean {close[0]}?)" if close else "")
