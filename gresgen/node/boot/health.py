"""Check that the installed configuration would bind jobs rightly on the hardware as it is now."""

from typing import Any, Dict, Iterator, List, Optional, Tuple

from gresgen.common.boot_conf import BootConf
from gresgen.common.device_paths import kernel_path, stable_path
from gresgen.common.gpu_map import UNKNOWN, word
from gresgen.common.vendors import VENDORS, order_key

MapRow = Dict[str, str]
ProbedGpu = Dict[str, Any]
PairedRows = List[Tuple[MapRow, Optional[ProbedGpu]]]

DIFFERENCES = {"minor": ("minor", "minor"), "uuid": ("uuid", "UUID"), "numa": ("numa_node", "NUMA node")}


def in_order(gpus: List[ProbedGpu]) -> List[ProbedGpu]:
    return sorted(gpus, key=lambda gpu: order_key(gpu["vendor"], gpu["pci"], gpu.get("kfd_node"), gpu.get("partition")))


def pair(rows: List[MapRow], gpus: List[ProbedGpu]) -> PairedRows:
    """Pair each row of the map with the GPU now at its address. An AMD GPU's partitions pair up in order."""
    unpaired = in_order(gpus)
    pairs: PairedRows = []
    for row in rows:
        gpu = next((gpu for gpu in unpaired if gpu["pci"] == row["pci"]), None)
        if gpu:
            unpaired.remove(gpu)
        pairs.append((row, gpu))
    return pairs


def wanted_links(pairs: PairedRows) -> Dict[str, str]:
    known = ((row, gpu) for row, gpu in pairs if gpu and gpu.get("minor") is not None)
    return {stable_path(int(row["index"])): kernel_path(gpu["vendor"], gpu["minor"]) for row, gpu in known}


def compare(pairs: PairedRows, gpus: List[ProbedGpu], conf: BootConf) -> Tuple[List[str], List[str]]:
    """Compare the hardware with the map. Gives what would bind jobs wrongly, and what only differs."""
    problems = [f"GPU {row['index']} at {row['pci']} is missing" for row, gpu in pairs if gpu is None]
    paired = [gpu for _, gpu in pairs if gpu]
    problems += [f"the GPU at {gpu['pci']} is not in the map, and shifts others" for gpu in gpus if gpu not in paired]
    moved = next((gpu for gpu, expected in zip(paired, in_order(paired)) if gpu != expected), None)
    if moved:
        problems.append(f"{VENDORS[moved['vendor']].runtime} counts the GPUs in another order than the map")
    notes: List[str] = []
    for row, gpu in pairs:
        if gpu:
            for binds_wrongly, text in _differences(row, gpu, conf):
                (problems if binds_wrongly else notes).append(f"GPU {row['index']} at {row['pci']} {text}")
    return problems, notes


def _differences(row: MapRow, gpu: ProbedGpu, conf: BootConf) -> Iterator[Tuple[bool, str]]:
    """Each way in which a GPU differs from its row: whether it would bind jobs wrongly, and its wording."""
    for column, (field, label) in DIFFERENCES.items():
        if _differs(row[column], gpu.get(field)):
            yield column in conf.relies_on, f"has the {label} {word(gpu[field])}, and the map says {row[column]}"
    # A new driver may rename a model, but not change the UUID too.
    model = word(gpu.get("model"))
    renamed = model.endswith(row["model"]) or row["model"].endswith(model)
    is_another_card = "model" in conf.relies_on or _differs(row["uuid"], gpu.get("uuid"))
    if is_another_card and _differs(row["model"], gpu.get("model")) and not renamed:
        yield True, f"is now a {model}, and was configured as a {row['model']}"
    if "mig" in conf.relies_on and gpu.get("mig_mode") is not None:
        layout = {f"{m['gpu_instance']}/{m['compute_instance']}/{m['profile']}" for m in gpu.get("mig_devices", ())}
        if layout != conf.mig.get(row["pci"], set()) or gpu["mig_mode"] != bool(layout):
            yield True, "has another MIG layout than gres.conf"


def _differs(mapped: str, live: object) -> bool:
    return mapped != UNKNOWN and live is not None and mapped != word(live)
