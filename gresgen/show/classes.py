"""Sort a fleet into classes of equal hardware, and find the class that a small one was meant to belong to."""

import itertools
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from msgspec import Struct

from gresgen.facts.losses import lanes_up
from gresgen.facts.schema import Facts, GpuFacts, MigDevice
from gresgen.normalize.fleet import in_order
from gresgen.normalize.keys import fields_except
from gresgen.normalize.names import first_match, short_type
from gresgen.settings.site import Site

# State: the fields, with their labels, that can differ on equal hardware. It is compared within a class.
NODE_STATE = {
    "driver": "driver",
    "slurm_version": "Slurm",
    "slurm_lacks": "Slurm's missing plugins",
    "memory_mib": "memory",
    "network": "NICs",
}
GPU_STATE = {
    "minor": "minors",
    "nvml_index": "NVML's order",
    "cuda_index": "CUDA's default order",
    "kfd_node": "KFD nodes",
    "compute_mode": "compute mode",
    "persistence_mode": "persistence mode",
}
# Each node has its own values in these fields, which only its own tables show.
PER_NODE = ("node", "uuid", "gpu_instance", "compute_instance", "capability_minors", "mig_profiles")
_NODE = fields_except(Facts, "gpus", *NODE_STATE, *PER_NODE)
_GPU = fields_except(GpuFacts, "mig_devices", *GPU_STATE, *PER_NODE)
_MIG = fields_except(MigDevice, *PER_NODE)
# Keeps the search linear in a fleet of very many classes.
_MOST_CANDIDATES = 16


class Member(Struct, frozen=True):
    facts: Facts
    # In their order.
    gpus: tuple[GpuFacts, ...]
    withheld: tuple[str, ...]


class HardwareClass(Struct, frozen=True, eq=False):
    members: list[Member]

    @property
    def first(self) -> Member:
        return self.members[0]

    @property
    def names(self) -> list[str]:
        return [member.facts.node for member in self.members]


def classes_of(fleet: Iterable[Facts], site: Site) -> list[HardwareClass]:
    """Group the nodes by hardware, largest class first. Driver versions, minors and modes do not divide a class."""
    classes: defaultdict[Hashable, list[Member]] = defaultdict(list)
    for facts in sorted(fleet, key=operator.attrgetter("node")):
        gpus = in_order(facts.gpus)
        patterns = site.for_node(facts.node).withhold
        withheld = [g.pci for g in gpus if patterns and first_match(patterns, model=g.model, pci=g.pci, uuid=g.uuid)]
        mig = [(gpu.pci, frozenset(Counter(map(_MIG, gpu.mig_devices)).items())) for gpu in gpus if gpu.mig_devices]
        key = (_NODE(facts), *map(_GPU, gpus), *withheld, *mig)
        classes[key].append(Member(facts, gpus, tuple(withheld)))
    return [HardwareClass(members) for members in sorted(classes.values(), key=len, reverse=True)]


def is_small_beside(few: int, many: int) -> bool:
    """Say whether a group is small enough to be odd. A larger one is another kind of node, or an upgrade."""
    return 2 * few <= many and few <= max(2, many // 10)


def peers_of(classes: list[HardwareClass]) -> dict[HardwareClass, HardwareClass]:
    """Give the nearest large class for each odd one. `classes` stand largest first."""
    peers = {}
    usual: defaultdict[Hashable, list[tuple[HardwareClass, frozenset[Hashable]]]] = defaultdict(list)
    for each in classes:
        keys, parts = _peer_keys(each), _parts(each)
        candidates = {
            other: (len(parts ^ other_parts), -len(other.members))
            for key in keys
            for other, other_parts in usual[key]
            if is_small_beside(len(each.members), len(other.members)) or _is_damaged(each, other)
        }
        if candidates:
            peers[each] = min(candidates, key=candidates.__getitem__)
        elif each.first.gpus and len(each.members) > 1:
            for key in keys:
                if len(usual[key]) < _MOST_CANDIDATES:
                    usual[key].append((each, parts))
    return peers


def _is_damaged(each: HardwareClass, other: HardwareClass) -> bool:
    """Say whether a smaller class only lacks one of several cards or some links. Nobody orders such nodes."""
    ours, theirs = ({gpu.pci: gpu for gpu in side.first.gpus} for side in (each, other))
    alike = each.first.facts.cpu == other.first.facts.cpu and all(
        pci in theirs and (gpu.model, gpu.mig_mode) == (theirs[pci].model, theirs[pci].mig_mode)
        for pci, gpu in ours.items()
    )
    if not alike or len(each.members) >= len(other.members):
        return False
    if len(ours) == len(theirs):
        return any(0 < lanes_up(gpu) < lanes_up(theirs[pci]) for pci, gpu in ours.items())
    return len(ours) == len(theirs) - 1 > 1


def _peer_keys(each: HardwareClass) -> list[Hashable]:
    """Give each pair of four traits. Peers share a pair: one trait is too common, and a fault can take two."""
    facts, gpus = each.first.facts, each.first.gpus
    models = Counter(short_type(gpu.model) for gpu in gpus).most_common(1)
    traits: dict[str, Hashable] = {
        "name": re.sub("[0-9]+", "0", facts.node),
        "cpu": facts.cpu,
        "model": models[0][0] if models else None,
        "addresses": frozenset(card.pci for cards in (gpus, facts.unavailable) for card in cards),
    }
    return list(itertools.combinations([trait for trait in traits.items() if trait[1]], 2))


def _parts(each: HardwareClass) -> frozenset[Hashable]:
    gpus = each.first.gpus
    slots = [(gpu.pci, gpu.partition, value) for gpu in gpus for value in (gpu.model, gpu.numa_node, gpu.mig_mode)]
    return frozenset([each.first.facts.cpu, *slots])
