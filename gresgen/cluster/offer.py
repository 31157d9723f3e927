"""What each node offers its users under a set of Slurm files."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gresgen.cluster import merge
from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.partitions import partitions_of
from gresgen.cluster.slurm_conf import NodeLine
from gresgen.cluster.view import ClusterView
from gresgen.common.content import to_bytes
from gresgen.common.gres_flags import flags_of
from gresgen.common.gres_values import GresRequest
from gresgen.common.node_cores import COUNT_KEYS, NodeLineTopology
from gresgen.common.ownership import is_ours
from gresgen.common.slurm_syntax import span
from gresgen.formats.slurm_node_line import LIST_KEYS

# The detectors through which Slurm records how much of a GPU a job used.
ACCOUNTING_DETECTORS = ("nvml", "rsmi", "full")
_NOT_PARAMETERS = {*COUNT_KEYS, *LIST_KEYS, "gres", "realmemory", "feature", "features"}


class BoundGpu(NamedTuple):
    """One GPU at its place in the GRES index. `cores` is a bit mask."""

    file: str
    cores: int | None
    links: tuple[int, ...] | None


class Registration(NamedTuple):
    """What slurmd reports and the controller checks: the CPU layout and Gres=."""

    topology: NodeLineTopology
    requests: frozenset[GresRequest]

    @classmethod
    def of(cls, line: NodeLine) -> "Registration":
        return cls(line.spec.topology, frozenset(line.spec.requests))


class ClassOffer(NamedTuple):
    """What equal nodes offer. The fields from `cpus` to `registration` are empty where no node line was read."""

    # Each Type, or "" for none, with the number of its GPUs that jobs can get.
    gpus: tuple[tuple[str, int], ...]
    # Each "name" or "name:type" with its amount.
    other_gres: tuple[tuple[str, int], ...]
    cpus: int | None
    threads_per_core: int | None
    memory: str | None
    parameters: frozenset[tuple[str, str]]
    registration: Registration | None
    # The rest comes from gres.conf. The details are flags, and the files and cores of other GRES.
    gres_details: frozenset[str]
    # None if AutoDetect is on, and the facts do not tell what it finds.
    binding: tuple[BoundGpu, ...] | None
    has_accounting: bool
    # Whether every GPU job is held to its GPU's cores, without asking for that.
    enforces_cores: bool
    # Whether the node has several sockets, and a GPU has only some of the cores. Slurm then refuses some large jobs.
    ties_gpus_to_sockets: bool
    # Whether the node has several sockets, and each GPU's Cores= is all of them. That is as free as no Cores=.
    gpus_have_all_cores: bool
    # For shard and mps, the most that one GPU has. A job's shares come from one GPU.
    largest_shares: tuple[tuple[str, int], ...]
    # Where Gres= gives shares no Type: what the GPUs of each Type have, by a name such as shard:a100.
    shares_by_type: tuple[tuple[str, int], ...]


class NodeOffer(NamedTuple):
    shared: ClassOffer
    # NodeAddr and the other parameters that differ between the nodes of one line.
    own_parameters: frozenset[tuple[str, str]]
    partitions: frozenset[str]


def offers_of(view: ClusterView) -> dict[str, NodeOffer]:
    """What each node of the view offers, by name."""
    partitions: dict[str, list[str]] = {}
    for partition in partitions_of(view.slurm_conf):
        for name in partition.members if view.only is None else partition.members.intersection(view.only):
            partitions.setdefault(name, []).append(partition.name)
    lists = {id(line): line.lists_by_node() for line in view.slurm_conf.node_lines}
    offers = {}
    for names, node, _ in view.node_classes():
        shared, listed = class_offer(node), lists.get(id(node.line), {})
        for name in names:
            own = frozenset((key, by_node[name]) for key, by_node in listed.items() if name in by_node)
            offers[name] = NodeOffer(shared, own, frozenset(partitions.get(name, ())))
    return offers


def class_offer(node: SlurmNodeView) -> ClassOffer:
    other_gres: Counter[str] = Counter()
    for name in node.requests.keys() - {"gpu"}:
        for request in node.requests[name]:
            other_gres[f"{name}:{request.type}" if request.type else name] += request.amount
    shares = {
        name: merge.shares(matched.records, node.gpus)
        for name, matched in node.matched.items()
        if node.is_shared(name) and node.gpus
    }
    pairs = node.line.spec.pairs if node.line else {}
    parameters = {(key, value) for key, value in pairs.items() if key not in _NOT_PARAMETERS}
    if node.line:
        parameters |= {("features", feature) for feature in node.line.spec.features if feature}
    binding = tuple(BoundGpu(gpu.files[-1], gpu.cores, gpu.links) for gpu in node.gpus)
    enforced = "enforce_binding_gres" in node.slurm_conf.value("selecttypeparameters").lower()
    return ClassOffer(
        gpus=tuple(_open_gpus(node).items()),
        other_gres=tuple(sorted((+other_gres).items())),
        cpus=node.line.spec.cpus if node.line else None,
        threads_per_core=node.line.spec.topology.threads if node.line else None,
        memory=pairs.get("realmemory"),
        parameters=frozenset(parameters),
        registration=Registration.of(node.line) if node.line else None,
        gres_details=frozenset(_gres_details(node)),
        binding=None if node.autodetect_unknown else binding,
        has_accounting=node.detector in ACCOUNTING_DETECTORS and (node.autodetect_unknown or bool(node.detected)),
        enforces_cores=enforced and (node.detector is not None or any(gpu.cores for gpu in node.gpus)),
        ties_gpus_to_sockets=_ties_gpus_to_sockets(node),
        gpus_have_all_cores=_gpus_have_all_cores(node),
        largest_shares=tuple((name, max(amounts)) for name, amounts in shares.items()),
        shares_by_type=tuple(_shares_by_type(node, shares).items()),
    )


def _open_gpus(node: SlurmNodeView) -> Counter[str]:
    """The number of GPUs of each Type that jobs can get. A GPU with an empty Cores= is withheld."""
    counts: Counter[str] = Counter()
    for request in node.requests.get("gpu", ()):
        counts[request.type or ""] += request.amount
    withheld = Counter(gpu.type or "" for gpu in node.gpus if gpu.cores == 0)
    if withheld and is_ours(to_bytes(node.lines[0].place.source.text[:1024])):
        # Adopt's edit of Gres= is taken back before a removal. Gres= then no longer counts the withheld cards, whose
        # lines are still there. The cards whose places they take were open to jobs all along.
        withheld -= Counter(line.entry.type or "" for line in node.matched["gpu"].surplus if line.entry.cores != "")
    return counts - withheld


def _shares_by_type(node: SlurmNodeView, shares: dict[str, list[int]]) -> Counter[str]:
    amounts: Counter[str] = Counter()
    if len(node.gpus) != node.configured_count("gpu"):
        return amounts
    for name, by_gpu in shares.items():
        if not any(request.type for request in node.requests.get(name, ())):
            for gpu, amount in zip(node.gpus, by_gpu, strict=True):
                if gpu.type:
                    amounts[f"{name}:{gpu.type}"] += amount
    return amounts


def _ties_gpus_to_sockets(node: SlurmNodeView) -> bool:
    topology = node.topology
    if topology is None or topology.sockets < 2:
        return False
    return node.autodetect_unknown or any(gpu.cores and gpu.cores.bit_count() < topology.cores for gpu in node.gpus)


def _gpus_have_all_cores(node: SlurmNodeView) -> bool:
    if node.topology is None or node.topology.sockets < 2:
        return False
    return {gpu.cores for gpu in node.gpus} - {None, 0} == {span(0, node.topology.cores)}


def _gres_details(node: SlurmNodeView) -> Iterator[str]:
    # The lines of a GRES that the node does not offer mean nothing to its users.
    for name in node.requests:
        for _, entry, _ in node.lines_of.get(name, ()):
            # CountOnly only spares slurmd the search for a plugin.
            flags = flags_of(entry.flags or "", node.version) - {"countonly"}
            yield from (f"{name} Flags={flag}" for flag in flags)
            if name != "gpu" and not node.is_shared(name):
                cores = f" Cores={entry.cores}" if entry.cores else ""
                yield from (f"{name} File={path}{cores}" for path in entry.paths)
    written = node.line.spec.pairs.get("gres", "") if node.line else ""
    for entry_text in written.split(","):
        if ":no_consume" in entry_text:
            yield f"{entry_text.partition(':')[0]} no_consume"
