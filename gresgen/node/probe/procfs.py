"""What NVIDIA's kernel module says in /proc/driver. It gives the order even where NVML is not installed."""

import re
from typing import Any, Dict, List, Optional

from gresgen.node.shared.sysroot import Sysroot, parsed

DRIVER = "/proc/driver/nvidia"
# Its keys look like gpu3/gi1/ci0/access, where 3 is the GPU's minor and not its index.
MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"


def read_driver(sysroot: Sysroot) -> Optional[Dict[str, Any]]:
    """The module's version, parameters and GPUs, or None if it is not loaded."""
    if not sysroot.names(DRIVER):
        return None
    version = re.search(r"\s(\d+\.\d+(?:\.\d+)?)\s", sysroot.text(f"{DRIVER}/version") or "")
    return {
        "version": version.group(1) if version else None,
        "params": {key: value.strip('"') for key, value in sysroot.fields(f"{DRIVER}/params", ":").items()},
        "gpus": {address: _read_gpu(sysroot, address) for address in sysroot.addresses(f"{DRIVER}/gpus")},
    }


def _read_gpu(sysroot: Sysroot, address: str) -> Dict[str, Any]:
    path = f"{DRIVER}/gpus/{address}/information"
    fields = sysroot.fields(path, ":")
    minor = parsed(path, fields["Device Minor"], int, "a minor") if "Device Minor" in fields else None
    # A GPU that no client has opened yet shows placeholders.
    model, uuid = fields.get("Model", "Unknown"), fields.get("GPU UUID", "?")
    return {
        "minor": minor,
        "model": None if model == "Unknown" else model,
        "uuid": None if "?" in uuid else uuid,
        "excluded": fields.get("GPU Excluded", fields.get("Blacklisted")) == "Yes",
        "mig_devices": _read_mig_devices(sysroot, minor),
    }


def _read_mig_devices(sysroot: Sysroot, minor: Optional[int]) -> List[Dict[str, Any]]:
    """Every instance that exists, whatever a job may see of them through NVML."""
    folder = f"{DRIVER}/capabilities/gpu{minor}/mig"
    return [
        {"gpu_instance": gpu_instance, "compute_instance": compute_instance}
        for gpu_instance in sysroot.numbered(folder, "gi")
        for compute_instance in sysroot.numbered(f"{folder}/gi{gpu_instance}", "ci")
    ]
