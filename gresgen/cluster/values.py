"""Slurm's readings of counts, links and names."""

import functools
import re

from gresgen.common.gres_flags import flags_of as flags_of
from gresgen.common.node_cores import format_mask as format_mask
from gresgen.common.slurm_releases import Since
from gresgen.common.slurm_syntax import core_mask as core_mask
from gresgen.common.slurm_syntax import span as span

_COUNT = re.compile(r"\+?([0-9]{1,19})(?:([kmgtp])(ib|b)?)?", re.IGNORECASE)
_LINK = re.compile(r"[-+]?[0-9]{1,4}")


def count_of(text: str) -> int | None:
    match = _COUNT.fullmatch(text)
    if not match:
        return None
    base = 1000 if (match[3] or "").lower() == "b" else 1024
    count: int = int(match[1]) * base ** (" kmgtp".index((match[2] or " ").lower()))
    return count if count < 1 << 63 else None


@functools.lru_cache(maxsize=1 << 12)
def links_of(text: str, version: str) -> tuple[int, ...] | None:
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


def is_shared(name: str, version: str) -> bool:
    return name == "mps" or (name == "shard" and version >= Since.SHARDS)
