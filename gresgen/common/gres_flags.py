"""Slurm's readings of Flags= and AutoDetect= in gres.conf."""

import functools
from typing import FrozenSet, Optional

from gresgen.common.vendors import NVIDIA, VENDORS

ENV_FLAGS = {"nvidia_gpu_env": "21.08", "amd_gpu_env": "21.08", "opencl_env": "21.08", "intel_gpu_env": "22.05"}
NO_ENV = "no_gpu_env"
# The first release that knows each.
FLAGS = {
    **ENV_FLAGS,
    NO_ENV: "21.08",
    "countonly": "20.02",
    "one_sharing": "22.05",
    "all_sharing": "22.05",
    "explicit": "23.02",
    "env_uuid": "26.05",
}
DETECTORS = {
    "nvml": "20.02",
    "rsmi": "20.02",
    "oneapi": "22.05",
    "nrt": "23.11",
    "nvidia": "24.11",
    "full": "26.05",
    "amd": "26.11",
    "tpu": "26.11",
    "off": "20.11",
}
# AutoDetect=nvidia reads the driver's files, and so finds neither links nor MIG instances.
VENDOR_OF_DETECTOR = {"nvidia": NVIDIA.name, **{vendor.slurm_detector: name for name, vendor in VENDORS.items()}}


@functools.lru_cache(maxsize=1 << 8)
def flags_of(text: str, version: str) -> FrozenSet[str]:
    """Read Flags=. Slurm searches the text for each flag that it knows."""
    return frozenset(flag for flag, since in FLAGS.items() if since <= version and flag in text.lower())


@functools.lru_cache(maxsize=1 << 8)
def detector_of(text: str, version: str) -> Optional[str]:
    return next((name for name, since in DETECTORS.items() if since <= version and name in text.lower()), None)
