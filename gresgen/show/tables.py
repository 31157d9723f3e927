"""A node's tables. Their cells are safe to print."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from gresgen.common.number_list import format_list
from gresgen.errors import printable
from gresgen.facts.schema import GpuFacts
from gresgen.normalize.cores import local_cores, slurm_cores
from gresgen.normalize.model import Gpu, Hardware, Node
from gresgen.present.describe import shown

UNKNOWN = "-"
MARK = "*"
MARK_NOTE = f"{MARK} differs from the GPU's number, which is CUDA's under CUDA_DEVICE_ORDER=PCI_BUS_ID, or ROCm's."


class Cell(Struct, frozen=True):
    text: str
    marked: bool = False


class Table(Struct, frozen=True):
    title: str
    headers: list[str]
    rows: list[list[Cell]]
    note: str = ""


def _cell(value: object, marked: bool = False) -> Cell:
    return Cell(UNKNOWN) if value is None else Cell(printable(shown(value)) + MARK * marked, marked)


def _table(title: str, headers: list[str], rows: Iterable[Sequence[object]], note: str = "") -> list[Table]:
    """Columns that say nothing are left out, and so is a table without rows."""
    cells = [[value if isinstance(value, Cell) else _cell(value) for value in row] for row in rows]
    kept = [column for column in range(len(headers)) if any(row[column].text != UNKNOWN for row in cells)]
    note = MARK_NOTE if any(cell.marked for row in cells for cell in row) else note
    return [Table(title, [headers[c] for c in kept], [[row[c] for c in kept] for row in cells], note)] if kept else []


def minor_disagrees(gpu: Gpu) -> bool:
    """A render node's number is not an index at all, so it cannot disagree."""
    return gpu.vendor == "nvidia" and gpu.minor not in (None, gpu.ordinal)


def _cores(hardware: Hardware, gpu: Gpu) -> str | None:
    if not hardware.topology or not gpu.cpus:
        return None
    slurm = hardware.settings.slurm
    return format_list(local_cores(slurm_cores(hardware.topology, slurm.sockets, slurm.allow_ecores), gpu.cpus)) or None


def node_tables(node: Node) -> list[Table]:
    hardware = node.hardware
    gpus = list(zip(hardware.gpus, node.gpu_facts, strict=True))

    def per_gpu(title: str, columns: dict[str, Callable[[Gpu, GpuFacts], object]]) -> list[Table]:
        rows = ([gpu.index, *(column(gpu, card) for column in columns.values())] for gpu, card in gpus)
        return _table(title, ["GPU", *columns], rows)

    def rocm(gpu: Gpu, _: GpuFacts) -> Cell:
        known = gpu.vendor == "amd" and node.order_is_known("amd")
        return _cell(gpu.ordinal if known else None, gpu.ordinal != gpu.index)

    numbers = per_gpu(
        "Numbers",
        {
            "PCI": lambda gpu, _: gpu.pci,
            "Partition": lambda gpu, _: gpu.partition,
            "Device": lambda gpu, _: _cell(gpu.kernel_path, minor_disagrees(gpu)),
            "NVML": lambda gpu, _: _cell(gpu.nvml_index, gpu.nvml_index != gpu.ordinal),
            "CUDA default": lambda gpu, _: _cell(gpu.cuda_index, gpu.cuda_index != gpu.ordinal),
            "ROCm": rocm,
            "Socket": lambda gpu, _: gpu.socket,
            "NUMA": lambda gpu, _: gpu.numa_node,
            "CPUs": lambda gpu, _: gpu.cpus,
            "Slurm cores": lambda gpu, _: _cores(hardware, gpu),
            "UUID": lambda _, card: card.uuid,
        },
    )
    cards = per_gpu(
        "Cards",
        {
            "Model": lambda gpu, _: gpu.model,
            "Type": lambda gpu, _: gpu.type,
            "MiB": lambda gpu, _: gpu.memory_mib,
            "Compute mode": lambda _, card: card.compute_mode,
            "Persistence": lambda _, card: card.persistence_mode,
            "MIG": lambda gpu, _: gpu.mig_mode or None,
            "Withheld": lambda gpu, _: "yes" if gpu.withheld else None,
        },
    )
    instances = [
        (gpu.index, each.gpu_instance, each.compute_instance, each.profile, each.memory_mib, each.uuid)
        for gpu, card in gpus
        for each in card.mig_devices
    ]
    unusable = [(card.pci, card.vendor, card.reason) for card in node.facts.unavailable]
    return [
        *_table("Faults", ["Kind", "PCI", "Detail"], [(f.kind, f.pci, f.detail) for f in node.facts.faults]),
        *numbers,
        *cards,
        *_table("MIG instances", ["GPU", "GI", "CI", "Profile", "MiB", "UUID"], instances),
        *_table("Cards that jobs cannot use", ["PCI", "Vendor", "Reason"], unusable),
        *_link_matrix(gpus),
    ]


def _link_matrix(gpus: list[tuple[Gpu, GpuFacts]]) -> list[Table]:
    rows = [
        [
            gpu.index,
            *([{-1: "x", 0: "."}.get(lanes, lanes) for lanes in gpu.links] if gpu.links else "?" * len(gpus)),
            gpu.switch_lanes or None,
            card.cpu_lanes or None,
        ]
        for gpu, card in gpus
    ]
    headers = ["GPU", *(str(gpu.index) for gpu, _ in gpus), "Switches", "CPU"]
    known = any(gpu.links for gpu, _ in gpus)
    return _table("Links", headers, rows, "NVLink or XGMI links that are up; a dot is none.") if known else []
