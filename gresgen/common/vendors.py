"""The GPU vendors. A new one is a row here and a module of its name in gresgen.node.probe."""

from typing import NamedTuple, Tuple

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
    "nvidia", 0x10DE, (VGA_CLASS, 0x0302), "nvidia", "/dev/nvidia", True,
    "CUDA", "CUDA_VISIBLE_DEVICES", "nvml", "nvidia_gpu_env"
)  # fmt: skip
AMD = Vendor(
    "amd", 0x1002, (0x0380, 0x1200), "amdgpu", "/dev/dri/renderD", False,
    "ROCm", "ROCR_VISIBLE_DEVICES", "rsmi", "amd_gpu_env"
)  # fmt: skip
# On a node with several vendors' GPUs, they stand in this order.
VENDORS = {vendor.name: vendor for vendor in (NVIDIA, AMD)}
