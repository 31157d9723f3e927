"""What a fault of the binding is, and which faults each part of gresgen fails on."""

from enum import Enum
from typing import Iterable, List, NamedTuple, Optional

from gresgen.common.binding import FollowedJob


class Scope(Enum):
    """Who notices a fault."""

    # A job with one GPU gets far cores, another model, a card that is not its own, or none.
    JOBS = "jobs"
    # The same, but only in a job with several GPUs.
    LARGE_JOBS = "large jobs"
    # Jobs suffer under one order of CUDA's or one kind of confinement, and nothing tells which holds.
    PERHAPS_JOBS = "perhaps jobs"
    # Slurm's number for a card is not the one that the job's runtime has for it.
    NUMBERS = "numbers"
    # No job notices: a line is untrue of its card, a card has no line, or the lines rest on CUDA's default order.
    LINES = "lines"


class Part(Enum):
    """The parts that judge a binding. The plan, and so install, adopt and remove, fail on what lint does."""

    LINT = "lint"
    VERIFY = "verify"
    AUDIT = "audit"
    BOOT_CHECK = "boot check"


# docs/reference/binding.md shows this table. Verify sees the order that holds, and does not see a harmless line.
FAILS_ON = {
    Part.LINT: (Scope.JOBS, Scope.LARGE_JOBS, Scope.PERHAPS_JOBS, Scope.NUMBERS, Scope.LINES),
    Part.VERIFY: (Scope.JOBS, Scope.LARGE_JOBS, Scope.NUMBERS),
    Part.AUDIT: (Scope.JOBS, Scope.LARGE_JOBS),
    Part.BOOT_CHECK: (Scope.JOBS, Scope.LARGE_JOBS),
}


class BindingFault(NamedTuple):
    """A mismatch between the files and the hardware, or the harm that mismatches do to a job."""

    scope: Scope
    # A mismatch is a whole clause. Harm to a job with one GPU says what its card is, as in "is near other cores".
    text: str
    # Of a mismatch: the id of its lint rule, and the position of the GPU whose line is at fault, if there is one.
    rule: Optional[str] = None
    position: Optional[int] = None
    # Of harm to a job with one GPU: that job.
    job: Optional[FollowedJob] = None


def failing(faults: Iterable[BindingFault], part: Part) -> List[BindingFault]:
    return [fault for fault in faults if fault.scope in FAILS_ON[part]]
