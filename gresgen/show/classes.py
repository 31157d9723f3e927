"""Sort a fleet into classes of equal hardware. Driver versions, minors, modes and memory do not divide a class."""

import operator
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from msgspec import Struct

from gresgen.facts.schema import Facts, GpuFacts, MigDevice
from gresgen.normalize.fleet import in_order
from gresgen.normalize.keys import fields_except
from gresgen.normalize.names import first_match
from gresgen.settings.site import Site

# State: the fields, with their labels, that can differ on equal hardware. It is compared within a class.
NODE_STATE = {"driver": "driver", "slurm_version": "Slurm", "memory_mib": "memory"}
GPU_STATE = {
    "minor": "minors",
    "nvml_index": "NVML's order",
    "cuda_index": "CUDA's default order",
    "kfd_node": "KFD nodes",
    "compute_mode": "compute mode",
    "persistence_mode": "persistence mode",
}
# Each node has its own values in these fields, which only its own tables show.
PER_NODE = ("node", "uuid", "gpu_instance", "compute_instance", "capability_minors")
_NODE = fields_except(Facts, "gpus", *NODE_STATE, *PER_NODE)
_GPU = fields_except(GpuFacts, "mig_devices", *GPU_STATE, *PER_NODE)
_MIG = fields_except(MigDevice, *PER_NODE)


class Member(Struct, frozen=True):
    facts: Facts
    # In their order.
    gpus: tuple[GpuFacts, ...]
    withheld: tuple[str, ...]


class NodeClass(Struct, frozen=True, eq=False):
    members: list[Member]

    @property
    def first(self) -> Member:
        return self.members[0]

    @property
    def names(self) -> list[str]:
        return [member.facts.node for member in self.members]


def classes_of(fleet: Iterable[Facts], site: Site) -> list[NodeClass]:
    """Group the nodes by their hardware, with the largest class first."""
    classes: defaultdict[Hashable, list[Member]] = defaultdict(list)
    for facts in sorted(fleet, key=operator.attrgetter("node")):
        gpus = in_order(facts.gpus)
        patterns = site.for_node(facts.node).withhold
        withheld = [g.pci for g in gpus if patterns and first_match(patterns, model=g.model, pci=g.pci, uuid=g.uuid)]
        mig = [(gpu.pci, frozenset(Counter(map(_MIG, gpu.mig_devices)).items())) for gpu in gpus if gpu.mig_devices]
        key = (_NODE(facts), *map(_GPU, gpus), *withheld, *mig)
        classes[key].append(Member(facts, gpus, tuple(withheld)))
    return [NodeClass(members) for members in sorted(classes.values(), key=len, reverse=True)]
