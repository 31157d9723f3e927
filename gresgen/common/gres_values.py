"""Slurm's readings of Count=, Links= and a node line's Gres=, and how it shares gres.conf's lines among Types."""

import functools
import re
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

from gresgen.common.slurm_releases import Since

_COUNT = re.compile(r"\+?([0-9]{1,19})(?:([kmgtp])(ib|b)?)?", re.IGNORECASE)
_LINK = re.compile(r"[-+]?[0-9]{1,4}")


class GresRequest(NamedTuple):
    """One entry of a node's Gres=."""

    name: str
    type: Optional[str]
    amount: int


class Taken(NamedTuple):
    """An amount that Gres= takes under a Type, from the line at `position`. That is None for what no line supplies."""

    position: Optional[int]
    type: Optional[str]
    amount: int


def count_of(text: str) -> Optional[int]:
    match = _COUNT.fullmatch(text)
    if not match:
        return None
    base = 1000 if (match[3] or "").lower() == "b" else 1024
    count: int = int(match[1]) * base ** (" kmgtp".index((match[2] or " ").lower()))
    return count if count < 1 << 63 else None


@functools.lru_cache(maxsize=1 << 12)
def links_of(text: str, version: str) -> Optional[Tuple[int, ...]]:
    """Read Links=. Return None if slurmd would drop them. It skips an empty item, which the controller counts as 0."""
    words = [word for word in text.split(",") if word]
    if not words or not all(_LINK.fullmatch(word) and -2 <= int(word) <= 1023 for word in words):
        return None
    links = tuple(int(word or 0) for word in text.split(","))
    return links if links.count(-1) == 1 or version < "21.08" else None


@functools.lru_cache(maxsize=1 << 10)
def name_hash(name: str) -> int:
    """Compute the sum by which Slurm tells names and types apart. Some different names have the same."""
    data = name.encode()
    return sum(sum(data[lane::4]) << 8 * lane for lane in range(4)) % (1 << 32)


def gres_requests(text: str) -> Tuple[GresRequest, ...]:
    """Read Gres=. A last field that starts with a digit is the count, and Slurm takes an unreadable one for 0."""
    requests = []
    for entry in filter(None, re.sub(r"\([^()]*\)", "", text).split(",")):
        name, *fields = entry.split(":")
        count = (count_of(fields.pop()) or 0) if fields and fields[-1][:1].isdigit() else 1
        requests.append(GresRequest(name, next((field for field in fields if field != "no_consume"), None), count))
    return tuple(requests)


def take_lines(lines: Sequence[Tuple[Optional[str], int]], requests: Sequence[GresRequest]) -> List[Taken]:
    """Give each Type of Gres= its lines, in turn. `lines` has the Type and the count of each."""
    amounts: Dict[Optional[int], Tuple[Optional[str], int]] = {}
    for _, type_name, amount in requests:
        key = name_hash(type_name) if type_name else None
        first_name, so_far = amounts.get(key, (type_name, 0))
        amounts[key] = first_name, so_far + amount
    taken = []
    unused = dict(enumerate(lines))
    for type_name, missing in amounts.values():
        for position, (line_type, count) in list(unused.items()):
            if missing and (not type_name or (line_type or "").lower() == type_name.lower()):
                del unused[position]
                taken.append(Taken(position, line_type if type_name else None, min(count, missing)))
                missing -= min(count, missing)
        if missing:
            taken.append(Taken(None, type_name, missing))
    return taken


def is_shared(name: str, version: str) -> bool:
    """Whether this GRES is a share of a GPU."""
    return name == "mps" or (name == "shard" and version >= Since.SHARDS)
