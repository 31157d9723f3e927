"""Numbers and lists of weights, as Slurm reads them in slurm.conf and cgroup.conf."""

import functools
import re

# The kinds of value in slurm_keys.py that are plain numbers, with their width in bits.
BITS = {"short": 16, "number": 32, "disk-size": 32, "long": 64, "mebibytes": 64}
SIZES = ("disk-size", "mebibytes")
# Older releases log a value that they cannot read, and go on without it.
BAD_VALUE_IS_FATAL = "22.05"
# As C reads it: hexadecimal, octal or decimal.
_NUMBER = re.compile(r"\+?(?:0x([0-9a-f]{1,16})|(0[0-7]{0,22})|([1-9][0-9]{0,19}))(k?)")
_TRES = "cpu|mem|node|energy|billing|vmem|pages|(?:gres|license|bb|fs|ic)[^=,]*"
_WEIGHT = rf"(?: *(?:{_TRES}) *= *(?:[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?(?:[kmgtp ][^,]*)?)?)?"
# In any letter case, such as CPU=1,Mem=0.25G.
WEIGHTS = rf"{_WEIGHT}(?:,{_WEIGHT})*"


@functools.lru_cache(maxsize=1 << 10)
def read_number(kind: str, value: str) -> int | None:
    """Read a value of one of the kinds in BITS. None if Slurm refuses it."""
    bits = BITS[kind]
    if value.lower() in ("unlimited", "infinite"):
        return (1 << bits) - 1
    match = _NUMBER.fullmatch(value.lower() or "0")
    if not match or (match[4] and bits == 16):
        return None
    number = int(match[1], 16) if match[1] else int(match[2], 8) if match[2] else int(match[3])
    number *= 1024 if match[4] else 1
    return None if number >> bits else number


def why_not_a_number(kind: str) -> str:
    if kind in SIZES:
        return "must be a number of MiB, without a unit"
    return f"is not a number up to {(1 << BITS[kind]) - 1}"
