"""Expand Slurm's host lists, such as gpu[01-04,09]. The written order is kept, since File= depends on it."""

import functools
import itertools
import operator
import re
from typing import List, Tuple, Union

MAX_NAMES = 1_000_000
# A range repeats the rest of its name, so the number of names alone does not bound their size.
MAX_RANGED_NAME = 255

_ENTRY = re.compile(r"(?:[^,\s\[\]]|\[[^\[\]]*\])+")
_NUMBERS = re.compile(r"([0-9]+)")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


class HostlistError(ValueError):
    pass


class HostlistTooLong(HostlistError):
    pass


def expand(text: str, limit: int = MAX_NAMES) -> List[str]:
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
        sizes = (sum(len(numbers) for numbers, _ in group) for group in groups)
        if len(names) + functools.reduce(operator.mul, sizes, 1) > limit:
            raise HostlistTooLong(f"{entry[:80]} names more than the limit of {limit:,}")
        digits = (max(max(width, len(str(numbers[-1]))) for numbers, width in group) for group in groups)
        if groups and sum(map(len, pieces[::2])) + sum(digits) > MAX_RANGED_NAME:
            raise HostlistTooLong(f"{entry[:80]} makes names longer than the limit of {MAX_RANGED_NAME} characters")
        choices = [[piece] for piece in pieces]
        choices[1::2] = [[str(n).zfill(width) for numbers, width in group for n in numbers] for group in groups]
        names.extend(map("".join, itertools.product(*choices)))
    return names


def _range(part: str) -> Tuple[range, int]:
    match = _RANGE.fullmatch(part.strip())
    if not match:
        raise HostlistError(f"{part[:80]!r} is not a number or a range")
    low, high = int(match[1]), int(match[2] or match[1])
    if low > high:
        raise HostlistError(f"the range {part} runs backwards")
    return range(low, high + 1), len(match[1])


def natural_key(name: str) -> Tuple[List[Union[str, int]], str]:
    """Make a sort key that puts gpu9 before gpu10."""
    pieces: List[Union[str, int]] = list(_NUMBERS.split(name))
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name
