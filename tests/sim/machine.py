"""Describe a machine. This is the tests' ground truth, and shares no code with the product."""

import uuid
from dataclasses import dataclass, field, replace

# Modelled: NVIDIA does not publish how CUDA ranks models.
FASTEST_FIRST = ["H200", "H100", "L40S", "A100", "A10", "V100"]


@dataclass
class Cpus:
    sockets: int = 2
    numa_per_socket: int = 1
    cores_per_numa: int = 4
    threads: int = 2
    # blocks: 0..n then their siblings; round_robin: CPUs alternate between NUMA nodes; adjacent: siblings side by side
    numbering: str = "blocks"
    l3_per_numa: int = 1
    core_id_step: int = 1
    offline: frozenset = frozenset()
    memory_only_nodes: int = 0
    efficiency: frozenset = frozenset()

    @property
    def numa_count(self):
        return self.sockets * self.numa_per_socket

    def cores(self):
        """Each core that has an online CPU, socket by socket and NUMA node by NUMA node."""
        total = self.numa_count * self.cores_per_numa
        found = []
        for position in range(total):
            numa, within = divmod(position, self.cores_per_numa)
            socket, local_numa = divmod(numa, self.numa_per_socket)
            if self.numbering == "adjacent":
                cpus = [position * self.threads + thread for thread in range(self.threads)]
            else:
                spread = within * self.numa_count + local_numa * self.sockets + socket
                first = spread if self.numbering == "round_robin" else position
                cpus = [first + thread * total for thread in range(self.threads)]
            online = [cpu for cpu in cpus if cpu not in self.offline]
            l3 = numa * self.l3_per_numa + within * self.l3_per_numa // self.cores_per_numa
            core_id = (local_numa * self.cores_per_numa + within) * self.core_id_step
            if online:
                found.append(Core(socket, numa, l3, core_id, online))
        return found

    def of_numa(self, numa):
        """The CPUs that the kernel calls local to a device on this NUMA node; -1 means all."""
        return sorted(cpu for core in self.cores() if numa in (-1, core.numa) for cpu in core.cpus)


@dataclass
class Core:
    socket: int
    numa: int
    l3: int
    core_id: int
    cpus: list


@dataclass(frozen=True)
class MigProfile:
    """`index` is the number by which NVML is asked for it, and `id` the one that it answers with."""

    name: str
    index: int
    id: int
    most: int
    units: int
    starts: tuple
    # By default it follows from the name.
    memory_mib: int = 0


@dataclass
class Gpu:
    pci: str
    minor: int
    numa: int = 0
    model: str = "NVIDIA A100-SXM4-40GB"
    memory_mib: int = 40960
    vendor: str = "nvidia"
    uuid: str = ""
    # A PCI address or "switch", and the number of lanes to it.
    links: dict = field(default_factory=dict)
    lanes_down: int = 0
    compute_mode: int = 0
    persistence_mode: int = 1
    # (profile, GPU instance) for each MIG device; None when MIG mode is off.
    mig: list | None = None
    # The MigProfiles that NVML lists for it.
    mig_profiles: tuple = ()
    # AMD: the number of KFD nodes, with consecutive render minors.
    partitions: int = 1
    # ok, lost, lost_unknown (NVML error 999), hidden, excluded, vfio, nouveau, unbound
    state: str = "ok"
    # The root bus and the bridges above it, such as ("0000:10", "0000:10:01.0"). With none, sysfs does not tell.
    path: tuple = ()
    # NVML's answers by the names in nvml.c, such as fabric_state. Without them, the GPU has no such calls.
    fabric: dict = field(default_factory=dict)

    @property
    def rank(self):
        return [int(part, 16) for part in self.pci.replace(".", ":").split(":")]

    @property
    def speed(self):
        """What CUDA's default order sorts by, the greatest first."""
        return next((len(FASTEST_FIRST) - rank for rank, word in enumerate(FASTEST_FIRST) if word in self.model), 0)

    @property
    def is_probed(self):
        return self.state not in ("vfio", "nouveau", "unbound")

    def capability_minors(self, gpu_instance):
        first = 3 + 135 * self.minor + 9 * gpu_instance
        return first, first + 1


@dataclass
class Nic:
    pci: str
    name: str
    numa: int = 0
    path: tuple = ()
    # infiniband, roce, iwarp, slingshot, efa
    kind: str = "infiniband"
    up: bool = True
    rate: int = 200
    # "", default-route, nvswitch, or virtual for a virtual function whose card the host has too.
    role: str = ""


@dataclass
class Machine:
    name: str
    cpus: Cpus
    # AMD GPUs get their KFD nodes in the order of this list.
    gpus: list
    driver: str = "550.127.05"
    params: dict = field(default_factory=dict)
    # ok, missing, hang, crash, mismatch
    nvml: str = "ok"
    # (address, vendor, class) of devices that are not GPUs.
    other_devices: list = field(default_factory=list)
    # MemTotal, which slurmd reports as RealMemory. This is what a kernel leaves of 256 GiB.
    memory_mib: int = 257_642
    # What the kernel calls the host. With None a tree does not say, and a live node has `name`.
    hostname: str | None = None
    nics: list = field(default_factory=list)
    # How CUDA's driver answers the collector: ok, missing, hang, crash, mismatch.
    # The virtual machine always has the library, so there missing is ok.
    cuda: str = "missing"

    def __post_init__(self):
        for gpu in self.gpus:
            gpu.uuid = gpu.uuid or f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, self.name + gpu.pci)}"

    def usable(self):
        """The GPUs in the order that the vendor's runtime counts them."""
        healthy = [gpu for gpu in self.gpus if gpu.state == "ok"]
        nvidia = sorted((gpu for gpu in healthy if gpu.vendor == "nvidia"), key=lambda gpu: gpu.rank)
        return nvidia + [gpu for gpu in healthy if gpu.vendor == "amd"]

    def in_cuda_order(self):
        """NVIDIA's GPUs as CUDA counts them by default."""
        return sorted((gpu for gpu in self.usable() if gpu.vendor == "nvidia"), key=lambda gpu: -gpu.speed)


def link_all(gpus, lanes):
    for gpu in gpus:
        gpu.links = {peer.pci: lanes for peer in gpus if peer is not gpu}
    return gpus


def another(machine, name):
    """An equal machine. Its cards have their own UUIDs, since a play holds back the nodes that share a machine."""
    gpus = [replace(gpu, uuid=f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, name + gpu.uuid)}") for gpu in machine.gpus]
    return replace(machine, name=name, gpus=gpus)
