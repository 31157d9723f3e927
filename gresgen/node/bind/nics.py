"""The variables that name a task's NICs. NCCL_IB_HCA is not among them, since it must be the same for every task."""

from typing import Dict, List, Optional, Tuple

from gresgen.common.nics import CHANNEL_ADAPTER, EFA, PORT_ACTIVE, kind_by_pci_id
from gresgen.node.bind.cards import PCI_DEVICES, LiveCard
from gresgen.node.shared.sysroot import Sysroot

# These hide the other NICs from libfabric, and so from NCCL, which needs the same NICs in every task.
LIBFABRIC_VARIABLES = _CXI_VARIABLE, _EFA_VARIABLE = ("FI_CXI_DEVICE_NAME", "FI_EFA_IFACE")


def nic_variables(sysroot: Sysroot, cards: List[LiveCard]) -> Dict[str, str]:
    """Name the cards' NICs that the library can use, by the names that they have now."""
    names: Dict[str, List[str]] = {}
    for address in sorted({address for card in cards for address in card.row.get("nics", "").split(",") if address}):
        found = _variable_and_name(sysroot, f"{PCI_DEVICES}/{address}")
        if found:
            names.setdefault(found[0], []).append(found[1])
    return {variable: ",".join(listed) for variable, listed in names.items()}


def _variable_and_name(sysroot: Sysroot, device: str) -> Optional[Tuple[str, str]]:
    for name in sysroot.names(f"{device}/cxi"):
        states = {sysroot.text(f"{device}/net/{each}/operstate") for each in sysroot.names(f"{device}/net")}
        return None if states == {"down"} or sysroot.denies(f"/dev/{name}") else (_CXI_VARIABLE, name)
    # A job or container may close the device file. A library that is told of such a NIC has no network left.
    if all(sysroot.denies(f"/dev/infiniband/{name}") for name in sysroot.names(f"{device}/infiniband_verbs")):
        return None
    kind = kind_by_pci_id(sysroot.number(f"{device}/vendor") or 0, sysroot.number(f"{device}/device") or 0)
    for name in sysroot.names(f"{device}/infiniband"):
        # UCX passes over iWARP and usNIC devices.
        if kind != EFA and sysroot.text(f"{device}/infiniband/{name}/node_type") != CHANNEL_ADAPTER:
            continue
        ports = f"{device}/infiniband/{name}/ports"
        for port in sysroot.numbered(ports, ""):
            if (sysroot.text(f"{ports}/{port}/state") or "").startswith(f"{PORT_ACTIVE}:"):
                return (_EFA_VARIABLE, name) if kind == EFA else ("UCX_NET_DEVICES", f"{name}:{port}")
    return None
