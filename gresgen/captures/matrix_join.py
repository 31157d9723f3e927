"""Complete the joined GPUs from the matrix of `nvidia-smi topo -m`, which knows them only by nvidia-smi's index."""

from typing import Any

from gresgen.captures.capture import SAME_NODE, MatrixRow, TopoMatrix
from gresgen.common.number_list import format_list, parse_list
from gresgen.common.pci import pci_key
from gresgen.common.vendors import NVIDIA

# No GPU has more. A row that adds up to more counts the same links to the switches for each peer.
MOST_NVLINKS = 18
# Data shaped as the probe's.
Observed = dict[str, Any]


def complete(observation: Observed, matrix: TopoMatrix) -> list[str]:
    """Add what the matrix tells and no other capture has. Gives warnings."""
    gpus = [gpu for gpu in observation["gpus"] if gpu["vendor"] == NVIDIA.name]
    by_index = {gpu.get("nvml_index"): gpu for gpu in gpus}
    if None in by_index:
        cause = "skipped the matrix, since no capture tells which GPU has which of nvidia-smi's numbers"
        return [matrix.place.says(f"{cause}; add the whole output of nvidia-smi -q")]
    if by_index.keys() != set(range(len(matrix.rows))):
        cause = f"the matrix has {len(matrix.rows)} GPUs, and the other captures have {len(gpus)}"
        raise matrix.place.error(f"{cause}; {SAME_NODE}")
    gpus = [by_index[index] for index in range(len(gpus))]
    if matrix.shows_nvlinks:
        _add_links(gpus, matrix.rows)
    if matrix.nics and not observation.get("network"):
        observation["network"] = {"nics": [_nic(gpus, matrix, position) for position in range(len(matrix.nics))]}
    cpu = observation.get("cpu")
    numa_nodes = {node["id"]: set(parse_list(node["cpus"])) for node in cpu["numa_nodes"]} if cpu else {}
    return [text for gpu, row in zip(gpus, matrix.rows, strict=True) for text in _add_cpus(gpu, row, numa_nodes)]


def _add_links(gpus: list[Observed], rows: list[MatrixRow]) -> None:
    has_switches = any(sum(row.lanes) > MOST_NVLINKS for row in rows)
    for gpu, row in zip(gpus, rows, strict=True):
        lanes = {peer["pci"]: count for peer, count in zip(gpus, row.lanes, strict=False) if count}
        if gpu.get("links") is not None:
            if not gpu.get("switch_lanes") and lanes != {link["peer"]: link["lanes"] for link in gpu["links"]}:
                raise row.place.error(f"the links of GPU {gpu['pci']} are not as in the other captures; {SAME_NODE}")
        elif has_switches:
            gpu.update(links=[], switch_lanes=max(row.lanes))
        else:
            gpu["links"] = [{"peer": peer, "lanes": lanes[peer]} for peer in sorted(lanes, key=pci_key)]


def _nic(gpus: list[Observed], matrix: TopoMatrix, position: int) -> Observed:
    cells = [row.cells[len(gpus) + position] for row in matrix.rows]
    if any(cell.startswith("NV") for cell in cells):
        raise matrix.place.error(f"the column of {matrix.nics[position]} has an NVLink, which no NIC has")
    distances = [{"gpu": gpu["pci"], "distance": cell} for gpu, cell in zip(gpus, cells, strict=True)]
    return {"name": matrix.nics[position], "distances": distances}


def _add_cpus(gpu: Observed, row: MatrixRow, numa_nodes: dict[int, set[int]]) -> list[str]:
    if not row.cpus:
        return []
    listed = format_list(row.cpus)
    known = set(parse_list(gpu["local_cpus"])) if gpu.get("local_cpus") else set().union(*numa_nodes.values())
    homes = [number for number, cpus in numa_nodes.items() if cpus & row.cpus]
    is_elsewhere = len(homes) == 1 and row.numa_node not in (None, homes[0])
    if is_elsewhere or (known and (row.cpus.isdisjoint(known) if gpu.get("local_cpus") else row.cpus - known)):
        raise row.place.error(f"the CPUs {listed} of GPU {gpu['pci']} do not fit the other captures; {SAME_NODE}")
    if gpu.get("local_cpus"):
        return []
    gpu.update(local_cpus=listed, numa_node=homes[0] if len(homes) == 1 else row.numa_node)
    if len(homes) != 1 or row.cpus == numa_nodes[homes[0]]:
        return []
    # nvidia-smi shows only the caller's CPUs, and some releases cut a long list short.
    gpu["local_cpus"] = format_list(numa_nodes[homes[0]])
    return [row.place.says(f"CPUs {listed} are only a part of NUMA node {homes[0]}, so the GPU gets all of it")]
