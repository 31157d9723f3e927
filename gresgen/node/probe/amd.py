"""AMD GPUs from KFD's topology in sysfs, which needs no ROCm."""

from typing import Any, Dict, List

from gresgen.common.pci import pci_address, pci_key
from gresgen.common.vendors import AMD, VGA_CLASS
from gresgen.node.probe.pci import DEVICES, BusGpu, read_class
from gresgen.node.probe.result import ProbeResult
from gresgen.node.shared.sysroot import Sysroot

NODES = "/sys/devices/virtual/kfd/kfd/topology/nodes"
XGMI = 11


def probe(sysroot: Sysroot, cards: Dict[str, BusGpu], timeout: float, found: ProbeResult) -> None:
    nodes = read_nodes(sysroot)
    if not all(nodes.values()):
        found.add_fault("confined", "a job or container hides AMD GPUs; collect on the host, outside any job")
    addresses = {
        node: node_address(sysroot, node, values) for node, values in nodes.items() if values.get("simd_count")
    }
    for node, address in addresses.items():
        values = nodes[node]
        siblings = [other for other in addresses if addresses[other] == address]
        links = _tables(sysroot, f"{NODES}/{node}/io_links", "type", "node_to")
        peers = {addresses.get(link["node_to"], address) for link in links if link["type"] == XGMI} - {address}
        # KFD makes one CPU node for each NUMA node, in order.
        hosts = [link["node_to"] for link in links if nodes.get(link["node_to"], {}).get("cpu_cores_count")]
        memory = sum(bank["size_in_bytes"] for bank in _tables(sysroot, f"{NODES}/{node}/mem_banks", "size_in_bytes"))
        found.gpus.append(
            {
                "vendor": AMD.name,
                "pci": address,
                "partition": siblings.index(node) if len(siblings) > 1 else None,
                "kfd_node": node,
                "minor": values.get("drm_render_minor"),
                "uuid": f"GPU-{values['unique_id']:016x}" if values.get("unique_id") else None,
                "model": sysroot.text(f"{DEVICES}/{address}/product_name") or _architecture(values),
                "memory_mib": memory >> 20 or None,
                "numa_node": hosts[0] if len(hosts) == 1 else None,
                "links": [{"peer": peer, "lanes": 1} for peer in sorted(peers, key=pci_key)],
            }
        )


def explain_unlisted(sysroot: Sysroot, address: str, found: ProbeResult) -> None:
    if all(read_nodes(sysroot).values()):
        found.mark_lost(
            address, AMD.name, "lost", "amdgpu drives it, but ROCm cannot use it, since KFD does not list it"
        )
    else:
        found.mark_hidden(address, AMD.name)


def read_nodes(sysroot: Sysroot) -> Dict[int, Dict[str, int]]:
    """The properties of each KFD node. They are empty for a GPU that the device cgroup denies."""
    return {node: _properties(sysroot, f"{NODES}/{node}") for node in sysroot.numbered(NODES, "")}


def _properties(sysroot: Sysroot, folder: str) -> Dict[str, int]:
    return {key: int(value) for key, value in sysroot.fields(f"{folder}/properties", " ").items() if value.isdecimal()}


def _tables(sysroot: Sysroot, folder: str, *keys: str) -> List[Dict[str, int]]:
    """The properties of each entry that has these keys. KFD refuses to read a link to a denied GPU."""
    tables = (_properties(sysroot, f"{folder}/{entry}") for entry in sysroot.numbered(folder, ""))
    return [table for table in tables if all(key in table for key in keys)]


def node_address(sysroot: Sysroot, node: int, values: Dict[str, int]) -> str:
    """The PCI address of a KFD node's card, less the partition number that the top or function bits may hold."""
    if "location_id" not in values:
        raise ValueError(f"{NODES}/{node}/properties: has no location_id")
    location = values["location_id"]
    slot = values.get("domain", 0), location >> 8 & 0xFF, location >> 3 & 0x1F
    address = pci_address(*slot, location & 7)
    is_a_function = location & 7 and read_class(sysroot, address) in (VGA_CLASS, *AMD.gpu_classes)
    return address if is_a_function else pci_address(*slot, 0)


def _architecture(values: Dict[str, Any]) -> str:
    """A model name such as 'AMD gfx90a 740f', for the boards that tell no product name."""
    version = values.get("gfx_target_version", 0)
    target = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x} " if version else ""
    return f"AMD {target}{values.get('device_id', 0):04x}"
