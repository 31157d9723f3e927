"""Carry out the work on one host, an install or a removal, once in a run.

Slurm's controller is changed ahead of the other hosts. Its own task comes later, and then only tells how that went.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from gresgen.deploy.run_state import HostWork, RunState
from gresgen.errors import GresgenError

Result = dict[str, Any]


def carry_out_once(state: RunState, host: str, work: HostWork, carry_out: Callable[[], Result]) -> Result:
    """Return the result of the work, or raise its error. Either is stored, and a later call gives the same."""
    if work.error:
        raise GresgenError(work.error)
    if work.result is None:
        try:
            work.result = carry_out()
        except Exception as error:
            work.error = str(error)
            raise
        finally:
            state.put(host, work)
    return work.result


def ahead_of_own_task(carry_out: Callable[[], Result]) -> Result:
    """Do a host's work from a task that runs once for all hosts. That task's failure would fail every host."""
    with contextlib.suppress(GresgenError):
        carry_out()
    return {"changed": False}
