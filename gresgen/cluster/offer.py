"""What each node offers its users under a set of Slurm files."""

import functools
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from gresgen.cluster import merge
from gresgen.cluster.binding import binding_of
from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.partitions import partitions_of
from gresgen.cluster.placement import Placement, placement_of
from gresgen.cluster.slurm_conf import NodeLine
from gresgen.cluster.view import ClusterView
from gresgen.common.binding import follow_jobs, possible_orders
from gresgen.common.content import to_bytes
from gresgen.common.gpu_types import wrong_types
from gresgen.common.gres_flags import ENV_FLAGS, NO_ENV, VENDOR_OF_DETECTOR, flags_of
from gresgen.common.gres_values import GresRequest
from gresgen.common.node_cores import COUNT_KEYS, NodeLineTopology, whole_sockets
from gresgen.common.ownership import is_ours
from gresgen.common.slurm_releases import NEWEST, Since
from gresgen.common.slurm_syntax import span
from gresgen.common.vendors import VENDORS
from gresgen.formats.slurm_node_line import LIST_KEYS

# The detectors through which Slurm records how much of a GPU a job used.
ACCOUNTING_DETECTORS = ("nvml", "rsmi", "full")
_NOT_PARAMETERS = {*COUNT_KEYS, *LIST_KEYS, "gres", "realmemory", "feature", "features"}


class BoundGpu(NamedTuple):
    """One GPU at its place in the GRES index. `cores` is a bit mask."""

    file: str
    cores: int | None
    links: tuple[int, ...] | None


class TypedCards(NamedTuple):
    """Which cards the Types of a node stand for. Each pair is a PCI address and a Type."""

    # By the device files of the lines.
    listed: frozenset[tuple[str, str]]
    # Those, and the cards that a job may land on when it is not confined.
    reached: frozenset[tuple[str, str]]
    # Whether a Type plainly stands for a card of another model.
    are_crossed: bool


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
    has_mig_instances: bool
    placement: Placement | None
    has_accounting: bool
    # Whether every GPU job is held to its GPU's cores, without asking for that.
    enforces_cores: bool
    # For each Type, and "" for any: the largest share of the node's cores that is near one GPU, near two, and so on.
    # Slurm refuses some jobs that need more. Empty if no GPU job runs, and None if the facts do not tell.
    near_cores: tuple[tuple[str, tuple[Fraction, ...]], ...] | None
    # None unless the node has several Types, and its facts tell the cards.
    typed_cards: TypedCards | None
    # The flags of the variables that tell a job its GPUs. None if that is not known.
    env_flags: frozenset[str] | None
    # Those that its GPU lines spell out, if slurmd cannot take others at a reconfigure. Else None.
    flags_until_restart: frozenset[str] | None
    # The count of each Type in gres.conf, if Gres= leaves some of those GPUs out.
    listed_with_surplus: tuple[tuple[str, int], ...]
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
    finds_gpus = node.autodetect_unknown or bool(node.detected)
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
        has_mig_instances=any(len(gpu.files) > 1 for gpu in node.gpus),
        placement=placement_of(node),
        has_accounting=node.detector in ACCOUNTING_DETECTORS and finds_gpus and not _has_invalid_cores(node),
        enforces_cores=enforced and (node.detector is not None or any(gpu.cores for gpu in node.gpus)),
        near_cores=_near_cores(node),
        typed_cards=_typed_cards(node),
        env_flags=_env_flags(node),
        flags_until_restart=_flags_until_restart(node),
        listed_with_surplus=tuple(_listed_with_surplus(node).items()),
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


def _has_invalid_cores(node: SlurmNodeView) -> bool:
    """Whether the controller surely refuses the node for its Cores=, so that its users have nothing to lose."""
    topology = node.topology
    if topology is None or node.release.assumed or not node.release.controller_has(Since.WHOLE_SOCKETS):
        return False
    masks = filter(None, {gpu.cores for gpu in node.gpus})
    return any(mask >> topology.cores or mask != sum(whole_sockets(mask, topology.cores_per_socket)) for mask in masks)


def _near_cores(node: SlurmNodeView) -> tuple[tuple[str, tuple[Fraction, ...]], ...] | None:
    topology = node.topology
    if topology is None or _has_invalid_cores(node):
        return ()
    if node.autodetect_unknown:
        return None if topology.sockets > 1 else ()
    masks: dict[str, list[int]] = {}
    for gpu in (gpu for gpu in node.gpus if gpu.cores != 0):
        # The controller goes by whole sockets, and drops a Cores= that is out of range.
        cores = gpu.cores if gpu.cores and not gpu.cores >> topology.cores else span(0, topology.cores)
        for name in {"", gpu.type or ""}:
            masks.setdefault(name, []).append(sum(whole_sockets(cores, topology.cores_per_socket)))
    return tuple((name, _widest_unions(tuple(masks[name]), topology.cores)) for name in sorted(masks))


@functools.lru_cache(maxsize=1 << 10)
def _widest_unions(masks: tuple[int, ...], cores: int) -> tuple[Fraction, ...]:
    """The share of all cores that the best one of these masks covers, then the best two, and so on."""
    shares, covered, distinct = [], 0, sorted(set(masks))
    for _ in masks:
        covered = max((covered | mask for mask in distinct), key=int.bit_count)
        shares.append(Fraction(covered.bit_count(), cores))
    return tuple(shares)


def _typed_cards(node: SlurmNodeView) -> TypedCards | None:
    if node.hardware is None or len({gpu.type for gpu in node.gpus if gpu.cores != 0}) < 2:
        return None
    binding = binding_of(node)
    orders = possible_orders(binding.cards, binding.environment.in_pci_order)
    jobs = [job for order in orders for job in follow_jobs(binding, order, bool(node.confined))]
    whole = [job for job in jobs if not job.given.mig_mode]
    listed = frozenset((job.given.pci, job.gpu.type or "") for job in whole)
    reached = listed.union((job.runs_on.pci, job.gpu.type or "") for job in whole if job.runs_on)
    return TypedCards(listed, reached, bool(wrong_types([(job.gpu.type, job.given.model) for job in whole])))


def _written_env_flags(node: SlurmNodeView) -> frozenset[str]:
    lines = node.lines_of.get("gpu", ())
    return flags_of(lines[0].entry.flags or "", node.version) & {NO_ENV, *ENV_FLAGS} if lines else frozenset()


def _flags_until_restart(node: SlurmNodeView) -> frozenset[str] | None:
    keeps_them = node.lines_of.get("gpu") and not node.release.slurmd_has(Since.RECONFIGURE_TAKES_NEW_FLAGS)
    return _written_env_flags(node) if keeps_them else None


def _env_flags(node: SlurmNodeView) -> frozenset[str] | None:
    if written := _written_env_flags(node):
        return written.intersection(ENV_FLAGS)
    if node.detector:
        vendor = VENDOR_OF_DETECTOR.get(node.detector)
        return flags_of(VENDORS[vendor].slurm_env_flag, node.version) if vendor else None
    return flags_of(",".join(ENV_FLAGS), node.version) if node.gpus else None


def _listed_with_surplus(node: SlurmNodeView) -> Counter[str]:
    counts: Counter[str] = Counter()
    if "gpu" in node.matched and node.matched["gpu"].surplus:
        for line in node.lines_of["gpu"]:
            counts[line.entry.type or ""] += line.entry.count or 0
    return counts


def _gres_details(node: SlurmNodeView) -> Iterator[str]:
    # The lines of a GRES that the node does not offer mean nothing to its users.
    for name in node.requests:
        for _, entry, _ in node.lines_of.get(name, ()):
            # CountOnly only spares slurmd the search for a plugin.
            flags = flags_of(entry.flags or "", node.version) - {"countonly"}
            yield from (f"{name} Flags={flag}" for flag in flags)
            if node.version > NEWEST:
                yield from (f"{name} {key}={value}" for key, value in entry.newer_pairs.items())
            if name != "gpu" and not node.is_shared(name):
                cores = f" Cores={entry.cores}" if entry.cores else ""
                yield from (f"{name} File={path}{cores}" for path in entry.paths)
    written = node.line.spec.pairs.get("gres", "") if node.line else ""
    for entry_text in written.split(","):
        if ":no_consume" in entry_text:
            yield f"{entry_text.partition(':')[0]} no_consume"
