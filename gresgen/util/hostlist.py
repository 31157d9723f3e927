"""Slurm's host lists, such as gpu[01-04,09]: folding, beside the expansion that nodes need too."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from gresgen.common.hostlist_syntax import MAX_NAMES as MAX_NAMES
from gresgen.common.hostlist_syntax import HostlistError as HostlistError
from gresgen.common.hostlist_syntax import HostlistTooLong as HostlistTooLong
from gresgen.common.hostlist_syntax import expand as expand
from gresgen.common.hostlist_syntax import natural_key as natural_key
from gresgen.common.number_list import runs

# Slurm refuses a longer single range.
MAX_RANGE = 65_536

_DIGITS = "0123456789"


def fold(names: Iterable[str]) -> str:
    """Write a set of names as one list, the same for any order of input. Only a name's last number is folded."""
    tails: defaultdict[str, set[str]] = defaultdict(set)
    entries = set()
    for name in names:
        stem = name.rstrip(_DIGITS)
        # Slurm keeps the number in an unsigned long.
        if 0 < len(name) - len(stem) <= 9:
            tails[stem].add(name[len(stem) :])
        else:
            entries.add(name)
    for stem, numbers in tails.items():
        entries.add(stem + numbers.pop() if len(numbers) == 1 else f"{stem}[{_fold_numbers(numbers)}]")
    return ",".join(sorted(entries, key=natural_key) if len(entries) > 1 else entries)


def _fold_numbers(numbers: set[str]) -> str:
    by_width: defaultdict[int, list[int]] = defaultdict(list)
    for width, same_width in itertools.groupby(sorted(numbers, key=len), len):
        texts = list(same_width)
        is_padded = min(texts).startswith("0")
        by_width[width if is_padded else 1] += map(int, texts)
    parts = []
    for width, values in sorted(by_width.items()):
        for first, last in runs(sorted(values)):
            for low in range(first, last + 1, MAX_RANGE):
                high = min(low + MAX_RANGE - 1, last)
                parts.append(f"{low:0{width}}" if low == high else f"{low:0{width}}-{high:0{width}}")
    return ",".join(parts)
