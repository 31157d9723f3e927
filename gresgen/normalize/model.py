"""The typed, immutable model that targets, lint, drift and show read.

Its GPUs stand in the order of common.vendors.order_key. targets/slurm/devices.py regroups them only where Slurm does.
"""

import functools
from typing import Literal

from msgspec import Struct

from gresgen.common import device_paths, memory
from gresgen.common.cores import SlurmCores as SlurmCores
from gresgen.common.cores import Topology as Topology
from gresgen.common.mig import MigLayout
from gresgen.common.slurm_releases import FleetReleases
from gresgen.common.vendors import AMD, NVIDIA
from gresgen.facts.schema import ComputeMode, Facts, GpuFacts, Nic, VendorName
from gresgen.normalize import mig_layouts
from gresgen.settings.schema import NodeSettings
from gresgen.settings.site import Site

SocketKind = Literal["package", "numa", "l3"]
_kernel_path = functools.lru_cache(maxsize=1 << 10)(device_paths.kernel_path)


class MigInstance(Struct, frozen=True):
    gpu_instance: int
    compute_instance: int
    profile: str | None
    memory_mib: int | None
    # The capability files, which a job needs beside the GPU's own device file.
    files: tuple[str, ...]


class Gpu(Struct, frozen=True):
    """A GPU's place in its node. What only tells equal cards apart, such as the UUID, is on the Node."""

    # The position among the node's GPUs.
    index: int
    # The number that CUDA gives it under CUDA_DEVICE_ORDER=PCI_BUS_ID, or that ROCm gives it.
    ordinal: int
    vendor: VendorName
    pci: str
    partition: int | None
    minor: int | None
    nvml_index: int | None
    cuda_index: int | None
    model: str | None
    type: str | None
    memory_mib: int | None
    numa_node: int | None
    # The package that holds all of its local CPUs, if one does.
    socket: int | None
    # Linux's numbers of its local CPUs, as a CPU list; None if unknown.
    cpus: str | None
    # Lanes to each GPU of the node by index, with -1 for itself; None if unknown.
    links: tuple[int, ...] | None
    switch_lanes: int
    mig_mode: bool
    mig: tuple[MigInstance, ...]
    withheld: bool
    wanted_mode: ComputeMode | None
    # What the setting mig_layout declares for it; None if it stays as it is.
    mig_layout: MigLayout | None = None

    @property
    def kernel_path(self) -> str | None:
        return None if self.minor is None else _kernel_path(self.vendor, self.minor)

    @property
    def stable_path(self) -> str:
        return device_paths.stable_path(self.index)


class Hardware(Struct, frozen=True, eq=False):
    """All that shapes a node's configuration. Equal nodes share one object, so work is done once for each."""

    # A fleet's classes have the same number if they differ only in their GPUs' minors and memory sizes.
    family: int
    gpus: tuple[Gpu, ...]
    topology: Topology | None
    # That of the settings, else that of the facts.
    slurm_version: str | None
    settings: NodeSettings
    # The values of AutoDetect= whose plugin the nodes' Slurm lacks.
    slurm_lacks: tuple[str, ...] = ()
    had_gpus: bool = False
    # That of the facts. It is rounded down, so slurmd can see more.
    memory_mib: int | None = None
    # slurmd counts the memory of such NUMA nodes, and memory_mib does not.
    has_cpuless_numa_nodes: bool = False
    # Whether the facts are another machine's, and so have no UUIDs and no minors.
    is_borrowed: bool = False
    # Whether the nodes may boot with files made for another machine, which cannot check their minors.
    may_share_image: bool = False
    # Why a card cannot have its declared layout. The model then has that card as it is.
    unfit_layout: str | None = None

    @property
    def real_memory_mib(self) -> int | None:
        """The memory to declare to a scheduler: a little under what the node has."""
        return self.memory_mib and memory.real_memory(self.memory_mib)

    @property
    def is_gpu_node(self) -> bool:
        return bool(self.gpus) or self.had_gpus

    @property
    def has_mig_layout(self) -> bool:
        return any(gpu.mig_layout is not None for gpu in self.gpus)

    @property
    def nvidia_gpus(self) -> tuple[Gpu, ...]:
        return tuple(gpu for gpu in self.gpus if gpu.vendor == NVIDIA.name)


class NicPairs(Struct, frozen=True, eq=False):
    """Each GPU's NICs. They are no part of Hardware, so that a port's state splits no class."""

    # These two are in the order of hardware.gpus. A distance is one of nvidia-smi's, such as PIX.
    of_gpu: tuple[tuple[Nic, ...], ...]
    distances: tuple[str | None, ...]
    # The reason, for each NIC that no GPU has.
    left_out: dict[Nic, str]


class Node(Struct, frozen=True, eq=False):
    name: str
    hardware: Hardware
    facts: Facts
    # The facts of hardware.gpus, in the same order.
    gpu_facts: tuple[GpuFacts, ...]
    nics: NicPairs

    @property
    def lacks_its_layout(self) -> bool:
        """Whether a card is not yet split as the setting mig_layout says."""
        return mig_layouts.lacks_its_layout(self.facts, self.hardware.settings)

    def order_is_known(self, vendor: str) -> bool:
        """Say whether the vendor's ordinals are certain. A capture can leave out GPUs, and lacks ROCm's order."""
        if vendor != AMD.name:
            return not self.facts.undescribed_gpus
        cards = [card for card in self.gpu_facts if card.vendor == vendor]
        return len({card.pci for card in cards}) < 2 or all(card.kfd_node is not None for card in cards)


class Fleet(Struct, frozen=True, eq=False):
    """All nodes, and their classes of equal hardware. Both are in the order of node names."""

    nodes: dict[str, Node]
    classes: dict[Hardware, list[str]]
    site: Site
    slurm_releases: FleetReleases
    # Whether these nodes are only a part of their fleet.
    is_partial: bool = False

    def borrowed_nodes(self) -> set[str]:
        return {name for hardware, names in self.classes.items() if hardware.is_borrowed for name in names}
