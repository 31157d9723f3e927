"""Compare the hardware with the GPU map, and with what boot.conf says that the installed files rely on."""

from typing import Any, Dict, Iterator, List, Optional, Tuple

from gresgen.common.boot_conf import BootConf
from gresgen.common.device_paths import kernel_path, stable_path
from gresgen.common.gpu_map import UNKNOWN, word
from gresgen.common.mig import describe_layout, has_layout
from gresgen.common.vendors import NVIDIA, VENDORS, order_key

MapRow = Dict[str, str]
ProbedGpu = Dict[str, Any]
PairedRows = List[Tuple[MapRow, Optional[ProbedGpu]]]

DIFFERENCES = {
    "pci": ("pci", "address"),
    "minor": ("minor", "minor"),
    "uuid": ("uuid", "UUID"),
    "numa": ("numa_node", "NUMA node"),
}


def in_order(gpus: List[ProbedGpu]) -> List[ProbedGpu]:
    return sorted(gpus, key=lambda gpu: order_key(gpu["vendor"], gpu["pci"], gpu.get("kfd_node"), gpu.get("partition")))


def pair(rows: List[MapRow], gpus: List[ProbedGpu]) -> PairedRows:
    """Pair each row of the map with a GPU.

    Jobs name a GPU by its place in the order, so that place decides, whatever the address. Only if a GPU is missing or
    new do the UUIDs and then the addresses tell which one it is.
    """
    unpaired = in_order(gpus)
    if [row["vendor"] for row in rows] == [gpu["vendor"] for gpu in unpaired]:
        return list(zip(rows, unpaired))
    found: Dict[str, ProbedGpu] = {}
    for key in ("uuid", "pci"):
        for row in rows:
            gpu = next((gpu for gpu in unpaired if gpu.get(key) == row[key] and gpu["vendor"] == row["vendor"]), None)
            if gpu and row["index"] not in found:
                unpaired.remove(gpu)
                found[row["index"]] = gpu
    return [(row, found.get(row["index"])) for row in rows]


def present(pairs: PairedRows) -> List[Tuple[MapRow, ProbedGpu]]:
    return [(row, gpu) for row, gpu in pairs if gpu]


def wanted_links(pairs: PairedRows) -> Dict[str, str]:
    known = ((row, gpu) for row, gpu in present(pairs) if gpu.get("minor") is not None)
    return {stable_path(int(row["index"])): kernel_path(gpu["vendor"], gpu["minor"]) for row, gpu in known}


def compare(pairs: PairedRows, gpus: List[ProbedGpu], conf: BootConf) -> Tuple[List[str], List[str]]:
    """Compare the hardware with the map. Gives what would bind jobs wrongly, and what only differs."""
    problems = [f"GPU {row['index']} at {row['pci']} is missing" for row, gpu in pairs if gpu is None]
    paired = [gpu for _, gpu in present(pairs)]
    notes: List[str] = []
    new = [f"the GPU at {gpu['pci']} is new, and can renumber the others" for gpu in gpus if gpu not in paired]
    (problems if _relies_on_map(conf) else notes).extend(new)
    problems += _moved(pairs, conf)
    for row, gpu in present(pairs):
        for binds_wrongly, text in _differences(row, gpu, conf):
            (problems if binds_wrongly else notes).append(f"GPU {row['index']} at {row['pci']} {text}")
    return problems, notes


def _relies_on_map(conf: BootConf) -> bool:
    """Whether any other card is a problem. Under Slurm alone it is one only if the judge finds that jobs suffer."""
    return not conf.slurm or "map" in conf.relies_on


def _moved(pairs: PairedRows, conf: BootConf) -> List[str]:
    """Name a card that has another place in the order, where that matters."""
    for row, gpu in present(pairs):
        now = next((other for other, card in present(pairs) if card.get("uuid") == row["uuid"]), None)
        if now and gpu.get("uuid") != row["uuid"] and _is_withheld(row, conf) and not _is_withheld(now, conf):
            return [f"the withheld GPU {row['index']} is now GPU {now['index']}, which jobs are given"]
    addresses = [gpu["pci"] for _, gpu in present(pairs)]
    mapped = [row["pci"] for row, _ in present(pairs)]
    if "order" in conf.relies_on and addresses != mapped and sorted(addresses) == sorted(mapped):
        vendor = next(gpu["vendor"] for row, gpu in present(pairs) if row["pci"] != gpu["pci"])
        return [f"{VENDORS[vendor].runtime} counts the GPUs in another order than they were configured in"]
    return []


def _is_withheld(row: MapRow, conf: BootConf) -> bool:
    return conf.compute_modes.get(row["pci"]) == "prohibited"


def _differences(row: MapRow, gpu: ProbedGpu, conf: BootConf) -> Iterator[Tuple[bool, str]]:
    """Each way in which a GPU differs from its row: whether it would bind jobs wrongly, and its wording."""
    for column, (field, label) in DIFFERENCES.items():
        if _differs(row[column], gpu.get(field)):
            yield column in conf.relies_on, f"has the {label} {word(gpu[field])}, and was configured with {row[column]}"
    if is_another_model(row, gpu, conf):
        binds_wrongly = _relies_on_map(conf) or "model" in conf.relies_on
        yield binds_wrongly, f"is now a {word(gpu['model'])}, and was configured as a {row['model']}"
    if has_other_instances(row, gpu, conf):
        yield False, "has another MIG layout than it was configured with"
    layout, profiles = conf.mig_layouts.get(row["pci"]), [each.get("profile") for each in gpu.get("mig_devices", ())]
    if layout is not None and not has_layout(layout, gpu.get("mig_mode"), profiles):
        yield True, f"lacks its mig_layout, which is {describe_layout(layout)}"


def is_another_model(row: MapRow, gpu: ProbedGpu, conf: BootConf) -> bool:
    # A new driver may rename a model, but not change the UUID too.
    model = word(gpu.get("model"))
    renamed = model.endswith(row["model"]) or row["model"].endswith(model)
    is_another_card = "model" in conf.relies_on or _differs(row["uuid"], gpu.get("uuid"))
    return is_another_card and _differs(row["model"], gpu.get("model")) and not renamed


def has_other_instances(row: MapRow, gpu: ProbedGpu, conf: BootConf) -> bool:
    if "mig" not in conf.relies_on or gpu.get("mig_mode") is None:
        return False
    layout = {f"{m['gpu_instance']}/{m['compute_instance']}/{m['profile']}" for m in gpu.get("mig_devices", ())}
    return layout != conf.mig.get(row["pci"], set()) or gpu["mig_mode"] != bool(layout)


def _differs(mapped: str, live: object) -> bool:
    return mapped != UNKNOWN and live is not None and mapped != word(live)


def count_links(pairs: PairedRows, conf: BootConf, driver_params: Dict[str, str]) -> Dict[str, Tuple[int, int]]:
    """By index, how many of a GPU's links are up and how many should be. MIG and NvLinkDisable turn NVLinks off."""
    nvlink_is_off = driver_params.get("NvLinkDisable") == "1" or any(gpu.get("mig_mode") for _, gpu in present(pairs))
    counts = {}
    for row, gpu in present(pairs):
        if "links" in gpu:
            expected = 0 if nvlink_is_off and gpu["vendor"] == NVIDIA.name else conf.links.get(row["pci"], 0)
            counts[row["index"]] = sum(link["lanes"] for link in gpu["links"]) + gpu.get("switch_lanes", 0), expected
    return counts
