"""Rules about Cores= that need only the node line."""

import functools
import re
from collections import Counter
from collections.abc import Iterator

from gresgen.cluster.node import SlurmNodeView
from gresgen.common.autodetect import GresRecord
from gresgen.common.node_cores import NodeLineTopology, format_mask, whole_sockets
from gresgen.common.slurm_releases import Since
from gresgen.common.slurm_syntax import core_mask, span
from gresgen.formats.problems import clip
from gresgen.lint.findings import Hits, RuleSet

RULES: RuleSet[SlurmNodeView] = RuleSet("Cores")

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_RANGE_FIX = "Use Slurm's core numbers, which count socket by socket and leave threads out, and not Linux CPU numbers."


def described(record: GresRecord) -> str:
    return f"{'the detected ' if record.detected_gpu else ''}Cores={clip(format_mask(record.cores or 0))}"


def _with_cores(node: SlurmNodeView) -> Iterator[tuple[GresRecord, int, NodeLineTopology]]:
    for _, records in node.devices():
        for record in records:
            if record.cores and node.topology:
                yield record, record.cores, node.topology


def _in_range(node: SlurmNodeView) -> Iterator[tuple[GresRecord, int, NodeLineTopology]]:
    return (each for each in _with_cores(node) if not each[1] >> each[2].cores)


@functools.lru_cache(maxsize=1 << 12)
def _is_plain(text: str) -> bool:
    parts = (_RANGE.fullmatch(part) for part in text.removeprefix("[").removesuffix("]").split(","))
    return all(part and int(part[1]) <= int(part[2] or part[1]) for part in parts)


@RULES.warning(
    reason="Slurm skips what it does not understand, and reads an empty item as core 0.",
    fix="Write ascending ranges such as 0-15,32-47.",
)
def cores_malformed(node: SlurmNodeView) -> Hits:
    for place, entry, _ in node.lines:
        if entry.cores and not _is_plain(entry.cores):
            read_as = clip(format_mask(core_mask(entry.cores))) or "none"
            yield place, f"Slurm reads Cores={clip(entry.cores)} as {read_as}"


@RULES.fatal(reason="The controller reads gres.conf for cloud nodes, and exits.", fix=_RANGE_FIX)
def cloud_cores_out_of_range(node: SlurmNodeView) -> Hits:
    if not node.cloud:
        return
    for record, cores, topology in _with_cores(node):
        if cores >> topology.cpus:
            yield record.place, f"{described(record)} is beyond the cloud node's {topology.cpus} CPUs"


@RULES.drained(since="24.11", fix=_RANGE_FIX)
def cores_out_of_range(node: SlurmNodeView) -> Hits:
    for record, cores, topology in _with_cores(node):
        if cores >> topology.cores:
            yield record.place, f"{described(record)} is beyond the node's cores, 0-{topology.cores - 1}"


@RULES.misbound(
    before="24.11",
    reason="Slurm drops the affinity, so jobs run on cores far from their GPU. From 24.11 it drains the node.",
    fix=_RANGE_FIX,
)
def cores_dropped(node: SlurmNodeView) -> Hits:
    # On one socket no core is far.
    return cores_out_of_range(node) if node.topology and node.topology.sockets > 1 else ()


@RULES.warning(
    before="24.11",
    reason="On one socket that costs nothing yet, but from 24.11 Slurm drains the node.",
    fix=_RANGE_FIX,
)
def cores_out_of_range_later(node: SlurmNodeView) -> Hits:
    return cores_out_of_range(node) if node.topology and node.topology.sockets == 1 else ()


@RULES.drained(
    since=Since.WHOLE_SOCKETS,
    fix="Write the whole socket in a static line, or use SlurmdParameters=numa_node_as_socket and count sockets so.",
)
def cores_part_of_socket(node: SlurmNodeView) -> Hits:
    for record, cores, topology in _in_range(node):
        sockets = sum(whole_sockets(cores, topology.cores_per_socket))
        if cores != sockets:
            whole = clip(format_mask(sockets))
            yield record.place, f"{described(record)} is only a part of {whole}, its sockets' cores"


@RULES.drained(
    since=Since.ONE_SOCKET_OR_ALL,
    reason="The controller takes one socket or all of them, and drains the node.",
    fix="Write one socket's cores, or leave Cores= out. Check the sockets on the node line.",
)
def cores_several_sockets(node: SlurmNodeView) -> Hits:
    for record, cores, topology in _in_range(node):
        sockets = whole_sockets(cores, topology.cores_per_socket)
        if cores == sum(sockets) and 1 < len(sockets) < topology.sockets:
            yield record.place, f"{described(record)} is {len(sockets)} of the node's {topology.sockets} sockets"


@RULES.drained(
    since="24.11",
    fix="Set RestrictedCoresPerGPU only for nodes whose GPUs have Cores=, and leave each GPU that many of its own.",
)
def restricted_cores_unmet(node: SlurmNodeView) -> Hits:
    wanted = node.line.spec.restricted_cores if node.line else 0
    if not wanted or (node.autodetect_unknown and node.configured_count("gpu")):
        return
    if not node.tells_gpus_apart():
        yield node.place, f"RestrictedCoresPerGPU={wanted} is set, and no GPU has Cores"
    for cores, gpus in Counter(gpu.cores for gpu in node.gpus).items():
        if cores and cores.bit_count() < wanted * gpus:
            yield node.place, f"the GPUs at Cores={clip(format_mask(cores))} need {wanted * gpus} restricted cores"


@RULES.drained(
    reason="select/linear gives a job the whole node, and refuses one whose GPUs are not near all of its cores.",
    fix="Leave Cores= and AutoDetect out (slurm.cores: false), or set SelectType=select/cons_tres.",
)
def cores_under_linear(node: SlurmNodeView) -> Hits:
    topology = node.line.spec.topology if node.line else None
    if not topology or not node.slurm_conf.select_type(node.release.controller).endswith("linear"):
        return
    # Slurm drops a list that is out of range, and an empty one withholds its GPU.
    narrow = [gpu for gpu in node.gpus if gpu.cores and gpu.cores < span(0, topology.cores)]
    served_types = {gpu.type for gpu in node.gpus if gpu.cores is None or gpu.cores >= span(0, topology.cores)}
    if refused := next((gpu for gpu in narrow if gpu.type not in served_types), None):
        yield refused.place, f"under select/linear, {described(refused)} makes Slurm refuse a job with one GPU"


@RULES.warning(
    reason="Slurm takes a GPU without Cores= for near to every core.",
    fix="Put Cores= on all of the node's gpu lines.",
)
def cores_on_some_lines(node: SlurmNodeView) -> Hits:
    if not node.detector and any(gpu.cores for gpu in node.gpus):
        for gpu in node.gpus:
            if gpu.cores is None:
                yield gpu.place, "the line has no Cores, and other gpu lines do"
