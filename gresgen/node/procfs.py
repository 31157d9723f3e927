"""What NVIDIA's kernel module says in /proc/driver. It gives the order even where NVML is not installed."""

import re
from typing import Any, Dict, Optional

from gresgen.node.sysroot import Sysroot

DRIVER = "/proc/driver/nvidia"


def read_driver(sysroot: Sysroot) -> Optional[Dict[str, Any]]:
    """None if the module is not loaded."""
    if not sysroot.names(DRIVER):
        return None
    version = re.search(r"\s(\d+\.\d+(?:\.\d+)?)\s", sysroot.text(f"{DRIVER}/version") or "")
    return {
        "version": version.group(1) if version else None,
        "params": {key: value.strip('"') for key, value in sysroot.fields(f"{DRIVER}/params", ":").items()},
        "gpus": {address: _read_gpu(sysroot, address) for address in sysroot.names(f"{DRIVER}/gpus")},
    }


def _read_gpu(sysroot: Sysroot, address: str) -> Dict[str, Any]:
    fields = sysroot.fields(f"{DRIVER}/gpus/{address}/information", ":")
    # A GPU that no client has opened yet shows placeholders.
    model, uuid = fields.get("Model", "Unknown"), fields.get("GPU UUID", "?")
    return {
        "minor": int(fields["Device Minor"]) if "Device Minor" in fields else None,
        "model": None if model == "Unknown" else model,
        "uuid": None if "?" in uuid else uuid,
        "excluded": fields.get("GPU Excluded", fields.get("Blacklisted")) == "Yes",
    }


def read_mig_minors(sysroot: Sysroot) -> Dict[str, str]:
    """Keys look like gpu3/gi1/ci0/access, where 3 is the GPU's minor and not its index."""
    return sysroot.fields("/proc/driver/nvidia-caps/mig-minors", " ")
