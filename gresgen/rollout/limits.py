"""How many nodes a rollout may have drained, and how long it waits for jobs."""

import re

from gresgen.errors import GresgenError, printable

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def max_drained(option: object, node_count: int) -> int:
    """A count, or a share of the nodes. A share is rounded down, but not to nothing."""
    found = re.fullmatch(r"([0-9]{1,9})|([0-9]{1,3}(?:\.[0-9]{1,9})?) ?%", str(option))
    if not found or not float(found[1] or found[2]) or float(found[2] or 0) > 100:
        raise GresgenError(
            printable(f"gresgen_max_drained: give a count or a share, such as 4 or 10%, and not {str(option)[:64]!r}")
        )
    return int(found[1]) if found[1] else max(1, int(node_count * float(found[2]) / 100))


def wait_seconds(option: object) -> float:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([smhd]?)", str(option))
    if not found:
        raise GresgenError(
            printable(f"gresgen_wait: give seconds, or a time such as 30m, 12h or 2d, and not {str(option)[:64]!r}")
        )
    return float(found[1]) * _SECONDS[found[2]]
