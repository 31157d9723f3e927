"""Slurm's host lists, such as gpu[01-04,09]. Expansion keeps the written order, which File= depends on."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable

from gresgen.common.number_list import runs

MAX_NAMES = 1_000_000
# Slurm refuses a longer single range.
MAX_RANGE = 65_536

_ENTRY = re.compile(r"(?:[^,\s\[\]]|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_NUMBERS = re.compile(r"([0-9]+)")
_DIGITS = "0123456789"


class HostlistError(ValueError):
    pass


class HostlistTooLong(HostlistError):
    pass


def expand(text: str, limit: int = MAX_NAMES) -> list[str]:
    if "[" not in text and "]" not in text:
        names = text.replace(",", " ").split()
        if len(names) > limit:
            raise HostlistTooLong(f"the list names more than the limit of {limit:,}")
        return names
    if set(_BRACKETS.sub("", text)) & {"[", "]"}:
        raise HostlistError("its brackets do not pair up")
    names = []
    for entry in _ENTRY.findall(text):
        pieces = _BRACKETS.split(entry)
        groups = [[_range(part) for part in group.split(",")] for group in pieces[1::2]]
        if len(names) + math.prod(sum(len(numbers) for numbers, _ in group) for group in groups) > limit:
            raise HostlistTooLong(f"{entry[:80]} names more than the limit of {limit:,}")
        choices = [[piece] for piece in pieces]
        choices[1::2] = [[str(n).zfill(width) for numbers, width in group for n in numbers] for group in groups]
        names.extend(map("".join, itertools.product(*choices)))
    return names


def _range(part: str) -> tuple[range, int]:
    match = _RANGE.fullmatch(part.strip())
    if not match:
        raise HostlistError(f"{part[:80]!r} is not a number or a range")
    low, high = int(match[1]), int(match[2] or match[1])
    if low > high:
        raise HostlistError(f"the range {part} runs backwards")
    return range(low, high + 1), len(match[1])


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Make a sort key that puts gpu9 before gpu10."""
    pieces: list[str | int] = list(_NUMBERS.split(name))
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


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
    padded = {len(number) for number in numbers if len(number) > 1 and number[0] == "0"}
    for number in numbers:
        by_width[len(number) if len(number) in padded else 1].append(int(number))
    parts = []
    for width, values in sorted(by_width.items()):
        for first, last in runs(sorted(values)):
            for low in range(first, last + 1, MAX_RANGE):
                high = min(low + MAX_RANGE - 1, last)
                parts.append(f"{low:0{width}}" if low == high else f"{low:0{width}}-{high:0{width}}")
    return ",".join(parts)
