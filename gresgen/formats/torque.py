"""Torque's server_priv/nodes, as pbs_server reads it."""

import re
from typing import NamedTuple

from gresgen.formats.lists import Expander
from gresgen.formats.sources import Source, SourceLocation
from gresgen.util.hostlist import HostlistError

_NAME = re.compile(r"[A-Za-z][\w.-]*(?:\[[0-9]+-[0-9]+\][\w.-]*)?", re.ASCII)
_WORD = re.compile(r"\S+", re.ASCII)


class TorqueNodeLine(NamedTuple):
    """`names` is empty if the server cannot read `listed`."""

    place: SourceLocation
    listed: str
    names: list[str]
    words: list[str]

    @property
    def gpus(self) -> str | None:
        return next((word[5:] for word in reversed(self.words) if word.lower().startswith("gpus=")), None)


def read_nodes(source: Source) -> list[TorqueNodeLine]:
    hosts = Expander("nodes")
    lines = []
    for number, text in source.numbered_lines():
        if not text.startswith("#") and (words := _WORD.findall(text)):
            place = SourceLocation(source, number)
            listed = words[0].removesuffix(":ts")
            try:
                names = hosts.expand(listed, place) if _NAME.fullmatch(listed) else []
            except HostlistError:
                names = []
            lines.append(TorqueNodeLine(place, listed, names, words[1:]))
    return lines
