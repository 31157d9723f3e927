"""The facts format. schemas/facts.schema.json is made from these types. An absent value is unknown."""

from typing import TYPE_CHECKING, Annotated, Final, Literal

from msgspec import Meta, Struct

from gresgen.common.vendors import VENDORS
from gresgen.util.validation import NodeName, text_like

FORMAT: Final = 3

PciAddress = Annotated[
    str, text_like(r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]", "a PCI address such as 0000:c1:00.0")
]
CpuList = Annotated[str, text_like(r"[0-9,-]*", "a CPU list such as 0-15,64-79", 1 << 16)]
UUID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9/-]*"
Uuid = Annotated[str, text_like(UUID_PATTERN, "a UUID")]
Version = Annotated[str, text_like(r"[0-9]{1,9}(?:\.[0-9]{1,9})+", "a version such as 24.11.5")]
FreeText = Annotated[str, Meta(max_length=1024, description="Untrusted text, as the node reported it.")]
PciPath = Annotated[str, Meta(max_length=1024, description="The root bus and each bridge above a device, joined by /.")]
ProfileName = Annotated[str, text_like(r"[A-Za-z0-9.+_-]+", "a MIG profile such as 3g.20gb")]
Number = Annotated[int, Meta(ge=0, le=(1 << 31) - 1)]
NodeMemory = Annotated[
    int, Meta(ge=1, le=(1 << 31) - 1, description="MemTotal, rounded down, without NUMA nodes that have no CPUs.")
]
if TYPE_CHECKING:
    VendorName = str
else:
    VendorName = Literal[tuple(VENDORS)]
ComputeMode = Literal["default", "exclusive_thread", "prohibited", "exclusive_process"]


class FactsStruct(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass


class Package(FactsStruct, frozen=True):
    id: Number
    cores: Annotated[tuple[str, ...], Meta(min_length=1, max_length=8192, description="A CPU list for each core.")]


class NumaNode(FactsStruct, frozen=True):
    id: Number
    cpus: CpuList


class Cpu(FactsStruct, frozen=True, cache_hash=True):
    """Online CPUs, by their Linux numbers."""

    packages: Annotated[tuple[Package, ...], Meta(min_length=1, max_length=1024)]
    numa_nodes: Annotated[tuple[NumaNode, ...], Meta(max_length=1024)] = ()
    l3_caches: Annotated[tuple[str, ...], Meta(max_length=8192, description="A CPU list for each cache.")] = ()
    efficiency_cpus: CpuList | None = None


class Driver(FactsStruct, frozen=True):
    """NVIDIA's kernel module, with the values in /proc/driver/nvidia/params."""

    version: Version | None = None
    params: dict[str, str] = {}
    open_module: Annotated[bool, Meta(description="It is NVIDIA's open kernel module.")] = False


class Link(FactsStruct, frozen=True):
    """NVLink or XGMI lanes that are up and end at another GPU."""

    peer: str
    lanes: Annotated[int, Meta(ge=1, le=1023)]


class MigProfile(FactsStruct, frozen=True, cache_hash=True):
    """A kind of MIG instance that a model offers. One takes `units` of the card's memory, from one of `starts`."""

    model: FreeText
    name: ProfileName
    memory_mib: Number
    at_most: Number
    units: Annotated[int, Meta(ge=1, le=64)]
    starts: Annotated[tuple[Annotated[int, Meta(ge=0, le=63)], ...], Meta(max_length=64)]


class MigDevice(FactsStruct, frozen=True):
    gpu_instance: Number
    compute_instance: Number
    profile: ProfileName | None = None
    uuid: Uuid | None = None
    memory_mib: Number | None = None
    capability_minors: Annotated[tuple[Number, ...], Meta(max_length=2)] = ()


class Fabric(FactsStruct, frozen=True):
    """A GPU's place among NVSwitches. A lone machine has no cluster."""

    state: Literal["starting", "completed", "failed"] | None = None
    cluster: Annotated[str, text_like(r"[0-9a-f][0-9a-f-]*", "a UUID in lower case", 36)] | None = None
    clique: Annotated[int, Meta(ge=0, le=(1 << 32) - 1)] | None = None
    health: Literal["healthy", "limited", "unhealthy"] | None = None
    chassis: Annotated[str, Meta(max_length=64, description="The rack's serial number, as untrusted text.")] | None = (
        None
    )
    tray: Number | None = None


class GpuFacts(FactsStruct, frozen=True):
    """One GPU, or one partition of an AMD GPU. The minor is that of /dev/nvidiaN or /dev/dri/renderDN."""

    pci: PciAddress
    vendor: VendorName
    partition: Number | None = None
    minor: Number | None = None
    nvml_index: Number | None = None
    cuda_index: Annotated[Number, Meta(description="The ordinal in CUDA's default order.")] | None = None
    kfd_node: Annotated[Number, Meta(description="ROCm counts GPUs in the order of this number.")] | None = None
    uuid: Uuid | None = None
    model: FreeText | None = None
    memory_mib: Number | None = None
    numa_node: Number | None = None
    local_cpus: CpuList | None = None
    links: Annotated[tuple[Link, ...], Meta(max_length=256)] | None = None
    switch_lanes: Number = 0
    cpu_lanes: Number = 0
    compute_mode: ComputeMode | None = None
    persistence_mode: bool | None = None
    mig_mode: bool | None = None
    mig_devices: Annotated[tuple[MigDevice, ...], Meta(max_length=64)] = ()
    fabric: Fabric | None = None


class GpuDistance(FactsStruct, frozen=True):
    gpu: PciAddress
    distance: Literal["PIX", "PXB", "PHB", "NODE", "SYS"]


class Nic(FactsStruct, frozen=True, cache_hash=True):
    """A network adapter for RDMA. `nvidia-smi topo -m` tells only its name and its distance from each GPU."""

    pci: PciAddress | None = None
    name: FreeText | None = None
    kind: Literal["infiniband", "roce", "iwarp", "slingshot", "efa"] | None = None
    pci_path: PciPath | None = None
    numa_node: Number | None = None
    up: bool | None = None
    gbit_per_s: Number | None = None
    serves: Literal["default-route", "nvswitch"] | None = None
    distances: Annotated[tuple[GpuDistance, ...], Meta(max_length=256)] = ()


class GpuPath(FactsStruct, frozen=True):
    pci: PciAddress
    pci_path: PciPath


class Network(FactsStruct, frozen=True, cache_hash=True):
    """A GPU node's NICs, and where its GPUs are in the PCIe tree. Only the node's own files depend on it."""

    nics: Annotated[tuple[Nic, ...], Meta(max_length=256)] = ()
    gpu_paths: Annotated[tuple[GpuPath, ...], Meta(max_length=256)] = ()


class Unavailable(FactsStruct, frozen=True):
    """A GPU on the bus that jobs cannot use."""

    pci: PciAddress
    vendor: VendorName
    reason: Literal["excluded", "vfio", "nouveau", "other-driver", "no-driver", "lost", "hidden"]


class Fault(FactsStruct, frozen=True):
    """A reason not to take these facts as the node's truth."""

    kind: Literal["gpu-lost", "driver-hung", "driver-error", "confined"]
    detail: FreeText
    pci: PciAddress | None = None


class Facts(FactsStruct, frozen=True):
    """What gresgen observed on one node."""

    format: Annotated[Literal[1, 2, 3], Meta(description="Earlier formats have fewer values, which stay unknown.")]
    node: NodeName
    gpus: Annotated[tuple[GpuFacts, ...], Meta(max_length=256)]
    unavailable: Annotated[tuple[Unavailable, ...], Meta(max_length=256)] = ()
    faults: Annotated[tuple[Fault, ...], Meta(max_length=512)] = ()
    had_gpus: Annotated[bool, Meta(description="The loss of its last GPU was accepted.")] = False
    undescribed_gpus: Annotated[Number, Meta(description="GPUs that a capture counts and leaves out.")] = 0
    slurm_version: Version | None = None
    slurm_lacks: Annotated[
        tuple[Literal["nvml", "rsmi"], ...],
        Meta(max_length=2, description="The detectors for its GPUs whose plugin its Slurm is known to lack."),
    ] = ()
    driver: Driver | None = None
    memory_mib: NodeMemory | None = None
    cpu: Cpu | None = None
    network: Network | None = None
    mig_profiles: Annotated[tuple[MigProfile, ...], Meta(max_length=256)] | None = None


def empty_facts(node: str) -> Facts:
    """Facts in the current format, of a node of which nothing is known. msgspec's replace() fills them in."""
    return Facts(format=FORMAT, node=node, gpus=())
