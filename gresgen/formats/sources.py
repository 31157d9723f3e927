"""The text of a linted file, and the comments in it that silence rules."""

import codecs
import os
import re
from typing import NamedTuple

from gresgen.errors import GresgenError, printable
from gresgen.util.files import MIB, read_bytes

MAX_BYTES = 64 * MIB
MAX_LINES = 1_000_000
WHOLE_FILE = 0

_SILENCER = re.compile(r"#[ \t]*gresgen:[ \t]*ignore(-file)?[ \t]*=[ \t]*([\w-]+(?:[ \t]*,[ \t]*[\w-]+)*)", re.I)


def split_lines(text: str) -> list[str]:
    """Split a text after each line feed, and keep the line ends."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


class Source:
    def __init__(self, path: str, text: str, has_bom: bool = False) -> None:
        self.path, self.text, self.has_bom = path, text, has_bom
        # (line of the comment, rule id), and (line that it speaks for, rule id).
        self.silencers: list[tuple[int, str]] = []
        self._silenced: set[tuple[int, str]] = set()
        if _SILENCER.search(text):
            self._read_silencers()

    @classmethod
    def read(cls, path: str) -> "Source":
        # A pipe would block.
        if os.path.exists(path) and not os.path.isfile(path):
            raise GresgenError(printable(f"{path}: not a regular file"))
        content = read_bytes(path, MAX_BYTES)
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise GresgenError(printable(f"{path}:1: not UTF-8 text; save the file as UTF-8"))
        if content.count(b"\n") > MAX_LINES:
            raise GresgenError(printable(f"{path}: longer than the limit of {MAX_LINES:,} lines"))
        # The schedulers read bytes, so a comment in Latin-1 does no harm.
        return cls(path, content.decode("utf-8-sig", "replace"), content.startswith(codecs.BOM_UTF8))

    def numbered_lines(self) -> "enumerate[str]":
        """Number the lines from 1. Only LF ends a line, for all the programs that read these files."""
        return enumerate(self.text.split("\n"), 1)

    def silences(self, rule_id: str, line: int) -> bool:
        return (line, rule_id) in self._silenced or (WHOLE_FILE, rule_id) in self._silenced

    def _read_silencers(self) -> None:
        waiting: list[str] = []
        start = 1
        for number, line in self.numbered_lines():
            if match := _SILENCER.search(line):
                ids = match[2].lower().replace(",", " ").split()
                self.silencers += [(number, rule_id) for rule_id in ids]
                if match[1]:
                    self._silenced.update((WHOLE_FILE, rule_id) for rule_id in ids)
                else:
                    waiting += ids
            content = line.partition("#")[0].strip()
            if content:
                self._silenced.update((start, rule_id) for rule_id in waiting)
                waiting.clear()
            if not content.endswith("\\"):
                start = number + 1


class SourceLocation(NamedTuple):
    source: Source
    line: int

    def __str__(self) -> str:
        return printable(f"{self.source.path}:{self.line}")
