"""Where Slurm's view of a node's GPUs differs from the hardware. harms.py says whether jobs suffer from it."""

from collections import Counter
from typing import Iterator, List, NamedTuple, Optional, Sequence

from gresgen.common.binding import ListedGpu, NodeBinding, RealGpu, depends_on_variable, follow_jobs, possible_orders
from gresgen.common.faults import BindingFault, Scope
from gresgen.common.gpu_types import names_other_profile, types_alternate, wrong_types
from gresgen.common.node_cores import format_mask
from gresgen.common.slurm_releases import Since
from gresgen.common.vendors import AMD, NVIDIA, VENDORS


class KnownGpu(NamedTuple):
    """One of Slurm's GPUs whose card is known."""

    position: int
    gpu: ListedGpu
    card: RealGpu


def mismatches(node: NodeBinding) -> List[BindingFault]:
    known = _known(node)
    of_lines = [*_unlisted(node, known), *_far_cores(node, known), *_crossed_types(known), *_wrong_instances(known)]
    of_numbers = [*_out_of_order(node, known), *_misread_numbers(node, known), *_unordered_models(node)]
    if of_numbers and follows_cudas_own_order(node):
        # No job notices, until something sets the variable.
        of_numbers = [fault._replace(scope=Scope.LINES) for fault in of_numbers]
    return [*of_numbers, *_filtered_twice(node, known), *of_lines]


def is_in_best_order(node: NodeBinding) -> bool:
    return not any(_out_of_order(node, _known(node)))


def best_order(places: Sequence[int], types: Sequence[Optional[str]], confined: bool) -> List[int]:
    """The order in which Slurm should list these cards, given in its present order with their Types.

    That is the hardware's. But Slurm must group Types that alternate there, and confined jobs do not suffer from it.
    """
    type_of, right = dict(zip(places, types)), sorted(places)
    if confined and types_alternate([type_of[place] for place in right]) and not types_alternate(types):
        right.sort(key=lambda place: types.index(type_of[place]))
    return right


def _known(node: NodeBinding) -> List[KnownGpu]:
    return [KnownGpu(position, gpu, gpu.card) for position, gpu in enumerate(node.listed) if gpu.card]


def follows_cudas_own_order(node: NodeBinding) -> bool:
    """Whether the lines follow CUDA's default order, and that is the one in which jobs are known to count."""
    orders = possible_orders(node.cards, node.environment.in_pci_order)
    if len(orders) > 1 or orders[0] == node.cards or not depends_on_variable(node):
        return False
    return all(job.runs_on is job.given for job in follow_jobs(node, orders[0], node.environment.confined is not False))


def _out_of_order(node: NodeBinding, known: List[KnownGpu]) -> Iterator[BindingFault]:
    for vendor in VENDORS:
        listed = [each for each in known if each.card.vendor == vendor and not each.card.mig_mode]
        places = [each.card.place for each in listed]
        right = best_order(places, [each.gpu.type for each in listed], node.environment.confined is not False)
        if right != places:
            name_of = {each.card.place: each.gpu.files[0].rpartition("/")[2] for each in listed}
            ours, theirs = (" ".join(name_of[place] for place in order) for order in (places, right))
            first = next(each for each, place in zip(listed, right) if each.card.place != place)
            text = f"Slurm's order is {ours}, and the hardware's is {theirs}"
            yield BindingFault(Scope.NUMBERS, text, "gpu-order", first.position)


def _misread_numbers(node: NodeBinding, known: List[KnownGpu]) -> Iterator[BindingFault]:
    """What sends an unconfined job to another card, even if the lines are in the right order."""
    if node.environment.confined is not False:
        return
    vendors = {each.card.vendor for each in known}
    if len(vendors) > 1:
        yield BindingFault(
            Scope.NUMBERS, "two vendors' GPUs are listed, and jobs are not confined", "index-needs-constraint"
        )
    numbered = next((each for each in known if each.gpu.is_instance and not each.gpu.is_detected), None)
    if numbered:
        text = "a line names a MIG instance, and jobs are not confined"
        yield BindingFault(Scope.NUMBERS, text, "index-needs-constraint", numbered.position)
    elif node.environment.lacks_cuda_variable and NVIDIA.name in vendors:
        yield BindingFault(Scope.NUMBERS, f"Flags= lacks {NVIDIA.slurm_env_flag}", "flags-wrong-vendor", 0)
    elif not node.release.slurmd_has(Since.GPUS_NAMED_BY_INDEX):
        for each in _sent_elsewhere(node, known)[:1]:
            text = f"{each.gpu.files[0]} is GPU {_ordinal(node, each.card)}"
            yield BindingFault(Scope.NUMBERS, text, "gpu-named-by-minor", each.position)
    elif len(vendors) == 1 and any(each.card.mig_mode for each in known):
        for each in _sent_elsewhere(node, known):
            text = f"beside MIG instances, GPU {_ordinal(node, each.card)} has the index {each.position}"
            yield BindingFault(Scope.NUMBERS, text, "index-needs-constraint", each.position)


def _filtered_twice(node: NodeBinding, known: List[KnownGpu]) -> Iterator[BindingFault]:
    """A confined job is told numbers from 0, and those pass both filters."""
    has_only_amd = len(known) > 1 and all(each.card.vendor == AMD.name for each in known)
    if has_only_amd and node.environment.confined is False and node.environment.has_both_variables:
        text = "jobs get both ROCR_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES, and are not confined"
        yield BindingFault(Scope.NUMBERS, text, "flags-both-vendors", 0)


def _sent_elsewhere(node: NodeBinding, known: List[KnownGpu]) -> List[KnownGpu]:
    positions = {job.position for job in follow_jobs(node, node.cards, False) if job.runs_on is not job.given}
    return [each for each in known if each.position in positions]


def _ordinal(node: NodeBinding, card: RealGpu) -> int:
    return sum(other.vendor == card.vendor for other in node.cards[: card.place])


def _unordered_models(node: NodeBinding) -> Iterator[BindingFault]:
    if not node.environment.in_pci_order and depends_on_variable(node):
        text = "it has several GPU models, and no TaskProlog gives its jobs CUDA_DEVICE_ORDER=PCI_BUS_ID"
        yield BindingFault(Scope.NUMBERS, text, "mixed-models-unordered")


def _unlisted(node: NodeBinding, known: List[KnownGpu]) -> Iterator[BindingFault]:
    if not node.is_complete:
        return
    listed = {each.card.place for each in known}
    # Another vendor's cards may drive a display, and shift no numbers.
    vendors = {each.card.vendor for each in known} or set(VENDORS)
    missing = [card.pci for card in node.cards if card.place not in listed and card.vendor in vendors]
    if missing:
        yield BindingFault(Scope.LINES, f"Slurm does not get the GPU at {', '.join(missing)}", "gpu-unlisted")
    split = Counter(each.card for each in known if each.card.mig and each.gpu.is_instance)
    for card, count in split.items():
        if count < len(card.mig):
            text = f"Slurm gets {count} of the {len(card.mig)} MIG instances at {card.pci}"
            yield BindingFault(Scope.LINES, text, "gpu-unlisted")
    for each in known:
        if each.card.withheld and each.gpu.cores != 0:
            yield BindingFault(Scope.LINES, f"{each.gpu.files[0]} is withheld", "withheld-gpu-offered", each.position)


def _far_cores(node: NodeBinding, known: List[KnownGpu]) -> Iterator[BindingFault]:
    cores = node.cores
    if cores is None:
        return
    for position, gpu, card in known:
        near = cores.near(card.cpus)
        if gpu.cores and cores.are_dropped(gpu.cores):
            yield BindingFault(
                Scope.LINES, f"Cores={format_mask(gpu.cores)} is out of range", "cores-dropped", position
            )
        elif gpu.cores and near and not gpu.is_detected and cores.are_far(gpu.cores, card.cpus):
            text = f"{gpu.files[0]} has Cores={format_mask(gpu.cores)}, and is near {format_mask(near.local)}"
            yield BindingFault(Scope.LINES, text, "cores-far", position)
    for _, gpu, card in known:
        if gpu.cores and cores.configured and cores.are_miscounted(gpu.cores, card.cpus):
            counts = "Sockets={} CoresPerSocket={} ThreadsPerCore={}".format(*cores.configured)
            written = f"{'the detected ' if gpu.is_detected else ''}Cores={format_mask(gpu.cores)}"
            text = f"with {counts}, {written} reaches a socket far from {gpu.files[0]}"
            yield BindingFault(Scope.LINES, text, "topology-misbinds")
            return


def _crossed_types(known: List[KnownGpu]) -> Iterator[BindingFault]:
    offered = [each for each in known if each.gpu.cores != 0 and not each.card.mig_mode]
    if all(each.gpu.type in (None, each.card.type) for each in offered):
        return
    for number, cause in wrong_types([(each.gpu.type, each.card.model) for each in offered]).items():
        if offered[number].gpu.type != offered[number].card.type:
            yield BindingFault(Scope.LINES, cause, "types-crossed", offered[number].position)


def _wrong_instances(known: List[KnownGpu]) -> Iterator[BindingFault]:
    for position, gpu, card in known:
        if card.mig_mode and not gpu.is_instance and gpu.cores != 0:
            yield BindingFault(Scope.LINES, f"{gpu.files[0]} is in MIG mode", "mig-as-whole-gpu", position)
        cause = why_not_its_instance(gpu, card)
        if cause:
            yield BindingFault(Scope.LINES, f"{card.path} {cause}", "mig-instance-wrong", position)


def why_not_its_instance(gpu: ListedGpu, card: RealGpu) -> Optional[str]:
    """Say how a static line for a MIG instance differs from the card's. Their files come from the card's minor."""
    if not gpu.is_instance or gpu.is_detected or not all(instance.files for instance in card.mig):
        return None
    named = {path for path in gpu.files if "nvidia-caps" in path}
    instance = next((each for each in card.mig if named.issubset(each.files)), None)
    if named and instance is None:
        return f"has no MIG instance with the file {min(named)}"
    if named and instance and names_other_profile(gpu.type, instance.profile):
        return f"has a {instance.profile} instance under Type={gpu.type}"
    return None
