"""Rules that compare Slurm's view of a node with its facts. Slurm itself reports few of these."""

import re
from collections import Counter

from gresgen.cluster import values
from gresgen.cluster.gpu_types import types_alternate, wrong_types
from gresgen.cluster.hardware import ActualHardware
from gresgen.cluster.merge import GresRecord
from gresgen.cluster.node import SlurmNodeView
from gresgen.common import memory
from gresgen.common.slurm_releases import Since
from gresgen.common.vendors import NVIDIA
from gresgen.formats.problems import clip
from gresgen.lint.findings import Hits, RuleSet
from gresgen.lint.rules.affinity import described, whole_sockets
from gresgen.normalize.model import Gpu


class Comparison:
    """A merged node, with the real GPU behind each of its records."""

    def __init__(self, node: SlurmNodeView, hardware: ActualHardware) -> None:
        self.node, self.hardware = node, hardware
        self.pairs = [(record, gpu) for record in node.gpus if (gpu := hardware.gpu_of(record))]
        # A path of the site's own making may be any of the GPUs.
        self.is_complete = not node.autodetect_unknown and len(self.pairs) == len(node.gpus)
        # Where nothing tells, what is wrong only for unconfined jobs is no error.
        self.is_unconfined = node.confined is False


RULES: RuleSet[Comparison] = RuleSet("Slurm's files against the facts")

_CONSTRAINED = "ConstrainDevices=yes with TaskPlugin=task/cgroup"


@RULES.misbound(
    reason="Slurm gives a job a number from its own order, and CUDA reads that number in the hardware's. So the job "
    "can run on another GPU than the one that Slurm reserved.",
    fix="Give each GPU its own line, in the hardware's order, and list the Types in Gres= in that order too. If two "
    "Types would alternate, leave the Types out.",
)
def gpu_order(comparison: Comparison) -> Hits:
    for vendor in comparison.hardware.vendors:
        listed = [(record, gpu) for record, gpu in comparison.pairs if gpu.vendor == vendor and not gpu.mig_mode]
        right = sorted(listed, key=lambda pair: pair[1].index)
        if not comparison.is_unconfined and _types_alternate(right) and not _types_alternate(listed):
            # Slurm must group alternating types, and confined jobs do not suffer from it.
            slurm_types = [record.type for record, _ in listed]
            right.sort(key=lambda pair: slurm_types.index(pair[0].type))
        first = next((ours[0] for ours, theirs in zip(listed, right, strict=True) if ours is not theirs), None)
        if first:
            yield first.place, f"Slurm's order is {_file_names(listed)}, and the hardware's is {_file_names(right)}"


def _types_alternate(pairs: list[tuple[GresRecord, Gpu]]) -> bool:
    return types_alternate([record.type for record, _ in pairs])


def _file_names(pairs: list[tuple[GresRecord, Gpu]]) -> str:
    return clip(" ".join(record.files[0].rpartition("/")[2] for record, _ in pairs), 200)


@RULES.misbound(
    before=Since.GPUS_NAMED_BY_INDEX,
    reason="These releases tell a job the digits of File=, which CUDA and ROCm read as another GPU.",
    fix=f"Use links whose digits are the ordinals (slurm.device_paths: stable), or {_CONSTRAINED}.",
)
def gpu_named_by_minor(comparison: Comparison) -> Hits:
    for record, gpu in comparison.pairs:
        path = record.files[0]
        if comparison.is_unconfined and path.removeprefix(path.rstrip("0123456789")) != str(gpu.ordinal):
            yield record.place, f"{path} is GPU {gpu.ordinal}"
            return


@RULES.misbound(
    reason="Slurm confines only the devices that it lists. This one is open to every job, and takes a CUDA ordinal.",
    fix='List every GPU in gres.conf and in Gres=. To keep jobs off one, give it Cores="" (the withhold setting).',
)
def gpu_unlisted(comparison: Comparison) -> Hits:
    node = comparison.node
    if not comparison.is_complete or len(node.gpus) < node.configured_count("gpu"):
        return
    listed = {gpu.index for _, gpu in comparison.pairs}
    vendors = {gpu.vendor for _, gpu in comparison.pairs} or comparison.hardware.vendors
    missing = [gpu.pci for gpu in comparison.hardware.gpus if gpu.index not in listed and gpu.vendor in vendors]
    if missing and (listed or "slurm" in comparison.hardware.settings.targets):
        yield node.place, f"Slurm does not get the GPU at {clip(', '.join(missing), 200)}"
    parents = [gpu.index for record, gpu in comparison.pairs if gpu.mig and "nvidia-caps" in record.files[-1]]
    for index, instances in Counter(parents).items():
        gpu = comparison.hardware.gpus[index]
        if instances < len(gpu.mig):
            yield node.place, f"Slurm gets {instances} of the {len(gpu.mig)} MIG instances at {gpu.pci}"


@RULES.warning(
    reason="Those GPUs are open to every job.",
    fix=f"Set {_CONSTRAINED}. Then list both vendors' GPUs (slurm.constrain_devices: true).",
)
def vendor_unlisted(comparison: Comparison) -> Hits:
    if comparison.is_complete and comparison.pairs:
        for vendor in comparison.hardware.vendors - {gpu.vendor for _, gpu in comparison.pairs}:
            yield comparison.node.place, f"none of its {vendor} GPUs is listed"


@RULES.misbound(
    reason="Slurm has one index for all of a node's devices, and unconfined jobs read it as their vendor's ordinal.",
    fix=f"Set {_CONSTRAINED}.",
)
def index_needs_constraint(comparison: Comparison) -> Hits:
    if not comparison.is_unconfined:
        return
    if len({gpu.vendor for _, gpu in comparison.pairs}) > 1:
        yield comparison.node.place, "two vendors' GPUs are listed, and jobs are not confined"
    elif any(gpu.mig_mode for _, gpu in comparison.pairs):
        gives_uuids = comparison.node.release.slurmd_has(Since.UUIDS_BESIDE_MIG)
        for index, (record, gpu) in enumerate(comparison.pairs):
            if not gpu.mig_mode and index != gpu.ordinal and not (gives_uuids and record.detected_gpu):
                yield record.place, f"beside MIG instances, GPU {gpu.ordinal} has the index {index}"


@RULES.warning(
    reason="Slurm hands out the card as one GPU, and CUDA can use only an instance of it.",
    fix="Use AutoDetect=nvml and list the instances in Gres=, or turn MIG off.",
)
def mig_as_whole_gpu(comparison: Comparison) -> Hits:
    for record, gpu in comparison.pairs:
        if gpu.mig_mode and len(record.files) == 1 and "nvidia-caps" not in record.files[0]:
            yield record.place, f"{record.files[0]} is in MIG mode"


@RULES.misbound(
    reason="Jobs run on cores far from their GPU, and nothing fails.",
    fix="Put the cores of the GPU's own socket into Cores=. Use Slurm's core numbers, not Linux CPU numbers.",
)
def cores_far(comparison: Comparison) -> Hits:
    topology, real = comparison.node.topology, comparison.hardware.topology
    if not topology or not real or topology.cores != real.cores:
        return
    for record, gpu in comparison.pairs:
        cores, near = record.cores, comparison.hardware.near(gpu)
        if not cores or not near or record.detected_gpu or cores >> topology.cores:
            continue
        local, packages = near
        sockets = whole_sockets(cores, topology.cores_per_socket)
        has_far_socket = len(sockets) < topology.sockets and not all(socket & packages for socket in sockets)
        if has_far_socket or not cores & local:
            near_cores = clip(values.format_mask(local))
            yield record.place, f"{record.files[0]} has {described(record)}, and is near {near_cores}"


@RULES.drained(fix="Count sockets, cores and threads as slurmd -C does, or render the node line.")
def cpus_too_few(comparison: Comparison) -> Hits:
    line, cores = comparison.node.line, comparison.hardware.slurm_cores
    if line and cores and not comparison.hardware.config_overrides and line.spec.topology.cpus > cores.online_cpus:
        yield line.place, f"the line makes {line.spec.topology.cpus} CPUs, and the node has {cores.online_cpus}"


@RULES.drained(fix="Lower RealMemory, or take it out of slurm.node_parameters so that gresgen writes it.")
def memory_too_high(comparison: Comparison) -> Hits:
    node, has = comparison.node, comparison.hardware.memory_mib
    if not (node.line and has) or comparison.hardware.config_overrides:
        return
    needed = node.line.spec.real_memory
    percent = re.search(r"node_reg_mem_percent=([0-9]{1,3})", node.slurm_conf.value("slurmctldparameters").lower())
    if percent and node.release.controller_has("22.05") and 0 < int(percent[1]) <= 100:
        needed = needed * int(percent[1]) // 100
    # The facts are rounded down, so a figure that rounds to theirs may be right.
    if memory.rounded(needed) > has:
        yield node.line.place, f"RealMemory={node.line.spec.real_memory} is more than the node's {has} MiB or so"


@RULES.misbound(
    reason="Slurm gives a job any core of the sockets that Cores= touches, and counts those by the node line. "
    "Jobs run on cores far from their GPU, and nothing fails.",
    fix="Count sockets, cores and threads as slurmd -C does, and bring offline CPUs online; or leave Cores= out.",
)
def topology_misbinds(comparison: Comparison) -> Hits:
    line, hardware = comparison.node.line, comparison.hardware
    if not (line and hardware.slurm_cores) or (line.spec.topology == hardware.topology and hardware.slurm_cores.even):
        return
    configured = line.spec.topology
    for record, gpu in comparison.pairs:
        # A list of all cores claims no affinity, and one that is out of range has its own rules.
        if record.cores and record.cores < values.span(0, configured.cores):
            given = sum(whole_sockets(record.cores, configured.cores_per_socket))
            if hardware.pins_far(gpu, given, configured):
                counts = "Sockets={} CoresPerSocket={} ThreadsPerCore={}".format(*configured)
                yield line.place, f"with {counts}, {described(record)} reaches a socket far from {record.files[0]}"
                return


@RULES.warning(
    reason="Slurm reads Cores= by the node line, so the numbers do not mean the hardware's cores.",
    fix="Count sockets, cores and threads as slurmd -C does, or render the node line.",
)
def topology_differs(comparison: Comparison) -> Hits:
    node, real = comparison.node, comparison.hardware.topology
    if node.topology and real and node.topology.cores != real.cores and any(gpu.cores for gpu in node.gpus):
        yield node.place, f"the line makes {node.topology.cores} cores, and the node has {real.cores}"


@RULES.warning(
    reason="Slurm picks badly linked GPUs for jobs that take several.",
    fix="In Links=, write the number of links to each GPU, in Slurm's order.",
)
def links_wrong(comparison: Comparison) -> Hits:
    columns = [gpu.index for _, gpu in comparison.pairs]
    for record, gpu in comparison.pairs:
        if comparison.is_complete and record.links and gpu.links and not gpu.mig_mode and not record.detected_gpu:
            real = tuple([gpu.links[column] for column in columns])
            # Behind a switch all pairs are alike, whatever number is written.
            if record.links != real and not (gpu.switch_lanes and len(set(record.links) - {-1}) == 1):
                yield record.place, f"the hardware has Links={clip(','.join(map(str, real)))} for {record.files[0]}"


@RULES.misbound(
    reason="A job that asks for the type gets another model, and nothing fails.",
    fix="Check which file is which card; gresgen show lists them. If the name is meant, give it in the types setting.",
)
def types_crossed(comparison: Comparison) -> Hits:
    offered = [(record, gpu) for record, gpu in comparison.pairs if record.cores != 0 and not gpu.mig_mode]
    if len({gpu.model for _, gpu in offered}) < 2:
        # With one model, the name is the site's to choose. type-names-several-models compares it across nodes.
        return
    for position, cause in wrong_types([(record.type, gpu.model) for record, gpu in offered]).items():
        record, gpu = offered[position]
        if record.type != gpu.type:
            yield record.place, cause


@RULES.misbound(
    since="21.08",
    reason="Jobs do not get their vendor's variable, so unconfined ones all use the first GPU.",
    fix="Add the flag of the GPUs' vendor to Flags=, or leave Flags= out.",
)
def flags_wrong_vendor(comparison: Comparison) -> Hits:
    node = comparison.node
    lines = node.lines_of.get("gpu")
    if lines and lines[0].entry.flags and comparison.is_unconfined and not node.detector:
        flags = values.flags_of(lines[0].entry.flags, node.version) & values.ENV_FLAGS.keys()
        # ROCm also obeys the other vendors' variables.
        has_nvidia = any(gpu.vendor == NVIDIA.name for _, gpu in comparison.pairs)
        if has_nvidia and flags and NVIDIA.slurm_env_flag not in flags:
            yield lines[0].place, f"Flags={clip(lines[0].entry.flags)} lacks {NVIDIA.slurm_env_flag}"


@RULES.warning(
    before="22.05",
    reason="These releases exit if the vendor's library is not installed.",
    fix="Limit AutoDetect with NodeName= to the nodes that have such GPUs.",
)
def autodetect_without_gpus(comparison: Comparison) -> Hits:
    node = comparison.node
    if node.autodetect_line and node.detector and not node.autodetect_unknown and node.detected is None:
        yield node.autodetect_line.place, f"the facts show no GPU for AutoDetect={node.detector}"


@RULES.warning(
    reason="Order, cores and links could not be compared with the hardware.",
    fix="Collect the facts on the node, or import a capture that has the minors.",
)
def facts_lack_minors(comparison: Comparison) -> Hits:
    if comparison.hardware.lacks_minors and len(comparison.pairs) < len(comparison.node.gpus):
        yield comparison.node.place, "the facts do not say which GPU each File is"
