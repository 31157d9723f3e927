"""Rules that compare Slurm's view of a node with its facts. The rules on its binding are in binding.py."""

import re

from gresgen.cluster import placement
from gresgen.cluster.node import SlurmNodeView
from gresgen.common import memory
from gresgen.common.autodetect import GresRecord
from gresgen.common.slurm_releases import Since
from gresgen.formats.problems import clip
from gresgen.lint.findings import Hits, RuleSet
from gresgen.normalize.model import Gpu

RULES: RuleSet[SlurmNodeView] = RuleSet("Slurm's files against the facts")


def _with_cards(node: SlurmNodeView) -> list[tuple[GresRecord, Gpu]]:
    """Those of Slurm's GPUs whose card is known."""
    return [(record, gpu) for record in node.gpus if node.hardware and (gpu := node.hardware.gpu_of(record))]


@RULES.warning(
    reason="Those GPUs are open to every job.",
    fix="Set ConstrainDevices=yes with TaskPlugin=task/cgroup. Then list both vendors' GPUs "
    "(slurm.constrain_devices: true).",
)
def vendor_unlisted(node: SlurmNodeView) -> Hits:
    if node.hardware and len(node.hardware.vendors) > 1 and not node.autodetect_unknown:
        pairs = _with_cards(node)
        if pairs and len(pairs) == len(node.gpus):
            for vendor in node.hardware.vendors - {gpu.vendor for _, gpu in pairs}:
                yield node.place, f"none of its {vendor} GPUs is listed"


@RULES.drained(fix="Count sockets, cores and threads as slurmd -C does, or render the node line.")
def cpus_too_few(node: SlurmNodeView) -> Hits:
    line, hardware = node.line, node.hardware
    if line and hardware and hardware.cores and not hardware.config_overrides:
        written, online = line.spec.topology.cpus, hardware.cores.counted.online_cpus
        if written > online:
            yield line.place, f"the line makes {written} CPUs, and the node has {online}"


@RULES.drained(fix="Lower RealMemory, or take it out of slurm.node_parameters so that gresgen writes it.")
def memory_too_high(node: SlurmNodeView) -> Hits:
    if not (node.line and node.hardware and (has := node.hardware.memory_mib)) or node.hardware.config_overrides:
        return
    needed = node.line.spec.real_memory
    percent = re.search(r"node_reg_mem_percent=([0-9]{1,3})", node.slurm_conf.value("slurmctldparameters").lower())
    if percent and node.release.controller_has("22.05") and 0 < int(percent[1]) <= 100:
        needed = needed * int(percent[1]) // 100
    # The facts are rounded down, so a figure that rounds to theirs may be right.
    if memory.rounded(needed) > has:
        yield node.line.place, f"RealMemory={node.line.spec.real_memory} is more than the node's {has} MiB or so"


@RULES.warning(
    reason="Slurm reads Cores= by the node line, so the numbers do not mean the hardware's cores.",
    fix="Count sockets, cores and threads as slurmd -C does, or render the node line.",
)
def topology_differs(node: SlurmNodeView) -> Hits:
    real = node.hardware and node.hardware.topology
    if node.topology and real and node.topology.cores != real.cores and any(gpu.cores for gpu in node.gpus):
        yield node.place, f"the line makes {node.topology.cores} cores, and the node has {real.cores}"


@RULES.warning(
    reason="Slurm picks badly linked GPUs for jobs that take several.",
    fix="In Links=, write the number of links to each GPU, in Slurm's order.",
)
def links_wrong(node: SlurmNodeView) -> Hits:
    pairs = _with_cards(node)
    if node.autodetect_unknown or len(pairs) < len(node.gpus):
        return
    lanes = placement.lanes_of([gpu for _, gpu in pairs], node.release.controller)
    if not lanes or all(record.links in (None, real) for (record, _), real in zip(pairs, lanes, strict=True)):
        return
    steered = placement.steering(lanes) if placement.prefers_fewest_links(node.release.controller) else lanes
    for (record, gpu), real, other in zip(pairs, lanes, steered, strict=True):
        if record.links and record.links not in (real, other) and not record.detected_gpu:
            # Behind a switch all pairs are alike. Any number does, and so does 0 until jobs can demand links.
            numbers = set(record.links) - {-1}
            if not (gpu.switch_lanes and len(numbers) == 1 and (max(numbers) > 0 or max(real) == 0)):
                yield record.place, f"the hardware has Links={clip(','.join(map(str, real)))} for {record.files[0]}"


@RULES.warning(
    before=Since.AUTODETECT_MAY_FAIL,
    reason="These releases exit if the vendor's library is not installed.",
    fix="Limit AutoDetect with NodeName= to the nodes that have such GPUs.",
)
def autodetect_without_gpus(node: SlurmNodeView) -> Hits:
    if node.autodetect_line and node.detector and not node.autodetect_unknown and node.detected is None:
        yield node.autodetect_line.place, f"the facts show no GPU for AutoDetect={node.detector}"


@RULES.warning(
    reason="Order, cores and links could not be compared with the hardware.",
    fix="Collect the facts on the node, or import a capture that has the minors.",
)
def facts_lack_minors(node: SlurmNodeView) -> Hits:
    if node.hardware and node.hardware.lacks_minors and len(_with_cards(node)) < len(node.gpus):
        yield node.place, "the facts do not say which GPU each File is"
