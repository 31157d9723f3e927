"""Write a machine's /sys, parts of /proc and NVML answers under a folder."""

import functools
import hashlib
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build"
LIBRARY_STATES = {"hang": "!hang", "crash": "!crash", "mismatch": "!18"}
HANDLE_ERRORS = {"lost": "!15", "lost_unknown": "!999", "hidden": "!4"}
DRIVERS = {"vfio": "vfio-pci", "nouveau": "nouveau", "unbound": None}
# PCI vendor, device and class, and the ports' link layer.
NIC_KINDS = {
    "infiniband": ("0x15b3", "0x1021", "0x020700", "InfiniBand"),
    "roce": ("0x15b3", "0x1021", "0x020000", "Ethernet"),
    "iwarp": ("0x8086", "0x1592", "0x020000", "Ethernet"),
    "efa": ("0x1d0f", "0xefa1", "0x020000", "Unknown"),
    "slingshot": ("0x17db", "0x0501", "0x020000", None),
}
NODE_TYPES = {"iwarp": "4: RNIC", "efa": "7: unspecified"}


@functools.cache
def nvml_library_folder(*lacking):
    """`lacking` names functions that the library is built without, as an old driver's is."""
    renames = [f"-D{name}=lacking_{name}" for name in lacking]
    return build_library(HERE / "nvml.c", "libnvidia-ml.so.1", *renames).parent


def build_library(source, name, *options):
    """Compile a shared library into a folder of its own, unless it is there."""
    inputs = source.read_bytes() + (HERE / "answers.h").read_bytes() + "".join(options).encode()
    folder = BUILD / f"{source.stem}-{hashlib.sha256(inputs).hexdigest()[:12]}"
    if not (folder / name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        # The Makefile installs ziglang where there is no C compiler.
        compiler = ["cc"] if shutil.which("cc") else [sys.executable, "-m", "ziglang", "cc"]
        built = folder / f"{os.getpid()}.so"
        subprocess.run([*compiler, *options, "-std=gnu99", "-O1", "-shared", "-fPIC", "-o", built, source], check=True)
        built.replace(folder / name)
    return folder / name


def environment(machine, root):
    """What makes pynvml and CUDA talk to the simulated machine."""
    if machine.nvml == "missing":
        return {"SIM_NVML": "", "LD_LIBRARY_PATH": ""}
    folders = [nvml_library_folder()]
    if machine.cuda != "missing":
        folders.append(build_library(HERE / "cuda.c", "libcuda.so.1").parent)
    return {"SIM_NVML": str(Path(root) / "nvml"), "LD_LIBRARY_PATH": ":".join(map(str, folders))}


def write_tree(machine, root):
    """Replaces an earlier state of the machine, and leaves what else is under root."""
    root = Path(root)
    for folder in ("sys", "proc", "nvml"):
        shutil.rmtree(root / folder, ignore_errors=True)
    (root / "proc/driver").mkdir(parents=True)
    _write_cpus(machine.cpus, root / "sys/devices")
    _write_memory(machine, root)
    if machine.hostname:
        _put(root / "proc/sys/kernel", hostname=machine.hostname)
    _write_pci(machine, root / "sys")
    _write_nics(machine, root)
    _write_nvidia_procfs(machine, root / "proc/driver")
    _write_nvml(machine, root / "nvml")
    _write_kfd(machine, root / "sys/devices/virtual/kfd/kfd/topology/nodes")
    return root


def _put(folder, end="\n", **values):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in values.items():
        (folder / name).write_text(f"{value}{end}")


def _listed(cpus):
    return ",".join(map(str, sorted(cpus)))


def _mask(cpus):
    bits = sum(1 << cpu for cpu in cpus)
    return ",".join(f"{bits >> shift & 0xFFFFFFFF:08x}" for shift in range(992, -1, -32))


def _write_cpus(cpus, devices):
    cores = cpus.cores()

    def sharing(core, part):
        return [cpu for other in cores if getattr(other, part) == getattr(core, part) for cpu in other.cpus]

    online = cpus.of_numa(-1)
    everything = _listed([*online, *cpus.offline])
    _put(devices / "system/cpu", online=_listed(online), possible=everything, present=everything)
    for cpu in cpus.offline:
        _put(devices / f"system/cpu/cpu{cpu}", online=0)
    for core in cores:
        package, l3 = _mask(sharing(core, "socket")), sharing(core, "l3")
        for cpu in core.cpus:
            folder = devices / f"system/cpu/cpu{cpu}"
            _put(folder, online=1)
            _put(
                folder / "topology",
                physical_package_id=core.socket,
                core_id=core.core_id,
                thread_siblings_list=_listed(core.cpus),
                thread_siblings=_mask(core.cpus),
                core_siblings=package,
            )
            cache = {"shared_cpu_list": _listed(l3), "shared_cpu_map": _mask(l3)}
            _put(folder / "cache/index3", level=3, type="Unified", size="32768K", **cache)
    nodes = range(cpus.numa_count + cpus.memory_only_nodes)
    _put(devices / "system/node", online=_listed(nodes))
    for node in nodes:
        local = cpus.of_numa(node)
        _put(devices / f"system/node/node{node}", cpulist=_listed(local), cpumap=_mask(local))
    if cpus.efficiency:
        _put(devices / "cpu_atom", cpus=_listed(cpus.efficiency))


def _write_memory(machine, root):
    total, nodes = machine.memory_mib * 1024, machine.cpus.numa_count + machine.cpus.memory_only_nodes
    sizes = {"MemTotal": total, "MemFree": total, "MemAvailable": total, "SwapTotal": 0, "SwapFree": 0}
    _put(root / "proc", meminfo="\n".join(f"{key + ':':<15} {size:>8} kB" for key, size in sizes.items()))
    for node in range(nodes):
        share = total // nodes + (total % nodes if node == 0 else 0)
        meminfo = f"Node {node} MemTotal: {share} kB\nNode {node} MemFree: {share} kB"
        _put(root / f"sys/devices/system/node/node{node}", meminfo=meminfo)


def _write_pci(machine, sysfs):
    devices = sysfs / "bus/pci/devices"
    devices.mkdir(parents=True)
    for address, vendor, kind in machine.other_devices:
        _put(devices / address, vendor=f"{vendor:#06x}", **{"class": f"{kind:#08x}"})
    for device in (*machine.gpus, *machine.nics):
        if device.path:
            place = f"devices/pci{'/'.join(device.path)}/{device.pci}"
            (sysfs / place).mkdir(parents=True)
            (devices / device.pci).symlink_to(f"../../../{place}")
    for gpu in machine.gpus:
        vendor, kind, driver = ("0x10de", "0x030200", "nvidia")
        if gpu.vendor == "amd":
            vendor, kind, driver = ("0x1002", "0x038000", "amdgpu")
            _put(devices / gpu.pci, product_name=gpu.model)
        local = machine.cpus.of_numa(gpu.numa)
        locality = {"numa_node": gpu.numa, "local_cpulist": _listed(local), "local_cpus": _mask(local)}
        _put(devices / gpu.pci, vendor=vendor, **locality, **{"class": kind})
        if driver := DRIVERS.get(gpu.state, driver):
            _link(devices / gpu.pci / "driver", sysfs / "bus/pci/drivers" / driver)
            (sysfs / "bus/pci/drivers" / driver).mkdir(parents=True, exist_ok=True)
            (sysfs / "bus/pci/drivers" / driver / gpu.pci).symlink_to(f"../../devices/{gpu.pci}")


def _link(link, target):
    """Make a relative link that ends in the target's name, as the kernel's do."""
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(Path(os.path.relpath(target.resolve().parent, link.parent.resolve()), target.name))


def _write_nics(machine, root):
    sysfs, routes = root / "sys", ["Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask"]
    for number, nic in enumerate(machine.nics):
        device = sysfs / "bus/pci/devices" / nic.pci
        vendor, model, kind, link_layer = NIC_KINDS[nic.kind]
        product = "SMDL=SW_MNG" if nic.role == "nvswitch" else "MODL=CX755106A"
        _put(device, vendor=vendor, device=model, numa_node=nic.numa, vpd=f"\x82MLX:{product}", **{"class": kind})
        if nic.role == "virtual":
            _link(device / "physfn", device.with_name(f"{nic.pci[:-1]}0"))
        # As in the kernel, the entry in /sys/class is a link to a folder of the PCI device.
        family, interface = ("cxi", f"hsi{number}") if nic.kind == "slingshot" else ("infiniband", f"net{number}")
        for folder, name in ((family, nic.name), ("net", interface)):
            _link(device / folder / name / "device", device)
            _link(sysfs / "class" / folder / name, device / folder / name)
        _put(device / "net" / interface, operstate="up" if nic.up else "down")
        if link_layer:
            _put(device / family / nic.name, node_guid=uuid.uuid5(uuid.NAMESPACE_DNS, machine.name + nic.pci).hex[:16])
            _put(device / family / nic.name, node_type=NODE_TYPES.get(nic.kind, "1: CA"))
            _put(device / f"infiniband_verbs/uverbs{number}", ibdev=nic.name)
            state, rate = ("4: ACTIVE", f"{nic.rate} Gb/sec (4X HDR)") if nic.up else ("1: DOWN", "10 Gb/sec (4X SDR)")
            _put(device / family / nic.name / "ports/1", state=state, rate=rate, link_layer=link_layer)
        if nic.role == "default-route":
            _link(sysfs / f"class/net/bond0/lower_{interface}", device / "net" / interface)
            routes.append("bond0\t00000000\t0100000A\t0003\t0\t0\t0\t00000000")
        routes.append(f"{interface}\t0000000A\t00000000\t0001\t0\t0\t0\t000000FF")
    if machine.nics:
        _put(root / "proc/net", route="\n".join(routes))


def _nvidia_gpus(machine):
    return sorted((gpu for gpu in machine.gpus if gpu.vendor == "nvidia" and gpu.is_probed), key=lambda gpu: gpu.rank)


def _write_nvidia_procfs(machine, driver):
    gpus = _nvidia_gpus(machine)
    if not gpus:
        return
    params = {"ModifyDeviceFiles": 1, "DeviceFileUID": 0, "DeviceFileGID": 0, "DeviceFileMode": 438}
    params |= {"NvLinkDisable": 0, "RmProfilingAdminOnly": 1, "RegistryDwords": '""', **machine.params}
    _put(
        driver / "nvidia",
        version=f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {machine.driver}  Tue Oct  8 03:22:07 UTC 2024",
        params="\n".join(f"{key}: {value}" for key, value in params.items()),
    )
    capabilities = ["config 1", "monitor 2"]
    for gpu in gpus:
        fields = {"Model": gpu.model, "GPU UUID": gpu.uuid, "Bus Location": gpu.pci, "Device Minor": gpu.minor}
        fields["GPU Excluded"] = "Yes" if gpu.state == "excluded" else "No"
        _put(driver / "nvidia/gpus" / gpu.pci, information="\n".join(f"{k}: \t {v}" for k, v in fields.items()))
        for instance in range(15):
            key, minors = f"gpu{gpu.minor}/gi{instance}", gpu.capability_minors(instance)
            capabilities += [f"{key}/access {minors[0]}", f"{key}/ci0/access {minors[1]}"]
    _put(driver / "nvidia-caps", **{"mig-minors": "\n".join(capabilities)})


def _write_nvml(machine, folder):
    gpus = [gpu for gpu in _nvidia_gpus(machine) if gpu.state != "excluded"]
    _put(folder, "", count=len(gpus), driver=machine.driver, cuda_init=LIBRARY_STATES.get(machine.cuda, 0))
    _put(folder, "", init=LIBRARY_STATES.get(machine.nvml, 0 if gpus else "!9"))
    # NVML's own version starts with that of CUDA.
    _put(folder, "", version=f"{13 if machine.driver >= '580' else 12}.{machine.driver}")
    for index, gpu in enumerate(gpus):
        values = {key: getattr(gpu, key) for key in ("pci", "minor", "uuid", "memory_mib", "compute_mode")}
        values |= {
            "name": gpu.model,
            "persistence_mode": gpu.persistence_mode,
            "handle": HANDLE_ERRORS.get(gpu.state, 0),
        }
        values["speed"] = gpu.speed
        values |= gpu.fabric
        values["cpus"] = " ".join(map(str, machine.cpus.of_numa(gpu.numa)))
        ends = [peer for peer, lanes in gpu.links.items() for _ in range(lanes)]
        # The driver then supports no NVLink call at all.
        ends = [] if machine.params.get("NvLinkDisable") else ends
        if ends:
            values["lanes"] = len(ends)
        for lane, end in enumerate(ends):
            values[f"lane{lane}_up"] = int(lane >= gpu.lanes_down)
            values[f"lane{lane}_pci"] = "ffffffff:ff:ff.0" if end == "switch" else end
            values[f"lane{lane}_type"] = 2 if end == "switch" else 0
        _put(folder / str(index), "", **values)
        write_mig(gpu, folder / str(index))


def write_mig(gpu, folder):
    """Replace what NVML answers of a card's MIG mode, profiles and instances."""
    for slot in folder.glob("mig[0-9]*"):
        shutil.rmtree(slot)
    _put(folder, "", mig_mode=int(gpu.mig is not None), mig_slots=0 if gpu.mig is None else 7)
    _put(folder, "", may_set="!3" if gpu.mig else 1)
    for each in gpu.mig_profiles:
        memory_mib = each.memory_mib or _instance_mib(each.name)
        _put(folder, "", **{f"profile{each.index}": f"{each.id} {each.name[0]} {each.most} {memory_mib}"})
        _put(folder, "", **{f"placements{each.id}": " ".join(map(str, (each.units, *each.starts)))})
    for slot, (profile, instance) in enumerate(gpu.mig or []):
        _put(
            folder / f"mig{slot}",
            "",
            name=f"{gpu.model} MIG {profile}",
            uuid=mig_uuid(gpu, instance),
            gpu_instance=instance,
            compute_instance=0,
            capability_minor=gpu.capability_minors(instance)[1],
            slices=profile[0],
            memory_mib=_instance_mib(profile),
        )


def _instance_mib(profile):
    """As on real cards, a little is kept back, so that a 7g.80gb has under 79 GiB."""
    return int(profile.split(".")[1].partition("gb")[0]) * 1005


def mig_uuid(gpu, instance):
    return f"MIG-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{gpu.uuid}{instance}')}"


def _write_kfd(machine, nodes):
    def properties(folder, **values):
        _put(folder, properties="\n".join(f"{key} {value}" for key, value in values.items()))

    parts = [(gpu, part) for gpu in machine.usable() if gpu.vendor == "amd" for part in range(gpu.partitions)]
    first = machine.cpus.numa_count
    for node in range(first if parts else 0):
        properties(nodes / str(node), cpu_cores_count=len(machine.cpus.of_numa(node)), simd_count=0)
    for node, (gpu, part) in enumerate(parts, first):
        domain, bus, device, _ = gpu.rank
        properties(
            nodes / str(node),
            cpu_cores_count=0,
            simd_count=416,
            gfx_target_version=90010,
            device_id=0x740F,
            domain=domain,
            location_id=bus << 8 | device << 3 | part,
            drm_render_minor=gpu.minor + part,
            unique_id=uuid.UUID(gpu.uuid[4:]).int >> 64,
        )
        properties(nodes / f"{node}/mem_banks/0", size_in_bytes=(gpu.memory_mib << 20) // gpu.partitions)
        peers = [(11, other) for other, (peer, _) in enumerate(parts, first) if peer.pci in gpu.links]
        for link, (kind, to) in enumerate([(2, max(gpu.numa, 0)), *peers]):
            properties(nodes / f"{node}/io_links/{link}", type=kind, node_from=node, node_to=to)
