"""Choose a task's GPU, cores, memory and NICs. Each task works out every task's share, so they need not talk."""

from typing import Dict, List, Optional, Set, Tuple

from gresgen.common.core_shares import share_cores
from gresgen.node.bind import job_cpus
from gresgen.node.bind.cards import Card, read_cards
from gresgen.node.bind.job_gpus import JobGpus
from gresgen.node.bind.launcher import SLURM_RANK, CannotTell, Task, find_task, number
from gresgen.node.bind.nics import nic_variables
from gresgen.node.shared.sysroot import Sysroot


class Choice:
    """What a task gets. With None for `cpus` or `numa_node`, that stays as it is."""

    def __init__(self, task: Task, cards: List[Card], variables: Dict[str, str]) -> None:
        self.task, self.cards, self.variables = task, cards, variables
        self.cpus: Optional[Set[int]] = None
        self.numa_node: Optional[int] = None
        self.warning = ""


def choose(sysroot: Sysroot, env: Dict[str, str], all_gpus: bool = False, keep_cpus: bool = False) -> Choice:
    task, cards = find_task(env), read_cards(sysroot)
    gpus = JobGpus(sysroot, cards, env)
    visible = [device.card for device in gpus.devices]
    if task.rank_variable is None and len(visible) > 1 and not all_gpus:
        raise CannotTell("no launcher gave this task a rank on its node", "Start it with srun or mpirun.")
    variables = dict(gpus.order_variables)
    # The cores are shared out among `takers`, a card for each share. This task has the shares at `own`.
    if _slurm_dealt_gpus(env, task, len(visible)):
        takers, own = _shares_of_dealt_gpus(env, task, cards, visible)
    elif all_gpus and task.count == 1:
        takers, own = visible, list(range(len(visible)))
    else:
        count = task.count or (task.rank // len(visible) + 1) * len(visible)
        takers, own = [visible[rank % len(visible)] for rank in range(count)], [task.rank]
        if not all_gpus:
            variables.update(gpus.showing_only(gpus.devices[task.rank % len(visible)]))
    choice = Choice(task, [takers[position] for position in own], variables)
    variables.update(pair for pair in nic_variables(sysroot, choice.cards).items() if pair[0] not in env)
    if not keep_cpus and not job_cpus.user_chose_cpus(env, task):
        _choose_cpus(sysroot, env, choice, takers, own)
    return choice


def _slurm_dealt_gpus(env: Dict[str, str], task: Task, visible: int) -> bool:
    """Whether --gpus-per-task has given each task GPUs of its own, and hidden the others."""
    asked = "SLURM_GPUS_PER_TASK" in env or "gpu" in env.get("SLURM_TRES_PER_TASK", "")
    dealt = number(env, "SLURM_GPUS_ON_NODE") == visible * (task.count or 0)
    return task.rank_variable == SLURM_RANK and asked and dealt


def _shares_of_dealt_gpus(
    env: Dict[str, str], task: Task, cards: List[Card], visible: List[Card]
) -> Tuple[List[Card], List[int]]:
    """Give each of the step's GPUs a share, where they are known. Else the task takes all of its near cores."""
    count = len(visible) * (task.count or 1)
    offered = [card for card in cards if not card.is_withheld]
    indexes = env.get("SLURM_STEP_GPUS", "").split(",")
    step = offered if len(offered) == count else [card for at, card in enumerate(cards) if str(at) in indexes]
    if len(step) == count and all(card in step and not card.instances for card in visible):
        return step, [step.index(card) for card in visible]
    return visible, list(range(len(visible)))


def _choose_cpus(sysroot: Sysroot, env: Dict[str, str], choice: Choice, takers: List[Card], own: List[int]) -> None:
    cpus = job_cpus.job_cpus(sysroot, env, choice.task)
    if cpus is None:
        choice.warning = (
            "nothing tells which of this node's CPUs are the job's. Each task gets its GPU, but may run on cores far "
            "from it. For near cores, ask for the whole node."
        )
        return
    asked = number(env, "SLURM_CPUS_PER_TASK") if choice.task.rank_variable == SLURM_RANK else None
    shares = share_cores(
        job_cpus.cores_of(sysroot, cpus),
        [card.cpus or cpus for card in takers],
        (asked or 1) // len(own),
        lambda cpu: job_cpus.socket_of(sysroot, cpu),
    )
    choice.cpus = {cpu for position in own for cpu in shares[position]}
    # A task with cores on several NUMA nodes is best served by the kernel's default, the memory beside each core.
    nodes = {card.numa_node for card in choice.cards}
    if len(nodes) == 1 and min(nodes) >= 0 and choice.cpus <= choice.cards[0].cpus:
        choice.numa_node = min(nodes)
