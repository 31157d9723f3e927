"""Facts for the nodes that have none, borrowed from the node that `like` names."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from gresgen.errors import GresgenError
from gresgen.facts.schema import Facts, GpuFacts
from gresgen.settings.site import Site
from gresgen.util.hostlist import fold
from gresgen.util.validation import InvalidField


class NoModelError(GresgenError):
    """The node that these nodes are `like` has no facts of its own."""

    def __init__(self, nodes: list[str], cause: str) -> None:
        self.nodes, self.cause = nodes, cause
        super().__init__(f"{fold(nodes)}: {cause}")


def borrow(own: Iterable[Facts], site: Site, left_out: Collection[str] = ()) -> list[Facts]:
    """Facts for each node that has a `like`, has none of its own, and is not `left_out`."""
    if not site.model_of:
        return []
    facts_of = {facts.node: facts for facts in own}
    borrowers: defaultdict[str, list[str]] = defaultdict(list)
    for name, model in site.model_of.items():
        if name not in facts_of and name not in left_out:
            borrowers[model].append(name)
    borrowed = []
    for model, names in borrowers.items():
        if model not in facts_of:
            raise NoModelError(names, _why_no_facts(site, names[0], model))
        lent = without_identity(facts_of[model])
        borrowed += [replace(lent, node=name) for name in names]
    return borrowed


def without_identity(facts: Facts) -> Facts:
    """What holds for every machine of this build. Each has its own UUIDs and modes, and may have other minors."""
    return replace(facts, gpus=tuple(map(_any_such_gpu, facts.gpus)))


def has_models_hardware(facts: Facts, model: Facts) -> bool:
    """Whether a node's own facts say what it had borrowed from this model."""
    own = replace(facts, node=model.node, driver=model.driver, network=model.network)
    return without_identity(own) == without_identity(model)


def _any_such_gpu(gpu: GpuFacts) -> GpuFacts:
    instances = tuple(replace(instance, uuid=None, capability_minors=()) for instance in gpu.mig_devices)
    return replace(
        gpu, uuid=None, minor=None, compute_mode=None, persistence_mode=None, mig_devices=instances, fabric=None
    )


def _why_no_facts(site: Site, name: str, model: str) -> str:
    further = site.model_of.get(model)
    if further in (None, model):
        cause = f"{model} has no facts that can be used. Collect them, or name another node"
    elif site.model_of.get(further) == model:
        cause = f"{model} and {further} are like each other, and {model} has no facts. Name a node that has facts"
    else:
        cause = f"{model} has no facts, and is itself like {further}. Name the node that has the facts"
    index = max(index for index in site.overrides_of(name) if site.settings.overrides[index].like)
    return str(site.error(InvalidField(["overrides", index, "like"], cause)))
