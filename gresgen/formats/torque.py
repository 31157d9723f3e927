"""Torque's server_priv/nodes, as pbs_server reads it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gresgen.formats.lists import Expander
from gresgen.formats.sources import Source, SourceLocation
from gresgen.util.hostlist import HostlistError

_NAME = re.compile(r"[A-Za-z][\w.-]*(?:\[[0-9]+-[0-9]+\][\w.-]*)?", re.ASCII)
_WORD = re.compile(r"\S+", re.ASCII)
_LINE = re.compile(r"(\s*)(#\S*|[^\s#]+?)((?::ts)?(?:[\s#].*)?)", re.ASCII | re.DOTALL)
GPUS_VALUE = re.compile(r"(?<=\sgpus=)\S*", re.ASCII | re.IGNORECASE)


class TorqueNodeLine(NamedTuple):
    """A line in three parts that add up to it: the white space in front, the node or range, and the rest."""

    indent: str
    listed: str
    rest: str

    @property
    def words(self) -> list[str]:
        return _WORD.findall(self.rest.removeprefix(":ts"))

    @property
    def gpus(self) -> str | None:
        return next(reversed(GPUS_VALUE.findall(self.rest)), None)

    @property
    def has_boards(self) -> bool:
        return "num_node_boards=" in self.rest.lower()


def read_line(text: str) -> TorqueNodeLine | None:
    """Split a line. Return None if it is empty, or a comment that starts in column 1."""
    match = None if text.startswith("#") else _LINE.fullmatch(text)
    return TorqueNodeLine(*match.groups()) if match else None


def read_nodes(source: Source) -> Iterator[tuple[SourceLocation, TorqueNodeLine, list[str]]]:
    """Yield each line with the names of its nodes. They are empty if the server cannot read them."""
    hosts = Expander("nodes")
    for number, text in source.numbered_lines():
        if line := read_line(text):
            place = SourceLocation(source, number)
            try:
                names = hosts.expand(line.listed, place) if _NAME.fullmatch(line.listed) else []
            except HostlistError:
                names = []
            yield place, line, names


def node_names(text: str) -> list[str]:
    return [
        name for _, _, names in read_nodes(Source("server_priv/nodes", text.removeprefix("\ufeff"))) for name in names
    ]
