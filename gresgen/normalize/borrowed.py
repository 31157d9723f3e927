"""Facts for the nodes that have none, borrowed from their lender, which is the node that `like` names."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from gresgen.errors import GresgenError
from gresgen.facts.schema import Facts, GpuFacts
from gresgen.settings.site import Site
from gresgen.util.hostlist import fold
from gresgen.util.validation import InvalidField


class LenderWithoutFactsError(GresgenError):
    """The node that these nodes are `like` has no facts of its own."""

    def __init__(self, nodes: list[str], cause: str) -> None:
        self.nodes, self.cause = nodes, cause
        super().__init__(f"{fold(nodes)}: {cause}")


def borrow(own: Iterable[Facts], site: Site, left_out: Collection[str] = ()) -> list[Facts]:
    """Facts for each node that has a `like`, has none of its own, and is not `left_out`."""
    if not site.lender_of:
        return []
    facts_of = {facts.node: facts for facts in own}
    borrowers: defaultdict[str, list[str]] = defaultdict(list)
    for name, lender in site.lender_of.items():
        if name not in facts_of and name not in left_out:
            borrowers[lender].append(name)
    borrowed = []
    for lender, names in borrowers.items():
        if lender not in facts_of:
            raise LenderWithoutFactsError(names, _why_no_facts(site, names[0], lender))
        lent = without_identity(facts_of[lender])
        borrowed += [replace(lent, node=name) for name in names]
    return borrowed


def without_identity(facts: Facts) -> Facts:
    """What holds for every machine of this build. Each has its own UUIDs and modes, and may have other minors."""
    return replace(facts, gpus=tuple(map(_any_such_gpu, facts.gpus)))


def has_lenders_hardware(facts: Facts, lender: Facts) -> bool:
    """Whether a node's own facts say what it had borrowed from this lender."""
    own = replace(
        facts, node=lender.node, driver=lender.driver, network=lender.network, mig_profiles=lender.mig_profiles
    )
    return without_identity(own) == without_identity(lender)


def _any_such_gpu(gpu: GpuFacts) -> GpuFacts:
    instances = tuple(replace(instance, uuid=None, capability_minors=()) for instance in gpu.mig_devices)
    return replace(
        gpu, uuid=None, minor=None, compute_mode=None, persistence_mode=None, mig_devices=instances, fabric=None
    )


def _why_no_facts(site: Site, name: str, lender: str) -> str:
    further = site.lender_of.get(lender)
    if further in (None, lender):
        cause = f"{lender} has no facts that can be used. Collect them, or name another node"
    elif site.lender_of.get(further) == lender:
        cause = f"{lender} and {further} are like each other, and {lender} has no facts. Name a node that has facts"
    else:
        cause = f"{lender} has no facts, and is itself like {further}. Name the node that has the facts"
    index = max(index for index in site.overrides_of(name) if site.settings.overrides[index].like)
    return str(site.error(InvalidField(["overrides", index, "like"], cause)))
