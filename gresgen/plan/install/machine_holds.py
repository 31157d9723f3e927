"""Hold the nodes whose lines do not fit their machine, in ways that the facts of one node do not show."""

from collections import defaultdict
from collections.abc import Iterator, Set

from gresgen.cluster.offer import NodeOffer
from gresgen.common.slurm_syntax import DEFAULT_TMP_FS
from gresgen.facts.schema import Facts
from gresgen.formats.slurm_node_line import number_of
from gresgen.holds import Hold
from gresgen.plan.causes import InstallCause
from gresgen.plan.install.slurm import SlurmPlan


def for_shared_machines(plan: SlurmPlan) -> Iterator[tuple[str, Hold]]:
    """Hold each node that shares its machine with another GPU node. gresgen would give it all the cards of both."""
    shared = {name for names in _nodes_by_machine(plan).values() if len(names) > 1 for name in names}
    fleet = plan.attempt.fleet
    for name in shared.intersection(fleet.nodes) - plan.attempt.held:
        if name in plan.texts.managed or any(gpu.withheld for gpu in fleet.nodes[name].hardware.gpus):
            yield name, InstallCause.SHARED_MACHINE.hold()


def _nodes_by_machine(plan: SlurmPlan) -> dict[tuple[str, str], set[str]]:
    """A machine is told by a GPU's UUID, or by NodeHostname. Stored facts do not count, since cards get moved."""
    nodes: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for name, host in plan.attempt.known.hosts.items():
        for gpu in host.facts.gpus if isinstance(host.facts, Facts) else ():
            if gpu.uuid:
                nodes["uuid", gpu.uuid].add(name)
    for line in plan.review.reference.view_after.slurm_conf.node_lines:
        if any(request.name == "gpu" for request in line.spec.requests):
            hostnames = line.lists_by_node().get("nodehostname", {})
            for name in line.names:
                nodes["hostname", hostnames.get(name, name)].add(name)
    return nodes


def for_tmp_disk(plan: SlurmPlan, changing: Set[str]) -> Iterator[tuple[str, Hold]]:
    """Hold each node whose TmpDisk would rise above what it has, or that the run would have to visit to know."""
    known = plan.attempt.known
    for name in changing:
        comparison = plan.review.of_controller(name)
        had, wanted = (_tmp_disk(offers.get(name)) for offers in (comparison.offers_before, comparison.offers_after))
        conf = plan.review.read_by(name).view_after.slurm_conf
        if wanted <= had or "config_overrides" in conf.value("slurmdparameters").lower():
            continue
        folder = conf.value("tmpfs") or DEFAULT_TMP_FS
        if name in known.hosts:
            size = known.hosts[name].before.tmp_disk_mib.get(folder, wanted)
            if size < wanted:
                yield name, InstallCause.TMP_DISK_TOO_SMALL.hold(wanted=wanted, folder=folder, size=size)
        elif name in known.baselines.entries and not plan.attempt.fleet.nodes[name].hardware.is_borrowed:
            yield name, InstallCause.NODE_MISSING.hold()


def _tmp_disk(offer: NodeOffer | None) -> int:
    written = dict(offer.shared.parameters).get("tmpdisk") if offer else None
    return (written and number_of("tmpdisk", written)) or 0
