"""Put this node's GPUs and Slurm files before the judge of the binding, in common/."""

import os
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from gresgen.common.autodetect import GresRecord, detect, with_detected
from gresgen.common.binding import NodeBinding, RealGpu, RealInstance
from gresgen.common.boot_conf import BootConf
from gresgen.common.cores import SlurmCores, Topology
from gresgen.common.device_paths import STABLE_FOLDER, capability_path, kernel_path, stable_path
from gresgen.common.faults import BindingFault, Part, Scope, failing
from gresgen.common.gres_flags import detector_of
from gresgen.common.gres_values import GresRequest, gres_requests, take_lines
from gresgen.common.harms import all_faults
from gresgen.common.job_environment import job_environment
from gresgen.common.node_cores import COUNT_KEYS, NodeCores, line_topology, node_cores, socket_kind
from gresgen.common.number_list import format_list, parse_list
from gresgen.common.order_scripts import is_our_prolog
from gresgen.common.slurm_releases import OLDEST_WRITTEN, FleetReleases, SlurmRelease
from gresgen.common.slurm_syntax import pairs_of
from gresgen.common.vendors import VENDORS
from gresgen.node.boot import health
from gresgen.node.boot.slurm_files import GpuLines, SlurmdConfig, gpu_lines_among
from gresgen.node.shared.order_variable import prolog_sets_pci_order
from gresgen.node.shared.sysroot import Sysroot

_GPU_PATHS = (STABLE_FOLDER, *(vendor.device_prefix for vendor in VENDORS.values()))


class BootVerdict(NamedTuple):
    """Why jobs would suffer, what is wrong without harm, and Slurm's indexes of each row of the map."""

    problems: List[str]
    notes: List[str]
    slurm_indexes: Dict[str, str]
    # Whether no job can suffer, whatever its environment.
    is_sure: bool


def device_files(conf: BootConf, config: SlurmdConfig) -> List[str]:
    """The files without which slurmd exits."""
    return [path for record in _lines(conf, config).records(_release(conf).slurmd) for path in record.files]


def judge_node(
    gpus: List[health.ProbedGpu],
    pairs: health.PairedRows,
    cpu: Optional[Dict[str, Any]],
    conf: BootConf,
    config: SlurmdConfig,
) -> BootVerdict:
    source, topology = _lines(conf, config).source, Topology(cpu) if cpu else None
    ordered = health.in_order(gpus)
    rows = [next((row for row, paired in pairs if paired is gpu), None) for gpu in ordered]
    cards = tuple(_card(place, ordered, rows[place], topology, conf) for place in range(len(ordered)))
    node = _binding(cards, _cores(topology, conf, config), conf, config)
    faults = all_faults(node)
    mismatches = [f"{source}: {fault.text}" for fault in faults if fault.rule][:1]
    harm = [f"{source}: {_harm(fault)}" for fault in failing(faults, Part.BOOT_CHECK)][:1]
    refusal = _why_slurm_refuses(node, conf, config)
    indexes = {row["index"]: _slurm_indexes(node, card) for row, card in zip(rows, cards) if row}
    problems = [f"{source}: {refusal}"] if refusal else harm
    is_sure = node.is_complete and all(fault.scope is not Scope.PERHAPS_JOBS for fault in faults)
    return BootVerdict(problems, mismatches, {row: listed for row, listed in indexes.items() if listed}, is_sure)


def _harm(fault: BindingFault) -> str:
    job = fault.job
    if job is None:
        return fault.text
    if job.runs_on is job.given:
        return f"{job.gpu.files[0]} {fault.text}"
    where = f"runs on {job.runs_on.path}, which" if job.runs_on else f"is told GPU {job.number}, and"
    return f"a job that is given {job.gpu.files[0]} {where} {fault.text}"


def _why_slurm_refuses(node: NodeBinding, conf: BootConf, config: SlurmdConfig) -> Optional[str]:
    """What stops slurmd, or makes the controller drain the node for good. A node that waits comes back by itself."""
    for path in device_files(conf, config):
        if not os.path.exists(path):
            return f"{path} does not exist"
    for gpu in node.listed:
        if gpu.card is None and os.path.realpath(gpu.files[0]).startswith(_GPU_PATHS):
            return f"{gpu.files[0]} is no GPU of this node"
    wanted = _gpus_asked_for(config)
    if len(node.listed) < wanted and not _lines(conf, config).detector:
        return f"it has {len(node.listed)} of the {wanted} GPUs of the node {config.name}"
    return None


def _slurm_indexes(node: NodeBinding, card: RealGpu) -> str:
    return ",".join(str(position) for position, gpu in enumerate(node.listed) if gpu.card is card)


def _release(conf: BootConf) -> SlurmRelease:
    # The boot.conf of 0.2.0 names no release, and tells only whether it is the oldest.
    version = conf.slurm.get("release", OLDEST_WRITTEN if conf.slurm.get("names_gpus_by") == "file" else None)
    return FleetReleases(None, None).of_node(version)


def _lines(conf: BootConf, config: SlurmdConfig) -> GpuLines:
    """The lines that slurmd will read, or else those that gresgen wrote for this node."""
    return config.gpu_lines or gpu_lines_among("the gres.conf that gresgen wrote", list(map(pairs_of, conf.gres_lines)))


def _requests(config: SlurmdConfig) -> Optional[List[GresRequest]]:
    """The GPUs in the node line's Gres=; None without such a line."""
    if config.node_line is None:
        return None
    return [request for request in gres_requests(config.node_line.get("gres", "")) if request.name == "gpu"]


def _gpus_asked_for(config: SlurmdConfig) -> int:
    return sum(request.amount for request in _requests(config) or ())


def _card(
    place: int, gpus: List[health.ProbedGpu], row: Optional[health.MapRow], topology: Optional[Topology], conf: BootConf
) -> RealGpu:
    gpu, mapped = gpus[place], row["pci"] if row else ""
    near = topology.near(set(parse_list(gpu.get("local_cpus", ""))), gpu.get("numa_node")) if topology else []
    lanes = {link["peer"]: link["lanes"] for link in gpu.get("links", ())}
    instances = sorted(gpu.get("mig_devices", ()), key=lambda each: (each["gpu_instance"], each["compute_instance"]))
    return RealGpu(
        place=place,
        vendor=gpu["vendor"],
        pci=gpu["pci"],
        path=stable_path(place) if gpu.get("minor") is None else kernel_path(gpu["vendor"], gpu["minor"]),
        model=gpu.get("model"),
        type=conf.types.get(mapped) if row and not health.is_another_model(row, gpu, conf) else None,
        memory_mib=gpu.get("memory_mib"),
        cpus=format_list(cpu for core in near for cpu in core.cpus) or None,
        nvml_index=gpu.get("nvml_index"),
        links=tuple(-1 if peer is gpu else lanes.get(peer["pci"], 0) for peer in gpus),
        withheld=mapped in conf.withheld,
        mig_mode=bool(gpu.get("mig_mode")),
        mig=tuple(map(_instance, instances)),
    )


def _instance(instance: Dict[str, Any]) -> RealInstance:
    files = tuple(map(capability_path, instance.get("capability_minors", ())))
    return RealInstance(instance.get("profile"), instance.get("memory_mib"), files)


def _cores(topology: Optional[Topology], conf: BootConf, config: SlurmdConfig) -> Optional[NodeCores]:
    if topology is None:
        return None
    release, parameters = _release(conf), config.slurmd_parameters
    if parameters is None:
        sockets, ecores = conf.slurm.get("sockets"), conf.slurm.get("efficiency_cores") == "counted"
    else:
        sockets = socket_kind(parameters, release)
        ecores = release.counts_efficiency_cores("allow_ecores" in parameters)
    # The lines that gresgen wrote go with the counts that it wrote.
    line = config.node_line if config.gpu_lines else pairs_of(conf.slurm.get("node_line", "").replace(",", " "))
    counts = [(line or {}).get(key, "") for key in COUNT_KEYS]
    # slurmd counts the cores of a dynamic node itself.
    configured = line_topology([int(each) if each.isdecimal() else 0 for each in counts]) if any(counts) else None
    counted = SlurmCores(topology, sockets or "package", ecores)
    return node_cores(counted, configured, release, config.task_plugin, "config_overrides" in (parameters or ""))


def _binding(
    cards: Tuple[RealGpu, ...], cores: Optional[NodeCores], conf: BootConf, config: SlurmdConfig
) -> NodeBinding:
    release, lines = _release(conf), _lines(conf, config)
    detector = detector_of(lines.detector or "", release.slurmd)
    detected = detect(cards, detector, cores, release, None) if detector else None
    records = _in_slurms_order(lines.records(release.slurmd), _requests(config), detected, release.slurmd)
    at = {path: card for card in cards for path in (card.path, *(path for each in card.mig for path in each.files))}
    listed = tuple(record.listed(at.get(os.path.realpath(record.files[0]))) for record in records)
    are_known = (detected is not None or not detector) and all(gpu.card for gpu in listed)
    is_complete = are_known and len(listed) >= _gpus_asked_for(config)
    # Only a TaskProlog is sure. A login script on the submitting host, which cannot be seen here, may set it too.
    in_pci_order = is_our_prolog(config.task_prolog) or prolog_sets_pci_order(Sysroot(), config.task_prolog) or None
    environment = job_environment(config.confined, in_pci_order, lines.lines, bool(detector), release.slurmd)
    return NodeBinding(cards, listed, is_complete, cores, release, environment)


def _in_slurms_order(
    written: List[GresRecord], requests: Optional[List[GresRequest]], detected: Optional[List[GresRecord]], version: str
) -> List[GresRecord]:
    """Merge the lines with Gres= and with what AutoDetect finds. Without a node line, Gres= is taken to fit."""
    if requests is None:
        implied = [GresRequest("gpu", record.type, 1) for record in written]
        requests = implied or [GresRequest("gpu", None, len(detected or ()))]
    records = [
        GresRecord(None, type_name, amount, ()) if position is None else written[position]._replace(type=type_name)
        for position, type_name, amount in take_lines([(record.type, 1) for record in written], requests)
    ]
    return with_detected(records, detected, version)[0] if detected else [each for each in records if each.files]
