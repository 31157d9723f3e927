"""Hold the nodes whose lines do not fit their machine, in ways that the facts of one node do not show."""

from collections import defaultdict
from collections.abc import Iterator

from gresgen.facts.schema import Facts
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
