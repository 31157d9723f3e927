"""What a task can tell of the other tasks' GPUs, in a Slurm step that shows each task only some of them."""

from typing import Dict, List, Optional

from gresgen.node.bind.cards import LiveCard
from gresgen.node.bind.job_cpus import slurm_masks
from gresgen.node.bind.launcher import SLURM_RANK, Task, number


def _slurm_deals_gpus(env: Dict[str, str]) -> bool:
    """Whether the step has --gpus-per-task, --ntasks-per-gpu or --gpu-bind."""
    bindings = env.get("SLURMD_TRES_BIND", env.get("SLURM_TRES_BIND", "")).split("+")
    is_bound = any("gpu:" in binding and not binding.endswith("none") for binding in bindings)
    return is_bound or "SLURM_GPUS_PER_TASK" in env or "gpu" in env.get("SLURM_TRES_PER_TASK", "")


def are_dealt_evenly(env: Dict[str, str], task: Task, visible: List[LiveCard]) -> bool:
    """Whether Slurm has given each task GPUs of its own, and hidden the others."""
    adds_up = number(env, "SLURM_GPUS_ON_NODE") == len(visible) * (task.count or 0)
    return task.rank_variable == SLURM_RANK and _slurm_deals_gpus(env) and adds_up


def may_differ_by_task(env: Dict[str, str], task: Task, visible: List[LiveCard]) -> bool:
    """Whether the other tasks may see other GPUs. A user's own list of several GPUs counts as every task's list."""
    if task.rank_variable != SLURM_RANK:
        return False
    on_node = number(env, "SLURM_GPUS_ON_NODE")
    if on_node is None:
        # Slurm 20.11 does not count them.
        return _slurm_deals_gpus(env)
    return on_node > len(visible) and (_slurm_deals_gpus(env) or len(visible) == 1)


def cards_of_step(
    env: Dict[str, str], task: Task, cards: List[LiveCard], visible: List[LiveCard]
) -> Optional[List[LiveCard]]:
    """The cards of all tasks on this node, if they were dealt evenly. None where they are not known."""
    count = len(visible) * (task.count or 1)
    offered = [card for card in cards if not card.is_withheld]
    indexes = env.get("SLURM_STEP_GPUS", "").split(",")
    step = offered if len(offered) == count else [card for at, card in enumerate(cards) if str(at) in indexes]
    return step if len(step) == count and all(card in step and not card.instances for card in visible) else None


def rank_among_near_tasks(env: Dict[str, str], task: Task, visible: List[LiveCard]) -> int:
    """Under --gpu-bind=closest, the tasks that Slurm pinned near these GPUs all see them, and must take turns."""
    near = {cpu for card in visible for cpu in card.cpus}
    ranks = [rank for rank, mask in enumerate(slurm_masks(env)) if mask & near]
    return ranks.index(task.rank) if task.rank in ranks else task.rank
