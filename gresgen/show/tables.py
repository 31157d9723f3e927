"""A node's tables. Their cells are safe to print."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from gresgen.common.number_list import format_list
from gresgen.common.slurm_releases import SlurmRelease
from gresgen.common.vendors import NVIDIA, VENDORS
from gresgen.errors import printable
from gresgen.facts.schema import GpuFacts
from gresgen.normalize.cores import counted_cores, local_cores
from gresgen.normalize.model import Gpu, Node
from gresgen.present.describe import listed, nic_names, shown

UNKNOWN = "-"
MARK = "*"
MARK_NOTE = f"{MARK} This number is not the one in the GPU column, which CUDA uses under CUDA_DEVICE_ORDER=PCI_BUS_ID."
DISTANCE_NOTE = "The GPU and NIC share a PCIe switch (PIX, PXB), a host bridge (PHB), a NUMA node (NODE) or less (SYS)."


class Cell(Struct, frozen=True):
    text: str
    marked: bool = False


class Table(Struct, frozen=True):
    title: str
    headers: list[str]
    rows: list[Sequence[Cell]]
    note: str = ""


def _cell(value: object, marked: bool = False) -> Cell:
    if isinstance(value, Cell):
        return value
    return Cell(UNKNOWN) if value is None else Cell(printable(shown(value)) + (MARK if marked else ""), marked)


def _table(title: str, rows: Sequence[Mapping[str, object]], note: str = "") -> list[Table]:
    """Make a table from rows of values by header. Columns that say nothing are left out, and so is an empty table."""
    if not rows:
        return []
    columns = {header: [_cell(row[header]) for row in rows] for header in rows[0]}
    kept = {header: cells for header, cells in columns.items() if any(cell.text != UNKNOWN for cell in cells)}
    note = MARK_NOTE if any(cell.marked for cells in kept.values() for cell in cells) else note
    return [Table(title, list(kept), list(zip(*kept.values(), strict=True)), note)]


def minor_disagrees(gpu: Gpu) -> bool:
    """Say whether the GPU's minor is not its number. A render node's minor is no index, so it cannot disagree."""
    return VENDORS[gpu.vendor].minors_count_from_zero and gpu.minor not in (None, gpu.ordinal)


def node_tables(node: Node, release: SlurmRelease) -> list[Table]:
    gpus = list(zip(node.hardware.gpus, node.gpu_facts, strict=True))
    cores = counted_cores(node.hardware, release)
    numbers = [
        {
            "GPU": gpu.index,
            "PCI": gpu.pci,
            "Partition": gpu.partition,
            "Device": _cell(gpu.kernel_path, minor_disagrees(gpu)),
            "NVML": _cell(gpu.nvml_index, gpu.nvml_index != gpu.ordinal),
            "CUDA default": _cell(gpu.cuda_index, gpu.cuda_index != gpu.ordinal),
            **{vendor.runtime: _ordinal(node, gpu, name) for name, vendor in VENDORS.items() if vendor != NVIDIA},
            "Socket": gpu.socket,
            "NUMA": gpu.numa_node,
            "CPUs": gpu.cpus,
            "Slurm cores": (format_list(local_cores(cores, gpu.cpus)) or None) if cores and gpu.cpus else None,
            "UUID": card.uuid,
        }
        for gpu, card in gpus
    ]
    cards = [
        {
            "GPU": gpu.index,
            "Model": gpu.model,
            "Type": gpu.type,
            "MiB": gpu.memory_mib,
            "Compute mode": card.compute_mode,
            "Persistence": card.persistence_mode,
            "MIG": gpu.mig_mode or None,
            "Withheld": "yes" if gpu.withheld else None,
        }
        for gpu, card in gpus
    ]
    instances = [
        {"GPU": gpu.index, "GI": mig.gpu_instance, "CI": mig.compute_instance, "Profile": mig.profile}
        | {"MiB": mig.memory_mib, "Capability minors": listed(mig.capability_minors) or None, "UUID": mig.uuid}
        for gpu, card in gpus
        for mig in card.mig_devices
    ]
    profiles = [
        {"Model": each.model, "Profile": each.name, "MiB": each.memory_mib, "At most": each.at_most}
        | {"Units": each.units, "Starts": listed(each.starts)}
        for each in node.facts.mig_profiles or ()
    ]
    faults = [{"Kind": fault.kind, "PCI": fault.pci, "Detail": fault.detail} for fault in node.facts.faults]
    unusable = [{"PCI": card.pci, "Vendor": card.vendor, "Reason": card.reason} for card in node.facts.unavailable]
    return [
        *_table("Faults", faults),
        *_table("Numbers", numbers),
        *_table("Cards", cards),
        *_table("MIG instances", instances),
        *_table("MIG profiles", profiles),
        *_table("Cards that jobs cannot use", unusable),
        *_link_matrix(gpus),
        *_nic_tables(node),
    ]


def _nic_tables(node: Node) -> list[Table]:
    network, pairs = node.facts.network, node.nics
    if not network or not network.nics:
        return []
    paths = {each.pci: each.pci_path for each in network.gpu_paths}
    of_gpus = [
        {"GPU": gpu.index, "NICs": nic_names(nics), "Distance": distance, "PCIe path": paths.get(gpu.pci)}
        for gpu, nics, distance in zip(node.hardware.gpus, pairs.of_gpu, pairs.distances, strict=True)
    ]
    all_nics = [
        {
            "Name": nic.name,
            "PCI": nic.pci,
            "Kind": nic.kind,
            "Port": None if nic.up is None else "up" if nic.up else "down",
            "Gb/s": nic.gbit_per_s,
            "NUMA": nic.numa_node,
            "Serves": nic.serves,
            "GPUs": format_list(index for index, nics in enumerate(pairs.of_gpu) if nic in nics) or None,
            "Left out": pairs.left_out.get(nic),
            "PCIe path": nic.pci_path,
        }
        for nic in network.nics
    ]
    return [*_table("Each GPU's NICs", of_gpus, DISTANCE_NOTE), *_table("NICs", all_nics)]


def _ordinal(node: Node, gpu: Gpu, vendor: str) -> Cell:
    is_known = gpu.vendor == vendor and node.order_is_known(vendor)
    return _cell(gpu.ordinal if is_known else None, gpu.ordinal != gpu.index)


def _link_matrix(gpus: list[tuple[Gpu, GpuFacts]]) -> list[Table]:
    rows = []
    for gpu, card in gpus:
        lanes = [{-1: "x", 0: "."}.get(count, str(count)) for count in gpu.links] if gpu.links else ["?"] * len(gpus)
        to_gpus = {str(peer): text for peer, text in enumerate(lanes)}
        rows.append({"GPU": gpu.index, **to_gpus, "Switches": gpu.switch_lanes or None, "CPU": card.cpu_lanes or None})
    known = any(gpu.links for gpu, _ in gpus)
    return _table("Links", rows, "Each number counts the links that are up. A dot means none.") if known else []
