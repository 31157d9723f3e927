"""Which of the node's tasks this one is, from the variables that its launcher set."""

from typing import Dict, List, Optional, Tuple

SLURM_RANK, _SLURM_COUNT = "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"
# The variables with a task's rank on its node, and the number of tasks there. A launcher inherits the variables of
# the one that started it, so the innermost stands first.
RANK_VARIABLES = (
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),  # torchrun
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),  # Open MPI and Spectrum MPI
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),  # MVAPICH
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),  # MPICH and Intel MPI
    ("PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"),  # PALS, under PBS
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ("JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE"),  # jsrun, under LSF
    (SLURM_RANK, _SLURM_COUNT),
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


def _rank_variables(env: Dict[str, str]) -> List[Tuple[str, str]]:
    """Slurm gives a batch script the rank 0 too, but it counts the tasks only in a step."""
    return [pair for pair in RANK_VARIABLES if pair[0] != SLURM_RANK or _SLURM_COUNT in env]


def find_task(env: Dict[str, str]) -> Task:
    for rank_variable, count_variable in _rank_variables(env):
        rank = number(env, rank_variable)
        if rank is not None:
            count = _slurm_task_count(env) if rank_variable == SLURM_RANK else number(env, count_variable)
            if count is not None and rank >= count:
                cause = f"{rank_variable} is {rank}, but {count_variable} gives this node {count} tasks"
                raise CannotTell(cause, _LEAVE_TO_LAUNCHER)
            return Task(rank, count, rank_variable)
    return Task()


def is_first_task(env: Dict[str, str]) -> bool:
    """Whether this task prints the messages that every task of the node would print."""
    firsts = [(variable, 0) for variable, _ in _rank_variables(env)] + list(_JOB_RANK_VARIABLES)
    return next((int(env[name]) == first for name, first in firsts if env.get(name, "").isdecimal()), True)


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
