"""Lists of numbers such as 0-15,64-79, and CPU masks, as the kernel writes them."""

from typing import Iterable, List

# The kernel's largest NR_CPUS is 8192; Slurm's masks hold four times that.
MAX_LIST_NUMBER = 32767


def parse_list(text: str) -> List[int]:
    """Expand a list: '0-2,8' gives [0, 1, 2, 8]."""
    numbers: List[int] = []
    for part in filter(None, text.split(",")):
        first, dash, last = part.partition("-")
        low, high = int(first), int(last if dash else first)
        if low > high:
            raise ValueError(f"the range {part} runs backwards")
        if high > MAX_LIST_NUMBER or len(numbers) > MAX_LIST_NUMBER:
            raise ValueError(f"{part} is past the limit of {MAX_LIST_NUMBER}")
        numbers.extend(range(low, high + 1))
    return numbers


def runs(numbers: Iterable[int]) -> List[List[int]]:
    """Give [first, last] of each stretch of consecutive numbers, in the order given."""
    found: List[List[int]] = []
    for number in numbers:
        if found and found[-1][1] == number - 1:
            found[-1][1] = number
        else:
            found.append([number, number])
    return found


def format_list(numbers: Iterable[int]) -> str:
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs(sorted(numbers)))


def parse_mask(words: str) -> List[int]:
    """The set bits of a mask in 32-bit hexadecimal words, as sysfs and hwloc write it."""
    mask = 0
    for word in words.split(","):
        mask = mask << 32 | int(word or "0", 16)
    return [bit for bit, digit in enumerate(reversed(f"{mask:b}")) if digit == "1"]
