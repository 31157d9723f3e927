"""What lstopo's XML states: the CPUs, the GPUs and NICs on the bus and near which CPUs, and the GPUs' numbers."""

import re
from collections.abc import Iterator

from gresgen.captures import hwloc, lstopo_links, lstopo_nics
from gresgen.captures.capture import Capture, CapturedGpu, Element, SourcedValue
from gresgen.common.cpu_topology import describe_topology, share_out
from gresgen.common.nics import pci_path
from gresgen.common.number_list import format_list
from gresgen.common.pci import pci_key
from gresgen.common.vendors import AMD, NVIDIA, VENDORS, VENDORS_BY_PCI_ID

NEWEST_FORMAT = 3
_OS_DEVICE = re.compile(r"(cuda|nvml|rsmi|renderD|opencl\d+d)(\d{1,9})", re.ASCII)
_MEMORY_KEYS = ("RSMIVRAMSize", "CUDAGlobalMemorySize", "OpenCLGlobalMemorySize")

# By library (cuda, nvml, rsmi, opencl, renderD): a PCI device's objects, each with its number.
Handles = dict[str, list[tuple[int, Element]]]
Bridges = tuple[Element, ...]


def read(topology: Element) -> Capture:
    version = topology.place.match(r"(\d{1,4})(?:\.\d+)?", topology.get("version") or "1", "a format version")
    if int(version.group(1)) > NEWEST_FORMAT:
        raise topology.place.error(
            f"hwloc's format {version.group()} is newer than {NEWEST_FORMAT}, the last one known"
        )
    machines = hwloc.objects(topology, "machine")
    if len(machines) != 1:
        raise topology.place.error(f"the XML describes {len(machines)} machines; run lstopo on the one node")
    machine = machines[0]
    capture = Capture(topology.place, shows_bus=bool(hwloc.objects(machine, "pcidev")))
    _read_cpu(topology, machine, capture)
    numa_nodes = share_out(_read_numa_nodes(machine))
    owners: lstopo_links.Owners = {}
    nics, gpu_paths = [], []
    for device, host, bridges in _pci_devices(machine, machine, ()):
        cards, nic = _read_device(device, capture, owners), lstopo_nics.read(device)
        if not cards and nic is None:
            continue
        cpus = hwloc.cpus_of(host)
        near = [node for node, its_cpus in numa_nodes.items() if its_cpus & cpus]
        numa_node = near[0] if len(near) == 1 else None
        for card in cards:
            card.state("local_cpus", format_list(cpus) or None, device.place)
            card.state("numa_node", numa_node, device.place)
        place = {"pci": device.place.address(device.get("pci_busid")), "pci_path": _pci_path(bridges)}
        nics += [place | nic | {"numa_node": numa_node}] if nic else []
        gpu_paths += [place] if cards and place["pci_path"] else []
    if capture.shows_bus:
        gpu_paths.sort(key=lambda place: pci_key(str(place["pci"])))
        capture.network = {"nics": nics, "gpu_paths": gpu_paths} if nics else {}
    lstopo_links.read(topology, machine, owners, capture)
    _warn_of_uncertain_order(capture)
    return capture


def _warn_of_uncertain_order(capture: Capture) -> None:
    nvidia = {key[0]: card for key, card in capture.cards.items() if card.vendor == NVIDIA.name}
    if sum(card.vendor == AMD.name for card in capture.cards.values()) > 1:
        cause = "lstopo does not tell ROCm's order, so AMD GPUs are put in PCI order, and jobs may get the wrong one"
        capture.warnings.append(capture.place.says(f"{cause}; run gresgen collect on the node before you install"))
    if any(card.driven for card in nvidia.values()):
        capture.warnings += [
            card.place.says(f"NVIDIA's libraries saw other GPUs and not {address}; run lstopo outside any job")
            for address, card in nvidia.items()
            if not card.driven
        ]


def _pci_devices(parent: Element, host: Element, bridges: Bridges) -> Iterator[tuple[Element, Element, Bridges]]:
    """Each PCI device, with the nearest object above it that has CPUs, and the bridges above it."""
    for child in parent.all("object"):
        kind = hwloc.kind_of(child)
        if kind == "pcidev":
            yield child, host, bridges
        below = (*bridges, child) if kind == "bridge" else bridges
        yield from _pci_devices(child, child if child.get("cpuset") else host, below)


def _pci_path(bridges: Bridges) -> str | None:
    """The first bridge is the host's. It has no address, and its range of buses starts with the root bus."""
    root = re.match(r"([0-9a-f]{4,8}):\[([0-9a-f]{2})-", bridges[0].get("bridge_pci").lower()) if bridges else None
    if root is None or bridges[0].get("pci_busid"):
        return None
    return pci_path(":".join(root.groups()), (bridge.place.address(bridge.get("pci_busid")) for bridge in bridges[1:]))


def _read_device(device: Element, capture: Capture, owners: lstopo_links.Owners) -> list[CapturedGpu]:
    """Add a PCI device's GPUs to the capture: none if it is no GPU, and several for an AMD GPU in partitions."""
    kind, vendor_id, device_id = hwloc.pci_codes(device)
    vendor, handles = VENDORS_BY_PCI_ID.get(vendor_id), _handles(device)
    driven = bool(handles.keys() - {"renderD"})
    if vendor is None or not (driven or kind in vendor.gpu_classes):
        return []
    address = device.place.address(device.get("pci_busid"))
    parts = (handles.get("rsmi") or handles.get("opencl", [])) if vendor is AMD else []
    views = [handle for name in ("nvml", "cuda", "rsmi", "opencl") for _, handle in handles.get(name, [])]
    cards = []
    partitions = range(len(parts)) if len(parts) > 1 else [None]
    for partition in partitions:
        card = capture.add_card(address, vendor.name, device.place, partition)
        card.driven = driven
        own = views if partition is None else [parts[partition][1]]
        _read_identity(card, own, views)
        if partition is None:
            _read_numbers(card, handles)
        for element in [*own, device]:
            owners.setdefault(element.get("gp_index"), ((address, partition), device_id))
        cards.append(card)
    return cards


def _handles(device: Element) -> Handles:
    handles: Handles = {}
    for child in device.all("object"):
        if name := _OS_DEVICE.fullmatch(child.get("name")):
            library = "opencl" if name.group(1).startswith("opencl") else name.group(1)
            handles.setdefault(library, []).append((int(name.group(2)), child))
    return {library: sorted(found, key=lambda handle: handle[0]) for library, found in handles.items()}


def _read_numbers(card: CapturedGpu, handles: Handles) -> None:
    # An object that is named as the vendor's device files are tells the minor. NVIDIA's render nodes do not.
    device_name = VENDORS[card.vendor].device_prefix.rpartition("/")[2]
    fields = {"nvml": "nvml_index", "cuda": "cuda_index", device_name: "minor"}
    for library, field in fields.items():
        if library in handles:
            number, handle = handles[library][0]
            card.state(field, number, handle.place)


def _read_identity(card: CapturedGpu, own: list[Element], views: list[Element]) -> None:
    """Read model, UUID and memory from the first library that tells each. Only a first partition tells the model."""
    for handle in reversed(views):
        # Under MIG, CUDA names an instance.
        card.state("model", hwloc.info(handle, "GPUModel").partition(" MIG ")[0] or None, handle.place)
    for handle in reversed(own):
        if uuid := hwloc.info(handle, "NVIDIAUUID"):
            card.state("uuid", handle.place.uuid(uuid), handle.place)
        elif (serial := hwloc.info(handle, "AMDUUID")).strip("0"):
            card.state("uuid", handle.place.uuid(f"GPU-{serial.zfill(16)}"), handle.place)
        for size in filter(None, (hwloc.info(handle, key) for key in _MEMORY_KEYS)):
            kib = handle.place.match(r"(\d{1,12})(?:KiB)?", size, "a size in KiB").group(1)
            card.state("usable_memory_mib", int(kib) >> 10 or None, handle.place)


def _read_numa_nodes(machine: Element) -> dict[int, set[int]]:
    nodes = hwloc.objects(machine, "numanode")
    return {hwloc.os_index(node): hwloc.cpus_of(node) for node in nodes if node.get("os_index")}


def _read_cpu(topology: Element, machine: Element, capture: Capture) -> None:
    packages: dict[int, list[set[int]]] = {}
    for position, package in enumerate(hwloc.objects(machine, "package")):
        cores = [{hwloc.os_index(pu) for pu in hwloc.objects(core, "pu")} for core in hwloc.objects(package, "core")]
        if any(cores):
            number = hwloc.os_index(package) if package.get("os_index") else position
            packages.setdefault(number, []).extend(filter(None, cores))
    online = {cpu for cores in packages.values() for core in cores for cpu in core}
    if not online:
        capture.warnings.append(machine.place.says("this capture has no CPU topology; lscpu -p can give it"))
        return
    # From format 2 on, a CPU that a job hides looks like one that is offline.
    existing = hwloc.cpus_of(machine, "online_cpuset" if machine.get("online_cpuset") else "complete_cpuset")
    if absent := format_list(existing - online):
        cause = f"CPUs {absent} are not in the capture. Unless they are offline, a job hid them"
        advice = "take it again with lstopo --whole-system"
        capture.warnings.append(machine.place.says(f"{cause} and Cores= will be wrong; {advice}"))
    kinds = [kind for kind in topology.all("cpukind") if hwloc.info(kind, "CoreType") == "IntelAtom"]
    efficiency = {cpu for kind in kinds for cpu in hwloc.cpus_of(kind)}
    caches = [hwloc.cpus_of(cache) for cache in hwloc.objects(machine, "l3cache")]
    cpu = describe_topology(packages, _read_numa_nodes(machine), caches, efficiency)
    capture.fields["cpu"] = SourcedValue(cpu, machine.place)
