"""Choose a task's GPU, cores, memory and NICs. Each task works out every task's share, so they need not talk."""

from typing import Dict, List, Optional, Set, Tuple

from gresgen.common.core_shares import share_cores
from gresgen.node.bind import job_cpus, step_gpus
from gresgen.node.bind.cards import LiveCard, read_cards
from gresgen.node.bind.job_gpus import JobGpus
from gresgen.node.bind.launcher import SLURM_RANK, CannotTell, Task, find_task, number
from gresgen.node.bind.nics import LIBFABRIC_VARIABLES, nic_variables
from gresgen.node.shared.sysroot import Sysroot


class TaskChoice:
    """What a task gets. With None for `cpus` or `numa_node`, that stays as it is."""

    def __init__(self, task: Task, cards: List[LiveCard], variables: Dict[str, str]) -> None:
        self.task, self.cards, self.variables = task, cards, variables
        self.cpus: Optional[Set[int]] = None
        self.numa_node: Optional[int] = None
        self.warning = ""


def choose(
    sysroot: Sysroot, env: Dict[str, str], all_gpus: bool = False, keep_cpus: bool = False, keep_nics: bool = False
) -> TaskChoice:
    task, cards = find_task(env), read_cards(sysroot)
    gpus = JobGpus(sysroot, cards, env)
    visible = [device.card for device in gpus.devices]
    if task.rank_variable is None and len(visible) > 1 and not all_gpus:
        advice = "Start it with srun or mpirun, or add --all-gpus."
        raise CannotTell("no launcher gave this task a rank on its node", advice)
    variables = dict(gpus.order_variables)
    # The cores are shared out among `takers`, a card for each share. This task has the shares at `own`.
    takers: Optional[List[LiveCard]]
    if step_gpus.are_dealt_evenly(env, task, visible):
        own_cards, takers = visible, step_gpus.cards_of_step(env, task, cards, visible)
        own = [takers.index(card) for card in visible] if takers else []
    elif all_gpus and task.count == 1:
        own_cards, takers, own = visible, visible, list(range(len(visible)))
    else:
        turn, takers = _take_turns(env, task, visible)
        own = [task.rank]
        device = gpus.devices[turn % len(visible)]
        own_cards = [device.card]
        if not all_gpus:
            variables.update(gpus.showing_only(device))
    choice = TaskChoice(task, own_cards, variables)
    if not keep_nics:
        variables.update(_unset_nic_variables(sysroot, env, own_cards, all_gpus))
    if not keep_cpus and not job_cpus.user_chose_cpus(env, task):
        if takers:
            _choose_cpus(sysroot, env, choice, takers, own)
        else:
            _choose_cpus_alone(sysroot, env, choice)
        choice.numa_node = _numa_node(choice)
    return choice


def _take_turns(env: Dict[str, str], task: Task, visible: List[LiveCard]) -> Tuple[int, Optional[List[LiveCard]]]:
    """This task's turn among those that see these cards, and each task's card. None if the others' are unknown."""
    if step_gpus.may_differ_by_task(env, task, visible):
        return step_gpus.rank_among_near_tasks(env, task, visible), None
    count = task.count or (task.rank // len(visible) + 1) * len(visible)
    return task.rank, [visible[rank % len(visible)] for rank in range(count)]


def _unset_nic_variables(
    sysroot: Sysroot, env: Dict[str, str], cards: List[LiveCard], all_gpus: bool
) -> Dict[str, str]:
    """The variables that name these cards' NICs, less those that the user has set."""
    kept = {*env, *(LIBFABRIC_VARIABLES if all_gpus else ())}
    return {name: value for name, value in nic_variables(sysroot, cards).items() if name not in kept}


def _choose_cpus_alone(sysroot: Sysroot, env: Dict[str, str], choice: TaskChoice) -> None:
    """The other tasks' cards are unknown. Slurm's masks keep tasks apart, so a near one stays."""
    masks, near = job_cpus.slurm_masks(env), {cpu for card in choice.cards for cpu in card.cpus}
    mask = masks[choice.task.rank % len(masks)] if masks else None
    if mask and (mask <= near or not near):
        choice.cpus = mask
    else:
        _choose_cpus(sysroot, env, choice, choice.cards, list(range(len(choice.cards))))


def _choose_cpus(
    sysroot: Sysroot, env: Dict[str, str], choice: TaskChoice, takers: List[LiveCard], own: List[int]
) -> None:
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


def _numa_node(choice: TaskChoice) -> Optional[int]:
    """A task with cores on several NUMA nodes is best served by the kernel's default, the memory beside each core."""
    nodes = {card.numa_node for card in choice.cards}
    is_near = choice.cpus is not None and choice.cpus <= choice.cards[0].cpus
    return min(nodes) if is_near and len(nodes) == 1 and min(nodes) >= 0 else None
