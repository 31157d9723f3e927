"""Which of the node's tasks this one is, by the launcher that started it."""

import os
from typing import Dict, Iterator, List, Optional, Tuple

from gresgen.node.bind.ancestors import Ancestor, ancestors

SLURM_RANK, _SLURM_COUNT = "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"
# The variables with a task's rank on its node, and the number of tasks there.
_Pair = Tuple[str, str]
_TORCHRUN, _SLURM = ("LOCAL_RANK", "LOCAL_WORLD_SIZE"), (SLURM_RANK, _SLURM_COUNT)
# A launcher stands before those that may have started it.
RANK_VARIABLES = (
    _TORCHRUN,
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),  # Open MPI and Spectrum MPI
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),  # MVAPICH
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),  # MPICH and Intel MPI
    ("PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"),  # PALS, under PBS
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ("JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE"),  # jsrun, under LSF
    _SLURM,
)
# Each counts the tasks of the whole job, from this number.
_JOB_RANK_VARIABLES = (("PMIX_RANK", 0), ("PMI_RANK", 0), ("PBS_VNODENUM", 0), ("LSF_PM_TASKID", 1))
_MOST_TASKS = 1 << 16
_LEAVE_TO_LAUNCHER = "Leave this variable to the launcher."


class CannotTell(Exception):
    """The right binding is not known, so the command runs unbound. `advice` tells the job's user what to do."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause)
        self.advice = advice


class Task:
    def __init__(self, rank: int = 0, count: Optional[int] = 1, rank_variable: Optional[str] = None) -> None:
        # Both are for this node. Without a launcher there is no variable.
        self.rank, self.count, self.rank_variable = rank, count, rank_variable
        # None for a scheduler's daemon, and for a launcher outside this container.
        self.launcher_pid: Optional[int] = None

    def repeats(self, other: "Task") -> bool:
        return self.rank == other.rank and self.count in (None, other.count)


def find_task(env: Dict[str, str]) -> Task:
    """Find the nearest process above this one that gave it a rank. A rank that it had itself was only inherited."""
    # Slurm gives a batch script the rank 0 too, but it counts the tasks only in a step.
    given = [pair for pair in RANK_VARIABLES if env.get(pair[0]) and (pair is not _SLURM or _SLURM_COUNT in env)]
    return _trace(env, given, os.getpid(), ancestors())


def _trace(env: Dict[str, str], given: List[_Pair], pid: int, above: Iterator[Ancestor]) -> Task:
    """Say which task the process `pid` is. It has the variables `given`, and `above` starts with its parent."""
    parent = next(above, None)
    if env.get("SLURM_TASK_PID") == str(pid):
        # Slurm started it. Any other rank came with srun's environment, or from an MPI plugin such as cray_shasta.
        return _task_of(env, _SLURM) if _SLURM in given and not (parent and parent.runs_batch_script()) else Task()
    if parent is None or not given:
        return _likeliest(env, given)
    had = env if parent.env is None else parent.env
    inherited = [pair for pair in given if all(had.get(name) == env.get(name) for name in pair)]
    if inherited == given:
        return _trace(env, given, parent.pid, above)
    task = _likeliest(env, [pair for pair in given if pair not in inherited])
    task.launcher_pid = parent.pid
    if parent.is_shell and (inherited or SLURM_RANK in had):
        # A script that copies its own rank, as with LOCAL_RANK=$SLURM_LOCALID, is no launcher.
        script = _trace(env, inherited, parent.pid, above)
        return script if task.repeats(script) else task
    return task


def _likeliest(env: Dict[str, str], given: List[_Pair]) -> Task:
    """Choose between ranks that seem to come from one process."""
    if not given:
        return Task()
    is_torchrun = "TORCHELASTIC_RUN_ID" in env
    task = _task_of(env, min(given, key=lambda pair: pair is _TORCHRUN and not is_torchrun))
    slurm = _task_of(env, _SLURM) if _SLURM in given else task
    return slurm if task.repeats(slurm) else task


def _task_of(env: Dict[str, str], variables: _Pair) -> Task:
    rank_variable, count_variable = variables
    rank = number(env, rank_variable) or 0
    count = _slurm_task_count(env) if variables is _SLURM else number(env, count_variable)
    if count is not None and rank >= count:
        cause = f"{rank_variable} is {rank}, but {count_variable} gives this node {count} tasks"
        raise CannotTell(cause, _LEAVE_TO_LAUNCHER)
    return Task(rank, count, rank_variable)


def is_first_task(env: Dict[str, str]) -> bool:
    """Whether this task prints the messages that every task of the node would print."""
    try:
        task = find_task(env)
    except (CannotTell, ValueError):
        return True
    if task.rank_variable:
        return task.rank == 0
    return next((int(env[name]) == first for name, first in _JOB_RANK_VARIABLES if env.get(name, "").isdecimal()), True)


def number(env: Dict[str, str], name: str) -> Optional[int]:
    text = env.get(name)
    if text and not (text.isdecimal() and int(text) <= _MOST_TASKS):
        raise CannotTell(f"{name} is {text[:40]!r}, which is not a number up to {_MOST_TASKS}", _LEAVE_TO_LAUNCHER)
    return int(text) if text else None


def _slurm_task_count(env: Dict[str, str]) -> Optional[int]:
    """Read this node's item of a list such as 4(x2),3."""
    nodes_before = number(env, "SLURM_NODEID") or 0
    for item in filter(None, env[_SLURM_COUNT].split(",")):
        count, _, repeats = item.rstrip(")").partition("(x")
        nodes_before -= int(repeats or 1)
        if nodes_before < 0:
            return min(int(count), _MOST_TASKS)
    return None
