"""Sort a fleet into classes of equal hardware. Driver versions, minors and modes do not divide a class."""

import operator
from collections import defaultdict
from collections.abc import Hashable, Iterable

from msgspec import Struct

from gresgen.facts.schema import Facts, GpuFacts
from gresgen.normalize.fleet import in_order
from gresgen.normalize.names import first_match
from gresgen.settings.site import Site

_HARDWARE = operator.attrgetter(
    *("pci", "vendor", "partition", "model", "memory_mib", "numa_node", "local_cpus"),
    *("links", "switch_lanes", "cpu_lanes"),
)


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
    """The largest first."""
    classes: defaultdict[Hashable, list[Member]] = defaultdict(list)
    for facts in sorted(fleet, key=operator.attrgetter("node")):
        gpus = in_order(facts.gpus)
        patterns = site.for_node(facts.node).withhold
        withheld = [g.pci for g in gpus if patterns and first_match(patterns, model=g.model, pci=g.pci, uuid=g.uuid)]
        mig = [(g.pci, *sorted(device.profile or "" for device in g.mig_devices)) for g in gpus if g.mig_mode]
        key = (
            facts.cpu,
            facts.unavailable,
            facts.faults,
            facts.undescribed_gpus,
            *map(_HARDWARE, gpus),
            *withheld,
            *mig,
        )
        classes[key].append(Member(facts, gpus, tuple(withheld)))
    return [NodeClass(members) for members in sorted(classes.values(), key=len, reverse=True)]
