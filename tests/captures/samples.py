"""Write the captures that the tools would give on a simulated machine."""

from xml.sax.saxutils import escape

from gresgen.captures import import_captures
from tests.sim.tree import mig_uuid

MODES = {0: "Default", 2: "Prohibited", 3: "Exclusive_Process"}


def bus_id(gpu):
    return "{:08X}:{:02X}:{:02X}.{}".format(*gpu.rank)


def _fields(gpu):
    """(name in the text, tag in the XML, value or more fields)"""
    mig = "N/A" if gpu.mig is None else "Enabled"

    def memory(mib):
        return "FB Memory Usage", "fb_memory_usage", [("Total", "total", f"{mib} MiB"), ("Used", "used", "3 MiB")]

    devices = [
        (
            "MIG Device",
            "mig_device",
            [
                ("Index", "index", index),
                ("GPU Instance ID", "gpu_instance_id", instance),
                ("Compute Instance ID", "compute_instance_id", 0),
                memory(4864 * int(profile[0])),
            ],
        )
        for index, (profile, instance) in enumerate(gpu.mig or [])
    ]
    return [
        ("Product Name", "product_name", gpu.model),
        ("Persistence Mode", "persistence_mode", "Enabled" if gpu.persistence_mode else "Disabled"),
        ("MIG Mode", "mig_mode", [("Current", "current_mig", mig), ("Pending", "pending_mig", "Disabled")]),
        (None, "mig_devices", devices),
        ("GPU UUID", "uuid", gpu.uuid),
        ("Minor Number", "minor_number", "N/A" if gpu.minor is None else gpu.minor),
        ("BAR1 Memory Usage", "bar1_memory_usage", [("Total", "total", "256 MiB")]),
        memory(gpu.memory_mib),
        ("Compute Mode", "compute_mode", MODES[gpu.compute_mode]),
        ("Processes", "processes", "None"),
    ]


def _as_text(fields, depth):
    for name, _, value in fields:
        if isinstance(value, list):
            yield from ["    " * depth + name] if name else []
            yield from _as_text(value, depth + bool(name))
        else:
            yield f"{'    ' * depth + name:42}: {value}"


def _as_xml(fields):
    for _, tag, value in fields:
        inner = "\n".join(["", *_as_xml(value), ""]) if isinstance(value, list) else escape(str(value))
        yield f"<{tag}>{inner}</{tag}>"


def _header(machine):
    return [
        ("Driver Version", "driver_version", machine.driver),
        ("Attached GPUs", "attached_gpus", len(machine.usable())),
    ]


def smi_text(machine, shown=slice(None)):
    lines = ["", "==============NVSMI LOG==============", "", *_as_text(_header(machine), 0)]
    for gpu in machine.usable()[shown]:
        lines += [f"GPU {bus_id(gpu)}", *_as_text(_fields(gpu), 1), ""]
    return "\n".join(lines)


def smi_xml(machine, shown=slice(None)):
    lines = ['<?xml version="1.0" ?>', '<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">', "<nvidia_smi_log>"]
    lines += _as_xml(_header(machine))
    for gpu in machine.usable()[shown]:
        lines += [f'<gpu id="{bus_id(gpu)}">', *_as_xml(_fields(gpu)), "</gpu>"]
    return "\n".join([*lines, "</nvidia_smi_log>", ""])


def smi_listing(machine):
    lines = []
    for index, gpu in enumerate(machine.usable()):
        lines.append(f"GPU {index}: {gpu.model} (UUID: {gpu.uuid})")
        for slot, (profile, instance) in enumerate(gpu.mig or []):
            lines.append(f"  MIG {profile:11} Device {slot:2}: (UUID: {mig_uuid(gpu, instance)})")
    return "\n".join(lines)


def _object(kind, children=(), cpus=None, **attributes):
    if cpus is not None:
        bits = sum(1 << cpu for cpu in cpus)
        words = [bits >> shift & 0xFFFFFFFF for shift in range(max(cpus, default=0) // 32 * 32, -1, -32)]
        attributes["cpuset"] = ",".join(f"{word:#010x}" if word else "" for word in words) or "0x0"
    written = " ".join(f'{name}="{value}"' for name, value in attributes.items())
    return "\n".join([f'<object type="{kind}" {written}>', *children, "</object>"])


def _infos(**values):
    return [f'<info name="{name}" value="{value}"/>' for name, value in values.items()]


def _gpu_object(machine, gpu, cuda_order, device_id):
    handles = [_object("OSDev", name=f"renderD{128 + gpu.minor}")]
    if gpu.state == "ok":
        index = machine.usable().index(gpu)
        cuda = _infos(GPUModel=gpu.model, CUDAGlobalMemorySize=(gpu.memory_mib - 500) << 10)
        handles += [_object("OSDev", cuda, name=f"cuda{cuda_order[index]}")] if cuda_order else []
        nvml = _infos(GPUModel=gpu.model, NVIDIAUUID=gpu.uuid)
        handles.append(_object("OSDev", nvml, name=f"nvml{index}", gp_index=100 + index))
    device = _object("PCIDev", handles, pci_busid=gpu.pci, pci_type=f"0302 [10de:{device_id:04x}] [10de:0001] a1")
    return _object("Bridge", [device])


def _nvlink_matrix(machine, rate):
    gpus = machine.usable()
    values = [1000000 if gpu is peer else rate * gpu.links.get(peer.pci, 0) for gpu in gpus for peer in gpus]
    values = [[*values[row * len(gpus) :][: len(gpus)], rate * g.links.get("switch", 0)] for row, g in enumerate(gpus)]
    values.append([row[-1] for row in values] + [0])
    return [
        '<distances2hetero name="NVLinkBandwidth">',
        f"<indexes>{' '.join(f'OSDev:{100 + index}' for index in range(len(gpus)))} PCIDev:99</indexes>",
        *(f"<u64values>{' '.join(map(str, row))} </u64values>" for row in values),
        "</distances2hetero>",
    ]


def lstopo_xml(machine, version=2, cuda_order=None, hwloc="2.11.2", device_id=0x20B0, rate=25000):
    """`cuda_order` has CUDA's ordinal for each GPU in PCI order."""
    cores = machine.cpus.cores()

    def grouped(members, part):
        keys = dict.fromkeys(getattr(core, part) for core in members)
        groups = {key: [core for core in members if getattr(core, part) == key] for key in keys}
        return [(key, group, [cpu for core in group for cpu in core.cpus]) for key, group in groups.items()]

    def cards(numa):
        return [_gpu_object(machine, gpu, cuda_order, device_id) for gpu in machine.gpus if gpu.numa == numa]

    def cache(group, cpus):
        inner = [_object("Core", [_object("PU", os_index=cpu) for cpu in core.cpus], core.cpus) for core in group]
        return _object("Cache", inner, cpus, depth=3) if version == 1 else _object("L3Cache", inner, cpus)

    def numa_node(number, group, cpus):
        inner = [cache(members, shared) for _, members, shared in grouped(group, "l3")] + cards(number)
        if version == 1:
            return _object("NUMANode", inner, cpus, os_index=number)
        return _object("Group", [_object("NUMANode", cpus=cpus, os_index=number), *inner], cpus)

    everything = machine.cpus.of_numa(-1)
    children = _infos(hwlocVersion=hwloc) if version < 3 else []
    for socket, group, cpus in grouped(cores, "socket"):
        inner = [numa_node(*node) for node in grouped(group, "numa")]
        children.append(_object("Socket" if version == 1 else "Package", inner, cpus, os_index=socket))
    for extra in range(machine.cpus.memory_only_nodes):
        children.append(_object("NUMANode", cpus=everything * (version > 1), os_index=machine.cpus.numa_count + extra))
    children += cards(-1)
    for address, vendor, kind in machine.other_devices:
        children.append(_object("PCIDev", pci_busid=address, pci_type=f"{kind >> 8:04x} [{vendor:04x}:0001] [0:0] 00"))
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<!DOCTYPE topology SYSTEM "hwloc2.dtd">']
    lines += ["<topology>" if version == 1 else f'<topology version="{version}.0">']
    lines.append(_object("Machine", children, everything))
    lines += _nvlink_matrix(machine, rate) if version > 1 else []
    lines += _infos(hwlocVersion=hwloc) if version == 3 else []
    return "\n".join([*lines, "</topology>", ""])


def saved(folder, *texts):
    """The names say nothing of the kind."""
    paths = [folder / f"capture{number}" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text.encode())
    return paths


def imported(folder, *texts, accept=False):
    return import_captures("n1", saved(folder, *texts), accept)[0]


def line_of(text, fragment):
    return text[: text.index(fragment)].count("\n") + 1
