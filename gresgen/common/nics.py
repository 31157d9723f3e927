"""The kinds of network adapter (NIC) that jobs use, and the PCIe path that tells how near two devices are."""

from typing import Iterable, Optional

INFINIBAND, ROCE, IWARP, SLINGSHOT, EFA = "infiniband", "roce", "iwarp", "slingshot", "efa"
KIND_NAMES = {INFINIBAND: "InfiniBand", ROCE: "RoCE", IWARP: "iWARP", SLINGSHOT: "Slingshot", EFA: "EFA"}
# The number of a port's state when it carries traffic.
PORT_ACTIVE = 4
# The node_type in sysfs of an InfiniBand or RoCE adapter, and of an iWARP one.
CHANNEL_ADAPTER, IWARP_ADAPTER = "1: CA", "4: RNIC"
_AMAZON, _CRAY = 0x1D0F, 0x17DB


def kind_by_pci_id(vendor_id: int, device_id: int) -> Optional[str]:
    """Tell Slingshot and EFA, which both have Ethernet's PCI class."""
    if vendor_id == _AMAZON and device_id >> 4 == 0xEFA:
        return EFA
    return SLINGSHOT if vendor_id == _CRAY else None


def pci_path(root_bus: str, bridges: Iterable[str]) -> str:
    """Spell the way down to a device, such as 0000:10/0000:10:01.1/0000:11:00.0."""
    return "/".join([root_bus, *bridges])
