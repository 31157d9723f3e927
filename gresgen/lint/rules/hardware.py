"""Rules that compare Slurm's view of a node with its facts. Slurm itself reports few of these."""

import itertools
from collections import defaultdict

from gresgen.lint.findings import Hits, RuleSet, clip
from gresgen.lint.rules.affinity import described, whole_sockets
from gresgen.lint.slurm import values
from gresgen.lint.slurm.machine import Comparison

RULES: RuleSet[Comparison] = RuleSet("Slurm's files against the facts")

_CONSTRAINED = "ConstrainDevices=yes with TaskPlugin=task/cgroup"


@RULES.rule(
    "gpu-order",
    "misbound",
    reason="Slurm hands a job the GPU's index, and CUDA counts by PCI address, so the job is told of another GPU "
    "than the one whose cores, type and links it got.",
    fix="Write static lines in PCI order, and the types in Gres= in that order. Leave out types that alternate.",
)
def gpu_order(seen: Comparison) -> Hits:
    for vendor in seen.machine.vendors:
        listed = [(record, gpu) for record, gpu in seen.pairs if gpu.vendor == vendor and not gpu.mig_mode]
        right = sorted(listed, key=lambda pair: pair[1].index)
        types = [record.type for record, _ in right]
        if seen.machine.constrained and len(list(itertools.groupby(types))) > len(set(types)):
            # Slurm must group alternating types, and confined jobs do not suffer from it.
            slurms = [record.type for record, _ in listed]
            if len(list(itertools.groupby(slurms))) == len(set(slurms)):
                right.sort(key=lambda pair: slurms.index(pair[0].type))
        first = next((ours[0] for ours, theirs in zip(listed, right, strict=True) if ours is not theirs), None)
        if first:
            orders = (
                clip(" ".join(record.files[0].rpartition("/")[2] for record, _ in each), 200)
                for each in (listed, right)
            )
            yield first.place, "Slurm's order is {}, and the hardware's is {}".format(*orders)


@RULES.rule(
    "gpu-named-by-minor",
    "misbound",
    before="21.08",
    reason="These releases tell a job the digits of File=, which CUDA and ROCm read as another GPU.",
    fix=f"Use links whose digits are the ordinals (slurm.device_paths: stable), or {_CONSTRAINED}.",
)
def gpu_named_by_minor(seen: Comparison) -> Hits:
    for record, gpu in () if seen.machine.constrained else seen.pairs:
        path = record.files[0]
        if path.removeprefix(path.rstrip("0123456789")) != str(gpu.ordinal):
            yield record.place, f"{path} is GPU {gpu.ordinal}"
            return


@RULES.rule(
    "gpu-unlisted",
    "misbound",
    reason="Slurm confines only the devices that it lists. This one is open to every job, and takes a CUDA ordinal.",
    fix='List every GPU in gres.conf and in Gres=. To keep jobs off one, give it Cores="" (the withhold setting).',
)
def gpu_unlisted(seen: Comparison) -> Hits:
    node = seen.node
    if not seen.is_complete or len(node.gpus) < node.promised("gpu"):
        return
    listed = {gpu.index for _, gpu in seen.pairs}
    vendors = {gpu.vendor for _, gpu in seen.pairs} or seen.machine.vendors
    missing = [gpu.pci for gpu in seen.machine.gpus if gpu.index not in listed and gpu.vendor in vendors]
    if missing and (listed or "slurm" in seen.machine.hardware.settings.targets):
        yield node.place, f"Slurm does not get the GPU at {clip(', '.join(missing), 200)}"
    for gpu in seen.machine.gpus:
        instances = (
            sum(other is gpu and "nvidia-caps" in record.files[-1] for record, other in seen.pairs) if gpu.mig else 0
        )
        if 0 < instances < len(gpu.mig):
            yield node.place, f"Slurm gets {instances} of the {len(gpu.mig)} MIG instances at {gpu.pci}"


@RULES.rule(
    "vendor-unlisted",
    "none",
    reason="Those GPUs are open to every job.",
    fix=f"With {_CONSTRAINED}, list both vendors' GPUs (slurm.constrain_devices: true).",
)
def vendor_unlisted(seen: Comparison) -> Hits:
    if seen.is_complete and seen.pairs:
        for vendor in seen.machine.vendors - {gpu.vendor for _, gpu in seen.pairs}:
            yield seen.node.place, f"none of its {vendor} GPUs is listed"


@RULES.rule(
    "index-needs-constraint",
    "misbound",
    reason="Slurm has one index for all of a node's devices, and unconfined jobs read it as their vendor's ordinal.",
    fix=f"Set {_CONSTRAINED}.",
)
def index_needs_constraint(seen: Comparison) -> Hits:
    if seen.machine.constrained is not False:
        return
    if len({gpu.vendor for _, gpu in seen.pairs}) > 1:
        yield seen.node.place, "two vendors' GPUs are listed, and jobs are not confined"
    elif any(gpu.mig_mode for _, gpu in seen.pairs):
        for index, (record, gpu) in enumerate(seen.pairs):
            if not gpu.mig_mode and index != gpu.ordinal:
                yield record.place, f"beside MIG instances, GPU {gpu.ordinal} has the index {index}"


@RULES.rule(
    "mig-as-whole-gpu",
    "none",
    reason="Slurm hands out the card as one GPU, and CUDA can use only an instance of it.",
    fix="Use AutoDetect=nvml and list the instances in Gres=, or turn MIG off.",
)
def mig_as_whole_gpu(seen: Comparison) -> Hits:
    for record, gpu in seen.pairs:
        if gpu.mig_mode and len(record.files) == 1 and "nvidia-caps" not in record.files[0]:
            yield record.place, f"{record.files[0]} is in MIG mode"


@RULES.rule(
    "cores-far",
    "misbound",
    reason="Jobs run on cores far from their GPU, and nothing fails.",
    fix="Write the GPU's own socket, in Slurm's core numbers and not Linux CPU numbers.",
)
def cores_far(seen: Comparison) -> Hits:
    topology, real = seen.node.topology, seen.machine.topology
    if not topology or not real or topology.cores != real.cores:
        return
    for record, gpu in seen.pairs:
        cores, near = record.cores, seen.machine.near(gpu)
        if not cores or not near or record.found or cores >> topology.cores:
            continue
        local, packages = near
        sockets = whole_sockets(cores, topology.cores_per_socket)
        has_far_socket = len(sockets) < topology.sockets and not all(socket & packages for socket in sockets)
        if has_far_socket or not cores & local:
            yield (
                record.place,
                f"{record.files[0]} has {described(record)}, and is near {clip(values.format_mask(local))}",
            )


@RULES.rule(
    "cpus-too-few",
    "drained",
    reason="The controller drains the node.",
    fix="Count sockets, cores and threads as slurmd -C does, or render the node line.",
)
def cpus_too_few(seen: Comparison) -> Hits:
    line, counted = seen.node.line, seen.machine.counted
    if line and counted and not seen.machine.overridden and line.spec.topology.cpus > seen.machine.cpus:
        yield line.place, f"the line makes {line.spec.topology.cpus} CPUs, and the node has {seen.machine.cpus}"


@RULES.rule(
    "topology-differs",
    "none",
    reason="Slurm reads Cores= by the node line, so the numbers do not mean the hardware's cores.",
    fix="Count sockets, cores and threads as slurmd -C does, or render the node line.",
)
def topology_differs(seen: Comparison) -> Hits:
    node, real = seen.node, seen.machine.topology
    if node.topology and real and node.topology.cores != real.cores and any(gpu.cores for gpu in node.gpus):
        yield node.place, f"the line makes {node.topology.cores} cores, and the node has {real.cores}"


@RULES.rule(
    "links-wrong",
    "none",
    reason="Slurm picks badly linked GPUs for jobs that take several.",
    fix="Write the number of lanes to each GPU, in Slurm's order.",
)
def links_wrong(seen: Comparison) -> Hits:
    columns = [gpu.index for _, gpu in seen.pairs]
    for record, gpu in seen.pairs if seen.is_complete else ():
        if record.links and gpu.links and not gpu.mig_mode and not record.found:
            real = tuple([gpu.links[column] for column in columns])
            # Behind a switch all pairs are alike, whatever number is written.
            if record.links != real and not (gpu.switch_lanes and len(set(record.links) - {-1}) == 1):
                yield record.place, f"the hardware has Links={clip(','.join(map(str, real)))} for {record.files[0]}"


@RULES.rule(
    "types-crossed",
    "none",
    reason="A job that asks for the type can get either model.",
    fix="Check which file is which card; gresgen show lists them.",
)
def types_crossed(seen: Comparison) -> Hits:
    models: defaultdict[str | None, set[str]] = defaultdict(set)
    offered = [(record, gpu) for record, gpu in seen.pairs if record.cores != 0 and not gpu.mig_mode]
    for record, gpu in offered:
        models[record.type].add(gpu.model or "")
    for record, gpu in offered if len(models) > 1 else ():
        if len(models[record.type]) > 1 and sum(gpu.model in each for each in models.values()) > 1:
            yield (
                record.place,
                f"Type={clip(record.type or '')} covers {clip(' and '.join(sorted(models[record.type])))}",
            )


@RULES.rule(
    "flags-wrong-vendor",
    "misbound",
    since="21.08",
    reason="Jobs do not get their vendor's variable, so unconfined ones all use the first GPU.",
    fix="Write the flag of the GPUs' vendor.",
)
def flags_wrong_vendor(seen: Comparison) -> Hits:
    node = seen.node
    lines = node.lines_of.get("gpu")
    if lines and lines[0].entry.flags and not seen.machine.constrained and not node.detector:
        flags = values.flags_of(lines[0].entry.flags, node.version) & values.ENV_FLAGS.keys()
        # ROCm also obeys the other vendors' variables.
        if flags and "nvidia_gpu_env" not in flags and any(gpu.vendor == "nvidia" for _, gpu in seen.pairs):
            yield lines[0].place, f"Flags={clip(lines[0].entry.flags)} lacks nvidia_gpu_env"


@RULES.rule(
    "autodetect-without-gpus",
    "none",
    before="22.05",
    reason="These releases exit if the vendor's library is not installed.",
    fix="Limit AutoDetect with NodeName= to the nodes that have such GPUs.",
)
def autodetect_without_gpus(seen: Comparison) -> Hits:
    node = seen.node
    if node.autodetect_line and node.detector and not node.blind and node.detected is None:
        yield node.autodetect_line.place, f"the facts show no GPU for AutoDetect={node.detector}"


@RULES.rule(
    "facts-lack-minors",
    "none",
    reason="Order, cores and links could not be compared with the hardware.",
    fix="Collect the facts on the node, or import a capture that has the minors.",
)
def facts_lack_minors(seen: Comparison) -> Hits:
    if seen.machine.lacks_minors and len(seen.pairs) < len(seen.node.gpus):
        yield seen.node.place, "the facts do not say which GPU each File is"
