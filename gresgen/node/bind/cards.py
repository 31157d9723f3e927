"""The node's GPUs as they are now. The map may be older than the last boot, so it is joined in by PCI address."""

from typing import Dict, List, Optional, Set, Tuple

from gresgen.common import bind_conf, gpu_map
from gresgen.common.device_paths import capability_path, kernel_path
from gresgen.common.number_list import parse_list
from gresgen.common.vendors import AMD, NVIDIA
from gresgen.node.bind.launcher import CannotTell
from gresgen.node.shared.sysroot import Sysroot

PCI_DEVICES = "/sys/bus/pci/devices"
_NVIDIA_GPUS = "/proc/driver/nvidia/gpus"
# The PCI address, minor, UUID and model of a GPU. A GPU that the driver hides from this process has no minor.
_Listed = Tuple[str, Optional[str], str, str]


class LiveCard:
    """A GPU, or a partition of an AMD GPU. `row` is its line of the map, less the unknown columns."""

    def __init__(self, sysroot: Sysroot, vendor: str, listed: _Listed, row: Dict[str, str]) -> None:
        self.vendor, self.row = vendor, row
        self.pci, self.minor, self.uuid, self.model = listed
        # A GPU that no program has opened yet shows question marks.
        self.uuid = row.get("uuid", "") if "?" in self.uuid else self.uuid
        self.is_reachable = self.minor is not None and not sysroot.denies(kernel_path(vendor, int(self.minor)))
        self.is_withheld = False
        # The UUID of each MIG instance, with its place such as gi1/ci0.
        self.instances: Dict[str, str] = {}
        self.numa_node = int(row.get("numa", -1))
        self.cpus: Set[int] = set(parse_list(row.get("cpus", "")))
        numa_node = sysroot.number(f"{PCI_DEVICES}/{self.pci}/numa_node")
        # Where sysfs does not tell, the map may know from the driver.
        if numa_node is not None and numa_node >= 0:
            self.numa_node = numa_node
            self.cpus = set(sysroot.cpus(f"{PCI_DEVICES}/{self.pci}/local_cpulist")) or self.cpus


def read_cards(sysroot: Sysroot) -> List[LiveCard]:
    """The GPUs of the vendors in the map, in gresgen's order."""
    text = sysroot.text(gpu_map.PATH)
    if text is None:
        advice = "In a container, mount the node's /etc/gresgen at that same path. Otherwise tell your admin."
        raise CannotTell(f"this task cannot read {gpu_map.PATH}", advice)
    rows = [{key: word for key, word in row.items() if word != gpu_map.UNKNOWN} for row in gpu_map.parse(text)]
    withheld, instances = bind_conf.parse(sysroot.text(bind_conf.PATH) or "")
    cards = []
    for vendor, list_gpus in _LISTERS:
        own_rows = [row for row in rows if row.get("vendor") == vendor]
        if not own_rows:
            continue
        for listed in list_gpus(sysroot):
            row = next((row for row in own_rows if row.get("pci") == listed[0]), {})
            own_rows = [other for other in own_rows if other is not row]
            card = LiveCard(sysroot, vendor, listed, row)
            card.is_withheld, card.instances = card.pci in withheld, instances.get(card.pci, {})
            cards.append(card)
    return cards


def reachable_instances(sysroot: Sysroot, card: LiveCard) -> List[str]:
    """The UUIDs of the card's MIG instances that this process may open."""
    table = sysroot.fields("/proc/driver/nvidia-caps/mig-minors", " ")
    minors = {uuid: table.get(f"gpu{card.minor}/{place}/access") for uuid, place in card.instances.items()}
    return [uuid for uuid, minor in minors.items() if minor and not sysroot.denies(capability_path(int(minor)))]


def _list_nvidia(sysroot: Sysroot) -> List[_Listed]:
    gpus = [(pci, sysroot.fields(f"{_NVIDIA_GPUS}/{pci}/information", ":")) for pci in sysroot.addresses(_NVIDIA_GPUS)]
    return [
        (pci, fields.get("Device Minor"), fields.get("GPU UUID", ""), fields.get("Model", ""))
        for pci, fields in gpus
        if fields.get("GPU Excluded", fields.get("Blacklisted")) != "Yes"
    ]


def _list_amd(sysroot: Sysroot) -> List[_Listed]:
    # Other nodes need not compile it.
    from gresgen.node.probe.amd import node_address, read_nodes

    return [
        (node_address(sysroot, node, gpu), str(gpu["drm_render_minor"]), f"GPU-{gpu.get('unique_id', 0):016x}", "")
        for node, gpu in read_nodes(sysroot).items()
        if gpu.get("simd_count") and "drm_render_minor" in gpu
    ]


_LISTERS = ((NVIDIA.name, _list_nvidia), (AMD.name, _list_amd))
