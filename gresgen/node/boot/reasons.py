"""The reasons with which the boot check drains a node.

A reason is all that the check remembers of a drain, so it holds across a boot, also on a node without a disk. It ends
in a checksum, by which the check tells its own words from a reason that someone has edited.
"""

import re
import zlib
from typing import List

MAX_CAUSE_LENGTH = 300
_BY_ITSELF, _BY_HAND = "(resumes by itself)", "(had jobs, so it will not resume by itself)"
_READY = "ready. Once the node is idle, restart slurmd and resume it"
# "reboot complete" is not among these. Slurm adds it only where an admin asked for nextstate=DOWN.
_ADDED_BY_SLURM = "Not responding|Node unexpectedly rebooted|reboot (?:requested|issued|timed out)"
_FORM = re.compile(rf"((gresgen: .*) #[0-9a-f]{{4}})(?: : (?:{_ADDED_BY_SLURM}))*")


def for_problems(problems: List[str], had_jobs: bool) -> str:
    """Without problems, the reason says that the node is ready."""
    if not problems:
        return _with_checksum(f"gresgen: {_READY}")
    cause = re.sub(r"[^ -~]", "?", "; ".join(problems))
    if len(cause) > MAX_CAUSE_LENGTH:
        cause = f"{cause[:MAX_CAUSE_LENGTH]}..."
    return _with_checksum(f"gresgen: {cause} {_BY_HAND if had_jobs else _BY_ITSELF}")


def own_part(reason: str) -> str:
    """The reason as the check wrote it, less what Slurm has added. Empty for anyone else's."""
    found = _FORM.fullmatch(reason)
    return found[1] if found and found[1] == _with_checksum(found[2]) else ""


def resumes_by_itself(reason: str) -> bool:
    return own_part(reason).rpartition(" #")[0].endswith(_BY_ITSELF)


def _with_checksum(text: str) -> str:
    return f"{text} #{zlib.crc32(text.encode()) & 0xFFFF:04x}"
