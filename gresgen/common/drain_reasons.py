"""The reasons with which the boot check and a rollout drain a node. Each leaves the other's alone.

A reason is all that they remember of a drain, so it holds across a boot, also on a node without a disk. It ends in a
checksum, by which they tell their own words from a reason that someone has edited.
"""

import re
import zlib
from typing import List

MAX_CAUSE_LENGTH = 300
_BY_ITSELF, _BY_HAND = "(resumes by itself)", "(had jobs, so it will not resume by itself)"
_READY = "ready. Once the node is idle, restart slurmd and resume it"
# "reboot complete" is not among these. Slurm adds it only where an admin asked for nextstate=DOWN.
_ADDED_BY_SLURM = "Not responding|Node unexpectedly rebooted|reboot (?:requested|issued|timed out)"
_ROLLOUT, _FAILED = "gresgen rollout: ", "gresgen rollout: failed: "
_FORM = re.compile(rf"((gresgen.*) #[0-9a-f]{{4}})(?: : (?:{_ADDED_BY_SLURM}))*")


def for_problems(problems: List[str], had_jobs: bool) -> str:
    """Without problems, the reason says that the node is ready."""
    if not problems:
        return _with_checksum(f"gresgen: {_READY}")
    return _with_checksum(f"gresgen: {_shortened('; '.join(problems))} {_BY_HAND if had_jobs else _BY_ITSELF}")


def for_rollout(failure: str = "") -> str:
    if failure:
        return _with_checksum(_FAILED + _shortened(failure))
    return _with_checksum(f"{_ROLLOUT}gresgen.gpu.rollout changes it once it is idle, and resumes it")


def is_of_rollout(reason: str) -> bool:
    return _checked(reason).startswith(_ROLLOUT)


def is_failure_of_rollout(reason: str) -> bool:
    return _checked(reason).startswith(_FAILED)


def own_part(reason: str) -> str:
    """The reason as the check wrote it, less what Slurm has added. Empty for anyone else's."""
    return _checked(reason) if reason.startswith("gresgen: ") else ""


def resumes_by_itself(reason: str) -> bool:
    return own_part(reason).rpartition(" #")[0].endswith(_BY_ITSELF)


def _checked(reason: str) -> str:
    found = _FORM.fullmatch(reason)
    return found[1] if found and found[1] == _with_checksum(found[2]) else ""


def _shortened(cause: str) -> str:
    cause = re.sub(r"[^ -~]", "?", cause)
    return f"{cause[:MAX_CAUSE_LENGTH]}..." if len(cause) > MAX_CAUSE_LENGTH else cause


def _with_checksum(text: str) -> str:
    return f"{text} #{zlib.crc32(text.encode()) & 0xFFFF:04x}"
