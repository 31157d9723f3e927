"""The GPU vendors and their GPUs' order. A new vendor is a row here and a module of its name in node/probe."""

from typing import NamedTuple, Optional, Tuple

from gresgen.common.pci import pci_key

VGA_CLASS = 0x0300


class Vendor(NamedTuple):
    name: str
    pci_vendor_id: int
    # PCI classes that are surely a GPU, and not a switch, a card's audio function or an old BMC's display.
    gpu_classes: Tuple[int, ...]
    kernel_driver: str
    # A GPU's device file is this, followed by its minor.
    device_prefix: str
    # Whether the minors count this vendor's GPUs from 0. Render nodes start at 128, and all vendors share them.
    minors_count_from_zero: bool
    # The library that jobs use, and the variable by which it picks GPUs.
    runtime: str
    visible_devices_variable: str
    # Its values for AutoDetect= and Flags= in gres.conf.
    slurm_detector: str
    slurm_env_flag: str


NVIDIA = Vendor(
    name="nvidia",
    pci_vendor_id=0x10DE,
    gpu_classes=(VGA_CLASS, 0x0302),
    kernel_driver="nvidia",
    device_prefix="/dev/nvidia",
    minors_count_from_zero=True,
    runtime="CUDA",
    visible_devices_variable="CUDA_VISIBLE_DEVICES",
    slurm_detector="nvml",
    slurm_env_flag="nvidia_gpu_env",
)
AMD = Vendor(
    name="amd",
    pci_vendor_id=0x1002,
    gpu_classes=(0x0380, 0x1200),
    kernel_driver="amdgpu",
    device_prefix="/dev/dri/renderD",
    minors_count_from_zero=False,
    runtime="ROCm",
    visible_devices_variable="ROCR_VISIBLE_DEVICES",
    slurm_detector="rsmi",
    slurm_env_flag="amd_gpu_env",
)
# On a node with several vendors' GPUs, they stand in this order.
VENDORS = {vendor.name: vendor for vendor in (NVIDIA, AMD)}
VENDORS_BY_PCI_ID = {vendor.pci_vendor_id: vendor for vendor in VENDORS.values()}


def order_key(vendor: str, pci: str, kfd_node: Optional[int], partition: Optional[int]) -> Tuple[int, ...]:
    """Sort by vendor, then as ROCm counts (by KFD node), or as CUDA counts under PCI_BUS_ID (by PCI address)."""
    return (list(VENDORS).index(vendor), kfd_node or 0, *pci_key(pci), partition or 0)
