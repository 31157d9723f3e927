"""GPUs as the PCI bus shows them, whatever drives them."""

from typing import Any, Dict, NamedTuple, Optional, Set

from gresgen.common.number_list import format_list
from gresgen.common.vendors import VENDORS_BY_PCI_ID, Vendor
from gresgen.node.shared.sysroot import Sysroot

DEVICES = "/sys/bus/pci/devices"


class BusGpu(NamedTuple):
    vendor: Vendor
    driver: Optional[str]


def read_cards(sysroot: Sysroot) -> Dict[str, BusGpu]:
    cards = {}
    for address in sysroot.addresses(DEVICES):
        vendor = VENDORS_BY_PCI_ID.get(sysroot.number(f"{DEVICES}/{address}/vendor") or 0)
        if vendor and read_class(sysroot, address) in vendor.gpu_classes:
            cards[address] = BusGpu(vendor=vendor, driver=sysroot.link_name(f"{DEVICES}/{address}/driver"))
    return cards


def read_class(sysroot: Sysroot, address: str) -> int:
    return (sysroot.number(f"{DEVICES}/{address}/class") or 0) >> 8


def read_locality(sysroot: Sysroot, address: str, online: Set[int]) -> Dict[str, Any]:
    """A GPU's NUMA node and CPUs. They come from sysfs, because NVML masks its answer with the caller's own cpuset."""
    device = f"{DEVICES}/{address}"
    found: Dict[str, Any] = {}
    numa_node = sysroot.number(f"{device}/numa_node")
    if numa_node is not None:
        found["numa_node"] = numa_node if numa_node >= 0 else None
    cpus = online.intersection(sysroot.cpus(f"{device}/local_cpulist", f"{device}/local_cpus"))
    if cpus:
        found["local_cpus"] = format_list(cpus)
    return found
