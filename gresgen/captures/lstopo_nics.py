"""The NICs in lstopo's XML."""

import re
from typing import Any

from gresgen.captures import hwloc
from gresgen.captures.capture import Element
from gresgen.common import nics

_NETWORK_CLASSES, _INFINIBAND_CLASSES = 0x02, (0x0207, 0x0C06)
# The osdev_type of an RDMA device up to format 2, and as format 3 has it: alone, or with the bit for a network.
_OPENFABRICS = ("3", "32", "48")


def read(device: Element) -> dict[str, Any] | None:
    """Give the name, kind and state of a PCI device that is a NIC for RDMA."""
    pci_class, vendor_id, device_id = hwloc.pci_codes(device)
    if pci_class >> 8 != _NETWORK_CLASSES and pci_class not in _INFINIBAND_CLASSES:
        return None
    kind, handles = nics.kind_by_pci_id(vendor_id, device_id), hwloc.objects(device, "osdev")
    if kind == nics.SLINGSHOT:
        # hwloc knows the network interface, such as hsi0, and not the cxi device.
        return {"name": handles[0].get("name") if handles else None, "kind": kind}
    rdma = next((handle for handle in handles if handle.get("osdev_type") in _OPENFABRICS), None)
    if rdma is None:
        return None
    states, lids = (_of_each_port(rdma, name) for name in ("State", "LID"))
    # Only an InfiniBand port has a LID.
    is_infiniband = pci_class in _INFINIBAND_CLASSES or bool(lids - {"0x0"})
    return {
        "name": rdma.get("name"),
        "kind": kind or (nics.INFINIBAND if is_infiniband else nics.ROCE),
        "up": str(nics.PORT_ACTIVE) in states if states else None,
    }


def _of_each_port(rdma: Element, name: str) -> set[str]:
    return {info.get("value") for info in rdma.all("info") if re.fullmatch(rf"Port\d+{name}", info.get("name"))}
