"""Follow a job from the GPU that Slurm gives it to the card that it runs on. faults.py says what is wrong with that."""

import functools
import itertools
from typing import List, NamedTuple, Optional, Sequence, Tuple

from gresgen.common.job_environment import JobEnvironment
from gresgen.common.node_cores import NodeCores
from gresgen.common.order_scripts import has_mixed_models, whole_nvidia_cards
from gresgen.common.slurm_releases import Since, SlurmRelease
from gresgen.common.vendors import NVIDIA

# With more models in a node, there are too many orders to try them all.
MAX_MODELS = 4


class RealInstance(NamedTuple):
    """A MIG instance. `files` are its capability files, and empty if they are unknown."""

    profile: Optional[str]
    memory_mib: Optional[int]
    files: Tuple[str, ...]


class RealGpu(NamedTuple):
    """A card of the node. `place` is its position in the hardware's order, and `path` its device file."""

    place: int
    vendor: str
    pci: str
    path: str
    model: Optional[str] = None
    # The Type that the settings give it, which is right whatever it says.
    type: Optional[str] = None
    memory_mib: Optional[int] = None
    # Its local CPUs, in Linux's numbers.
    cpus: Optional[str] = None
    # Its ordinal in CUDA's default order.
    cuda_index: Optional[int] = None
    nvml_index: Optional[int] = None
    # Lanes to each card by place, with -1 for itself.
    links: Optional[Tuple[int, ...]] = None
    withheld: bool = False
    mig_mode: bool = False
    mig: Tuple[RealInstance, ...] = ()


class ListedGpu(NamedTuple):
    """One of the GPUs that Slurm hands out. `cores` is a bit mask, and 0 keeps jobs off it."""

    files: Tuple[str, ...]
    type: Optional[str]
    cores: Optional[int]
    # The card behind its file; None if that is not known.
    card: Optional[RealGpu]
    is_detected: bool = False

    @property
    def is_instance(self) -> bool:
        return len(self.files) > 1 or "nvidia-caps" in self.files[0]


class NodeBinding(NamedTuple):
    """All that decides which card and cores a node's jobs get. `listed` is in the order of Slurm's index."""

    cards: Tuple[RealGpu, ...]
    listed: Tuple[ListedGpu, ...]
    # Whether `listed` has all of Slurm's GPUs, each with its card.
    is_complete: bool
    cores: Optional[NodeCores]
    release: SlurmRelease
    environment: JobEnvironment


class FollowedJob(NamedTuple):
    """A job with one GPU. Slurm gives it the GPU at `position` of its list, whose file is the card `given`."""

    position: int
    gpu: ListedGpu
    given: RealGpu
    # The number by which it picks its card; None if it needs none.
    number: Optional[int]
    # None if no card has that number.
    runs_on: Optional[RealGpu]


def follow_jobs(node: NodeBinding, order: Sequence[RealGpu], confined: bool) -> List[FollowedJob]:
    """Give one job each GPU whose card is known. `order` has the cards as CUDA and ROCm count them."""
    listed = {gpu.card.place for gpu in node.listed if gpu.card}
    jobs = []
    for position, gpu in enumerate(node.listed):
        given = gpu.card
        if given is None or gpu.cores == 0:
            continue
        if _is_told_uuid(node, gpu) or (confined and (gpu.is_instance or not node.is_complete)):
            jobs.append(FollowedJob(position, gpu, given, None, given))
            continue
        visible = [card for card in order if card.vendor == given.vendor]
        if confined:
            # Slurm closes only the devices that it lists.
            number, visible = 0, [card for card in visible if card is given or card.place not in listed]
        else:
            number = _number_told(node, position, given)
        jobs.append(FollowedJob(position, gpu, given, number, visible[number] if number < len(visible) else None))
    return jobs


def _is_told_uuid(node: NodeBinding, gpu: ListedGpu) -> bool:
    if not gpu.is_detected:
        return node.environment.told_written_uuids
    beside_mig = node.release.slurmd_has(Since.UUIDS_BESIDE_MIG) and any(other.is_instance for other in node.listed)
    return gpu.is_instance or node.environment.told_uuids or beside_mig


def _number_told(node: NodeBinding, position: int, given: RealGpu) -> int:
    if node.environment.lacks_cuda_variable and given.vendor == NVIDIA.name:
        return 0
    if node.release.slurmd_has(Since.GPUS_NAMED_BY_INDEX):
        return position
    path = node.listed[position].files[0]
    return int(path[len(path.rstrip("0123456789")) :][-9:] or 0)


def possible_orders(cards: Tuple[RealGpu, ...], in_pci_order: Optional[bool]) -> List[Tuple[RealGpu, ...]]:
    """Each order in which a job may count the cards. PCI order stands first if it is among them."""
    if in_pci_order or not has_mixed_models(cards):
        return [cards]
    whole = whole_nvidia_cards(cards)
    if any(card.cuda_index is None for card in whole):
        orders = [[whole[each] for each in order] for order in _by_any_speeds(tuple(card.model for card in whole))]
    else:
        observed = sorted(whole, key=lambda card: card.cuda_index or 0)
        orders = [observed] if in_pci_order is False else [whole, observed]
    return list(dict.fromkeys(_with_order(cards, order) for order in orders))


def tries_every_order(cards: Tuple[RealGpu, ...]) -> bool:
    return len({card.model for card in whole_nvidia_cards(cards)}) <= MAX_MODELS


def depends_on_variable(node: NodeBinding) -> bool:
    """Whether a job with one GPU may get another card without CUDA_DEVICE_ORDER than with it."""
    if not has_mixed_models(node.cards):
        return False
    confined = node.environment.confined is not False
    in_pci_order = follow_jobs(node, node.cards, confined)
    return any(follow_jobs(node, order, confined) != in_pci_order for order in possible_orders(node.cards, False))


@functools.lru_cache(maxsize=1 << 8)
def _by_any_speeds(models: Tuple[Optional[str], ...]) -> List[Tuple[int, ...]]:
    """The orders of these positions that CUDA can make. It puts faster models first, and may take two for equal."""
    distinct = list(dict.fromkeys(models))
    rankings = itertools.islice(itertools.product(range(len(distinct)), repeat=len(distinct)), MAX_MODELS**MAX_MODELS)
    ranked = (sorted((ranks[distinct.index(model)], at) for at, model in enumerate(models)) for ranks in rankings)
    return list(dict.fromkeys(tuple(position for _, position in each) for each in ranked))


def _with_order(cards: Tuple[RealGpu, ...], reordered: List[RealGpu]) -> Tuple[RealGpu, ...]:
    """Put some of the cards into another order, and leave the rest in their places."""
    in_place_of = dict(zip(sorted(card.place for card in reordered), reordered))
    return tuple(in_place_of.get(card.place, card) for card in cards)
