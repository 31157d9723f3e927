"""The paths of a GPU's device files."""

from gresgen.common.vendors import VENDORS

STABLE_FOLDER = "/dev/gresgen"


def kernel_path(vendor: str, minor: int) -> str:
    return f"{VENDORS[vendor].device_prefix}{minor}"


def capability_path(minor: int) -> str:
    return f"/dev/nvidia-caps/nvidia-cap{minor}"


def stable_path(index: int) -> str:
    return f"{STABLE_FOLDER}/gpu{index}"
