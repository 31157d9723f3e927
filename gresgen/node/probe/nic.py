"""The RDMA and Slingshot NICs that jobs can use, from sysfs. No GUID or MAC address is read."""

import os
import re
from typing import Any, Dict, List, Optional, Set

from gresgen.common import nics
from gresgen.common.pci import pci_key
from gresgen.node.probe.pci import DEVICES
from gresgen.node.shared.sysroot import Sysroot

RDMA_DEVICES, SLINGSHOT_DEVICES, INTERFACES = "/sys/class/infiniband", "/sys/class/cxi", "/sys/class/net"
_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$")
_ROOT_BUS = re.compile(r"/pci([0-9a-f]{4,8}:[0-9a-f]{2})/")


def read_network(sysroot: Sysroot, gpus: List[Dict[str, Any]]) -> Optional[Dict[str, Any]]:
    """The `network` of the facts. A node without GPUs has nothing to pair, and is not read."""
    if not gpus:
        return None
    found: Dict[str, Dict[str, Any]] = {}
    for folder, read_state in ((RDMA_DEVICES, _rdma_state), (SLINGSHOT_DEVICES, _slingshot_state)):
        for name in sysroot.names(folder):
            address = sysroot.link_name(f"{folder}/{name}/device") or ""
            # Software devices have no address. A host's virtual functions come and go with its guests.
            if _ADDRESS.match(address) and not sysroot.link_name(f"{DEVICES}/{address}/physfn"):
                found[address] = {"name": name, **_place(sysroot, address), **read_state(sysroot, name, address)}
    if not found:
        return {}
    _mark_default_route(sysroot, found)
    if any(gpu.get("switch_lanes") for gpu in gpus):
        _mark_nvswitch_functions(sysroot, found)
    paths = {gpu["pci"]: _path(sysroot, gpu["pci"]) for gpu in gpus}
    return {
        "nics": [found[address] for address in sorted(found, key=pci_key)],
        "gpu_paths": [{"pci": address, "pci_path": path} for address, path in paths.items() if path],
    }


def _place(sysroot: Sysroot, address: str) -> Dict[str, Any]:
    numa_node = sysroot.number(f"{DEVICES}/{address}/numa_node")
    return {"pci": address, "pci_path": _path(sysroot, address), "numa_node": None if numa_node == -1 else numa_node}


def _path(sysroot: Sysroot, address: str) -> Optional[str]:
    """The root bus and the bridges above a device. The kernel's link to the device names them all."""
    try:
        target = os.readlink(f"{sysroot.prefix}{DEVICES}/{address}")
    except OSError:
        return None
    root = _ROOT_BUS.search(target)
    return nics.pci_path(root.group(1), filter(_ADDRESS.match, target[root.end() :].split("/")[:-1])) if root else None


def _rdma_state(sysroot: Sysroot, name: str, address: str) -> Dict[str, Any]:
    """The kind, state and rate of a device's first active port, or else of its first port."""
    ports = [f"{RDMA_DEVICES}/{name}/ports/{port}" for port in sysroot.numbered(f"{RDMA_DEVICES}/{name}/ports", "")]
    active = [port for port in ports if (sysroot.text(f"{port}/state") or "").startswith(f"{nics.PORT_ACTIVE}:")]
    kind = nics.kind_by_pci_id(*(sysroot.number(f"{DEVICES}/{address}/{part}") or 0 for part in ("vendor", "device")))
    if sysroot.text(f"{RDMA_DEVICES}/{name}/node_type") == nics.IWARP_ADAPTER:
        kind = nics.IWARP
    if not ports:
        return {"kind": kind}
    link_layer = sysroot.text(f"{(active or ports)[0]}/link_layer") or ""
    rate = re.match(r"[0-9]{1,6}", sysroot.text(f"{active[0]}/rate") or "") if active else None
    return {
        "kind": kind or {"InfiniBand": nics.INFINIBAND, "Ethernet": nics.ROCE}.get(link_layer),
        "up": bool(active),
        "gbit_per_s": int(rate.group()) if rate else None,
    }


def _slingshot_state(sysroot: Sysroot, name: str, address: str) -> Dict[str, Any]:
    interfaces = f"{DEVICES}/{address}/net"
    states = {sysroot.text(f"{interfaces}/{interface}/operstate") for interface in sysroot.names(interfaces)}
    return {"kind": nics.SLINGSHOT, "up": True if "up" in states else False if "down" in states else None}


def _mark_default_route(sysroot: Sysroot, found: Dict[str, Dict[str, Any]]) -> None:
    """Mark the NICs under the IPv4 default route, also through bonds, bridges and VLANs."""
    routes = (line.split() for line in (sysroot.text("/proc/net/route") or "").splitlines())
    # The columns are the interface, the destination and, as the eighth, the mask.
    waiting = [route[0] for route in routes if route[1:2] == route[7:8] == ["00000000"]]
    seen: Set[str] = set()
    while waiting:
        interface = waiting.pop()
        seen.add(interface)
        address = sysroot.link_name(f"{INTERFACES}/{interface}/device")
        if address in found:
            found[address]["serves"] = "default-route"
        entries = sysroot.names(f"{INTERFACES}/{interface}")
        waiting += {entry[len("lower_") :] for entry in entries if entry.startswith("lower_")} - seen


def _mark_nvswitch_functions(sysroot: Sysroot, found: Dict[str, Dict[str, Any]]) -> None:
    """Mark the InfiniBand devices that manage NVSwitches. Product data is slow to read, so a card is asked once."""
    slots: Dict[str, bool] = {}
    for address, nic in sorted(found.items()):
        if nic["kind"] == nics.INFINIBAND:
            slot = address.partition(".")[0]
            if slot not in slots:
                slots[slot] = "SMDL=SW_MNG" in (sysroot.text(f"{DEVICES}/{address}/vpd") or "")
            if slots[slot]:
                nic["serves"] = "nvswitch"
