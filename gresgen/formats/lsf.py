"""lsf.conf's keys, and the sections of lsf.shared, lsf.cluster and lsb.resources."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gresgen.formats.problems import clip
from gresgen.formats.sources import Source, SourceLocation, split_lines

DEFAULT_HOST_MAX_GPU, LARGEST_HOST_MAX_GPU = 8, 32
# The names of the resources that gresgen defines start with this.
OUR_PREFIX = "gg_"
KEY_PATTERN = r"[ \t]*(?:export[ \t]+)?(?P<key>\w+)[ \t]*=[ \t]*(?P<value>\"[^\"\n]*\"|'[^'\n]*'|[^\s#]*)"
_KEY = re.compile(KEY_PATTERN)
_FIELD = re.compile(r"\([^()]*\)|\S+")
_INSTANCE = re.compile(r"(?:([^\s@()\[\]]{1,256})@)?\[([^\[\]]*)\]")


class LsfRow(NamedTuple):
    """A line with those that a backslash joins to it: as `written`, and as the `text` that LSF reads."""

    number: int
    written: str
    text: str

    @property
    def fields(self) -> list[str]:
        return [" ".join(field.split()) for field in _FIELD.findall(self.text)]

    @property
    def words(self) -> list[str]:
        return self.text.lower().split()


def read_rows(text: str) -> Iterator[LsfRow]:
    """Split a file into rows, with its comments and empty lines, so that their `written` add up to it again."""
    lines, start, pieces = split_lines(text), 0, []
    for number, line in enumerate(lines, 1):
        content = line.lstrip("\ufeff").partition("#")[0].strip()
        pieces.append(content.removesuffix("\\"))
        if not content.endswith("\\") or number == len(lines):
            yield LsfRow(start + 1, "".join(lines[start:number]), " ".join(pieces).strip())
            start, pieces = number, []


class LsfSection(NamedTuple):
    place: SourceLocation
    name: str
    # The fields of each row, starting with the header.
    rows: list[tuple[SourceLocation, list[str]]]

    @property
    def columns(self) -> list[str]:
        return [column.upper() for column in self.rows[0][1]] if self.rows else []


class LsfConfig:
    """One cluster's files."""

    def __init__(self, sources: list[Source]) -> None:
        self.keys: dict[str, tuple[SourceLocation, str]] = {}
        self.sections: list[LsfSection] = []
        self.unpaired: list[tuple[SourceLocation, str]] = []
        for source in sources:
            self._read(source)

    def table(self, name: str) -> Iterator[tuple[SourceLocation, dict[str, str]]]:
        """The rows of such sections that fit their header, by its columns."""
        for section in self.sections:
            if section.name == name and "RESOURCENAME" in (columns := section.columns):
                for place, fields in section.rows[1:]:
                    if len(fields) == len(columns):
                        yield place, dict(zip(columns, fields, strict=True))

    def _read(self, source: Source) -> None:
        current = None
        for row in read_rows(source.text):
            place = SourceLocation(source, row.number)
            word, name = [*row.words, "", ""][:2]
            if word == "begin":
                if current:
                    self.unpaired.append((current.place, f"Begin {clip(current.name)} has no End"))
                self.sections.append(current := LsfSection(place, name, []))
            elif word == "end":
                if not current or current.name != name:
                    self.unpaired.append((place, f"End {clip(name)} has no Begin"))
                current = None
            elif current and word:
                current.rows.append((place, row.fields))
            elif key := _KEY.match(row.text):
                self.keys[key["key"]] = place, row.text[key.start("value") :].strip("\"'")
        if current:
            self.unpaired.append((current.place, f"Begin {clip(current.name)} has no End"))


def instances(location: str) -> list[tuple[str, list[str]]]:
    """Read a LOCATION such as (4@[g01 g02]) as each instance's value and hosts."""
    return [(value, hosts.split()) for value, hosts in _INSTANCE.findall(location)]


def host_names(text: str) -> list[str]:
    """The hosts in the Host section of lsf.cluster. A ! in front marks one whose batch daemon is not started."""
    sections = LsfConfig([Source("lsf.cluster", text.removeprefix("\ufeff"))]).sections
    return [fields[0].removeprefix("!") for each in sections if each.name == "host" for _, fields in each.rows[1:]]
