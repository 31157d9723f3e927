"""What the facts say about a node's NVLink fabric, and which stored values outlast fresh ones."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from gresgen.facts.schema import Fabric, Facts


class Domain(NamedTuple):
    """The GPUs that reach each other through NVLink. It is usually one rack."""

    cluster: str
    clique: int

    def __str__(self) -> str:
        return f"{self.cluster}.{self.clique}"


def fabrics_of(facts: Facts) -> list[Fabric]:
    return [gpu.fabric for gpu in facts.gpus if gpu.fabric]


def domains_of(facts: Facts) -> set[Domain]:
    return {Domain(each.cluster, each.clique or 0) for each in fabrics_of(facts) if each.cluster}


def domain_of(facts: Facts) -> Domain | None:
    """The domain that all of a node's GPUs are in. A lone machine has none, even with NVSwitches."""
    if not facts.gpus or not all(gpu.fabric and gpu.fabric.cluster for gpu in facts.gpus):
        return None
    domain, *others = domains_of(facts)
    return None if others else domain


def chassis_of(facts: Facts) -> str | None:
    return next((each.chassis for each in fabrics_of(facts) if each.chassis), None)


def tray_of(facts: Facts) -> int | None:
    return next((each.tray for each in fabrics_of(facts) if each.tray is not None), None)


def trouble_of(facts: Facts) -> str:
    """What is wrong with a node's fabric, in words. Empty if nothing is known to be."""
    fabrics = fabrics_of(facts)
    if not fabrics:
        return ""
    counts = {
        "could not join the fabric": sum(each.state == "failed" for each in fabrics),
        "reported an unhealthy fabric": sum(each.health == "unhealthy" for each in fabrics),
        "reported limited fabric bandwidth": sum(each.health == "limited" for each in fabrics),
    }
    said = [f"{count} of its {len(facts.gpus)} GPUs {text}" for text, count in counts.items() if count]
    return "; ".join(said + ["its GPUs are in different NVLink domains"] * (len(domains_of(facts)) > 1))


def with_fabrics(facts: Facts, fabrics: Iterable[Fabric | None]) -> Facts:
    """The facts with these values, one for each GPU."""
    return replace(facts, gpus=tuple([replace(gpu, fabric=new) for gpu, new in zip(facts.gpus, fabrics, strict=True)]))


def without_fabric(facts: Facts) -> Facts:
    return with_fabrics(facts, [None] * len(facts.gpus)) if fabrics_of(facts) else facts


def with_stored_fabric(stored: Facts, fresh: Facts) -> Facts:
    """Keep the stored values where the fresh ones are unknown, as they are while the fabric starts."""
    known = {(gpu.pci, gpu.model): gpu.fabric for gpu in stored.gpus if gpu.fabric}
    if not known:
        return fresh
    return with_fabrics(fresh, [_latest_known(known.get((gpu.pci, gpu.model)), gpu.fabric) for gpu in fresh.gpus])


def _latest_known(stored: Fabric | None, fresh: Fabric | None) -> Fabric | None:
    if stored is None or fresh is None:
        return fresh or stored
    if fresh.state == "starting":
        return stored
    if fresh.state == "failed":
        # A tray that cannot join is down, and keeps its place.
        fresh = replace(fresh, cluster=stored.cluster, clique=stored.clique)
    return fresh if fresh.chassis else replace(fresh, chassis=stored.chassis, tray=stored.tray)


def shared_by_rack(fabric: Fabric | None) -> Fabric | None:
    """The part that Slurm's blocks depend on. All trays of a rack have the same."""
    if fabric is None or not fabric.cluster:
        return None
    return Fabric(cluster=fabric.cluster, clique=fabric.clique, chassis=fabric.chassis)
