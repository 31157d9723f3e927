"""Values to paste into a job that has the whole node."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from gresgen.common.core_shares import share_cores
from gresgen.common.vendors import NVIDIA, VENDORS
from gresgen.facts.codec import cpu_set
from gresgen.normalize.model import Gpu, Node, Topology

PCI_ORDER = "CUDA_DEVICE_ORDER=PCI_BUS_ID"


class _VisibleDevice(Struct, frozen=True):
    gpu: Gpu
    # What the variable calls it; None if the facts do not tell.
    name: str | None


def cpu_maps(node: Node) -> list[tuple[str, str]]:
    """Give (purpose, value) for each --cpu-bind option. These hold for every node of a class."""
    found = []
    for devices in _devices(node).values():
        if _have_local_cpus(devices):
            cpus = ",".join(map(str, _own_cpus(devices, node.hardware.topology)))
            found.append((f"One task for each {_noun(node, devices)}", f"--cpu-bind=map_cpu:{cpus}"))
    return found


def bindings(node: Node) -> list[tuple[str, str]]:
    """Give (purpose, value) for each option and variable."""
    variables = [each for devices in _devices(node).values() for each in _variables(node, devices)]
    return cpu_maps(node) + list(_cpu_masks(node)) + variables


def _cpu_masks(node: Node) -> Iterator[tuple[str, str]]:
    """Give each task all of its share of the near cores, as gresgen-bind does."""
    topology = node.hardware.topology
    for devices in _devices(node).values():
        if topology and _have_local_cpus(devices):
            cores = [set(core.cpus) for core in sorted(topology.cores, key=lambda core: core.cpus)]
            shares = share_cores(cores, [set(cpu_set(device.gpu.cpus or "")) for device in devices])
            masks = ",".join(hex(sum(1 << cpu for cpu in share)) for share in shares)
            yield "The same, with all near cores", f"--cpu-bind=mask_cpu:{masks}"


def _has_ordinals(node: Node, vendor: str) -> bool:
    """Say whether a job can go by ordinals. MIG instances shift them, and so does a card that a cgroup hides."""
    shifted = any(gpu.mig_mode or gpu.withheld for gpu in node.hardware.gpus if gpu.vendor == vendor)
    return node.order_is_known(vendor) and not shifted


def _devices(node: Node) -> dict[str, list[_VisibleDevice]]:
    by_vendor: defaultdict[str, list[_VisibleDevice]] = defaultdict(list)
    for gpu, card in zip(node.hardware.gpus, node.gpu_facts, strict=True):
        if gpu.withheld:
            continue
        names = [str(gpu.ordinal) if _has_ordinals(node, gpu.vendor) else card.uuid]
        if gpu.mig_mode:
            uuids = {(each.gpu_instance, each.compute_instance): each.uuid for each in card.mig_devices}
            names = [uuids[instance.gpu_instance, instance.compute_instance] for instance in gpu.mig]
        if names:
            by_vendor[gpu.vendor] += [_VisibleDevice(gpu, name) for name in names]
    return by_vendor


def _have_local_cpus(devices: list[_VisibleDevice]) -> bool:
    return all(cpu_set(device.gpu.cpus or "") for device in devices)


def _noun(node: Node, devices: list[_VisibleDevice]) -> str:
    vendor = f"{devices[0].gpu.vendor.upper()} " if len({gpu.vendor for gpu in node.hardware.gpus}) > 1 else ""
    return vendor + ("GPU or MIG instance" if any(device.gpu.mig_mode for device in devices) else "GPU")


def _own_cpus(devices: list[_VisibleDevice], topology: Topology | None) -> Iterator[int]:
    """Pick the first CPU of a core near each device. Devices that share their cores get one each."""
    taken: Counter[int] = Counter()
    for device in devices:
        local = cpu_set(device.gpu.cpus or "")
        cores = sorted(topology.cores, key=lambda core: (core.efficiency, core.cpus)) if topology else []
        cpu = min([core.cpus[0] for core in cores if core.cpus[0] in local] or sorted(local), key=taken.__getitem__)
        taken[cpu] += 1
        yield cpu


def _variables(node: Node, devices: list[_VisibleDevice]) -> Iterator[tuple[str, str]]:
    variable = VENDORS[devices[0].gpu.vendor].visible_devices_variable
    # The partitions of an AMD card can share one UUID.
    if len({device.name for device in devices} - {None}) < len(devices):
        return
    if any(device.gpu.mig_mode for device in devices):
        # Most drivers show a process one instance only.
        for task, device in enumerate(devices):
            yield f"Task {task}, on GPU {device.gpu.index}", f"{variable}={device.name}"
        return
    by_ordinal = devices[0].gpu.vendor == NVIDIA.name and str(devices[0].name).isdigit()

    def value(chosen: list[_VisibleDevice]) -> str:
        return f"{PCI_ORDER + ' ' if by_ordinal else ''}{variable}={','.join(str(device.name) for device in chosen)}"

    yield f"Each {_noun(node, devices)}, in that order", value(devices)
    default_order = [device.gpu.cuda_index for device in devices]
    if by_ordinal and None not in default_order and default_order != [device.gpu.ordinal for device in devices]:
        yield "The same, in CUDA's default order", f"{variable}={','.join(map(str, default_order))}"
    yield from ((purpose, value(chosen)) for purpose, chosen in _by_locality(devices))


def _by_locality(devices: list[_VisibleDevice]) -> Iterator[tuple[str, list[_VisibleDevice]]]:
    near: defaultdict[str, list[_VisibleDevice]] = defaultdict(list)
    for device in devices:
        near[device.gpu.cpus or ""].append(device)
    if len(near) > 1 and _have_local_cpus(devices):
        places = sorted(near, key=lambda cpus: min(cpu_set(cpus)))
        in_cpu_order = [device for cpus in places for device in near[cpus]]
        if in_cpu_order != devices:
            yield "For tasks placed in CPU order", in_cpu_order
        yield from ((f"Near CPUs {cpus}", near[cpus]) for cpus in places)
