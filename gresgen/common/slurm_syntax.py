"""The line syntax that gres.conf, slurm.conf and cgroup.conf share, and that of Cores=."""

import functools
import re
from typing import Dict, Iterable, Iterator, List, Tuple

from gresgen.common.number_list import MAX_LIST_NUMBER

DEFAULT_TMP_FS = "/tmp"
# C's white space, which a no-break space is not.
SPACE = " \t\r\v\f"
PAIR = re.compile(r'\s*([\w.]+)\s*[-*+/]?=\s*(?:"([^"]*)"|(\S+))(?:\s|$)', re.ASCII)
INCLUDE = re.compile(r"include\s+(\S+)(.*)", re.ASCII | re.IGNORECASE)
_BEFORE_COMMENT = re.compile(r"\\.|(#)")
_ESCAPE = re.compile(r"\\(.)")


def logical_lines(numbered_lines: Iterable[Tuple[int, str]]) -> Iterator[Tuple[int, str]]:
    """Drop comments and join continued lines. Each line comes with the number at which it starts."""
    start = 0
    pieces: List[str] = []
    for number, line in numbered_lines:
        if "\\" not in line and not pieces:
            line = line.partition("#")[0].rstrip(SPACE)
            if line:
                yield number, line
            continue
        end = next((mark.start() for mark in _BEFORE_COMMENT.finditer(line) if mark[1]), None)
        line = line[:end].rstrip(SPACE)
        start = start if pieces else number
        continued = (len(line) - len(line.rstrip("\\"))) % 2 == 1
        pieces.append(line[:-1] if continued else line)
        if not continued:
            yield from _joined(start, pieces)
            pieces = []
    yield from _joined(start, pieces)


def _joined(start: int, pieces: List[str]) -> Iterator[Tuple[int, str]]:
    line = _ESCAPE.sub(r"\1", "".join(pieces)).rstrip(SPACE)
    if line:
        yield start, line


def pairs_of(text: str) -> Dict[str, str]:
    """Read Key=Value pairs by lower-case key, without checking the keys."""
    values = {}
    pair = PAIR.match(text)
    while pair:
        values[pair[1].lower()] = pair[3] or pair[2]
        pair = PAIR.match(text, pair.end())
    return values


@functools.lru_cache(maxsize=1 << 12)
def core_mask(text: str) -> int:
    """Read Cores= as a bit mask. Slurm skips all but digits, dashes and commas, so 'null' means core 0."""
    if not text:
        return 0
    mask = 0
    for part in set(re.sub(r"[^0-9,-]", "", text).split(",")):
        low, high = (min(int(end.lstrip("0")[:9] or 0), MAX_LIST_NUMBER) for end in (part.split("-") * 2)[-2:])
        mask |= span(low, high - low + 1)
    return mask


def span(first: int, count: int) -> int:
    return ((1 << max(count, 0)) - 1) << first
