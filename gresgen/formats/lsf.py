"""lsf.conf's keys, and the sections of lsf.shared, lsf.cluster and lsb.resources."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gresgen.formats.sources import Source, SourceLocation

_FIELD = re.compile(r"\([^()]*\)|\S+")
_KEY = re.compile(r"(?:export\s+)?(\w+)\s*=\s*(.*)")
_INSTANCE = re.compile(r"(?:([^\s@()\[\]]{1,256})@)?\[([^\[\]]*)\]")


class Row(NamedTuple):
    place: SourceLocation
    fields: list[str]


class Section(NamedTuple):
    """`rows` starts with the header."""

    place: SourceLocation
    name: str
    rows: list[Row]


class Instance(NamedTuple):
    value: str
    hosts: list[str]


class Config:
    """One cluster's files."""

    def __init__(self, sources: list[Source]) -> None:
        self.keys: dict[str, tuple[SourceLocation, str]] = {}
        self.sections: list[Section] = []
        self.unpaired: list[tuple[SourceLocation, str]] = []
        for source in sources:
            self._read(source)

    def table(self, name: str) -> Iterator[tuple[SourceLocation, dict[str, str]]]:
        """The rows of such sections that fit their header, by its columns."""
        for section in self.sections:
            if section.name == name and section.rows:
                header = [column.upper() for column in section.rows[0].fields]
                for place, fields in section.rows[1:]:
                    if len(fields) == len(header) and "RESOURCENAME" in header:
                        yield place, dict(zip(header, fields, strict=True))

    def _read(self, source: Source) -> None:
        current = None
        for place, text in _logical_lines(source):
            word, name = [*text.lower().split(None, 2), ""][:2]
            if word == "begin":
                if current:
                    self.unpaired.append((current.place, f"Begin {current.name[:80]} has no End"))
                self.sections.append(current := Section(place, name, []))
            elif word == "end":
                if not current or current.name != name:
                    self.unpaired.append((place, f"End {name[:80]} has no Begin"))
                current = None
            elif current:
                current.rows.append(Row(place, _FIELD.findall(text)))
            elif key := _KEY.fullmatch(text):
                self.keys[key[1]] = place, key[2].strip("\"'")
        if current:
            self.unpaired.append((current.place, f"Begin {current.name[:80]} has no End"))


def instances(location: str) -> list[Instance]:
    return [Instance(value, hosts.split()) for value, hosts in _INSTANCE.findall(location)]


def _logical_lines(source: Source) -> Iterator[tuple[SourceLocation, str]]:
    start, pieces = 1, []
    for number, line in [*source.numbered_lines(), (0, "")]:
        line = line.partition("#")[0].strip()
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if text := " ".join(pieces).strip():
                yield SourceLocation(source, start), text
            start, pieces = number + 1, []
