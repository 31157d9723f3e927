"""Choose the nodes to check."""

from collections import defaultdict
from collections.abc import Mapping

from gresgen.errors import GresgenError, printable
from gresgen.facts.schema import Facts
from gresgen.formats.problems import clip
from gresgen.normalize.fleet import normalize
from gresgen.util.hostlist import HostlistError, expand, fold, natural_key
from gresgen.verify import controller
from gresgen.verify.controller import SlurmNode
from gresgen.verify.srun_options import SrunOptions


def named_nodes(listed: str, nodes: Mapping[str, SlurmNode]) -> list[list[SlurmNode]]:
    """A group of one for each node in the host list."""
    try:
        names = sorted(set(expand(listed)), key=natural_key)
    except HostlistError as error:
        raise GresgenError(printable(f"--nodes {clip(listed)}: {error}")) from error
    if unknown := [name for name in names if name not in nodes]:
        raise GresgenError(printable(f"--nodes: Slurm has no node {clip(fold(unknown), 200)}"))
    if not names:
        raise GresgenError("--nodes: the list is empty")
    return [[nodes[name]] for name in names]


def kinds_of_nodes(
    nodes: Mapping[str, SlurmNode], facts: Mapping[str, Facts], options: SrunOptions
) -> list[list[SlurmNode]]:
    """Group the GPU nodes that the options reach. Each group starts with the node to check, an idle one if it can."""
    reached = [node for node in nodes.values() if node.gpu_count]
    if options.partitions:
        reached = [node for node in reached if not set(node.partitions).isdisjoint(options.partitions)]
    if options.reservations:
        reserved = controller.reserved_nodes(options.reservations)
        reached = [node for node in reached if node.name in reserved]
    if not reached:
        where = " in that partition or reservation" if options.partitions or options.reservations else ""
        raise GresgenError(f"no node{where} has a gpu in its Gres=, so there is nothing to check")
    known = normalize(facts.values()).nodes
    kinds: defaultdict[object, list[SlurmNode]] = defaultdict(list)
    for node in sorted(reached, key=lambda node: natural_key(node.name)):
        kinds[_kind(node), known[node.name].hardware if node.name in known else None].append(node)
    in_reservation = bool(options.reservations)
    return [sorted(kind, key=lambda node: bool(node.why_unavailable(in_reservation))) for kind in kinds.values()]


def _kind(node: SlurmNode) -> object:
    """A node that is down has not told its architecture, its version or its GPUs' sockets, so those do not count."""
    return (*node.gpu_requests, *(node.number(key) for key in ("Sockets", "CoresPerSocket", "ThreadsPerCore")))
