"""A GPU's place in an NVLink fabric, through pynvml. Any query can hang, so use deadline.run_with_timeout."""

import ctypes
from typing import Any, Dict, Optional

import pynvml

from gresgen.node.shared.nvml_calls import optional

UNSUPPORTED, COMPLETED = 0, 3
HEALTH_BY_SUMMARY = {1: "healthy", 2: "unhealthy", 3: "limited"}
# The lowest two bits of the health mask say whether the bandwidth is degraded.
HEALTH_BY_BANDWIDTH = {1: "limited", 2: "healthy"}


def read_fabric(handle: Any) -> Optional[Dict[str, Any]]:
    """None for a GPU without a fabric. Such a GPU may answer these calls, with zeros."""
    info = _fabric_info(handle)
    if info is None or info.state == UNSUPPORTED:
        return None
    fabric = _read_tray(handle)
    if info.state != COMPLETED:
        return dict(fabric, state="starting")
    if info.status != pynvml.NVML_SUCCESS:
        return dict(fabric, state="failed")
    if any(info.clusterUuid):
        digits = bytes(info.clusterUuid).hex()
        fabric["cluster"] = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
        fabric["clique"] = info.cliqueId
    by_bandwidth = HEALTH_BY_BANDWIDTH.get(getattr(info, "healthMask", 0) & 3)
    return dict(
        fabric, state="completed", health=HEALTH_BY_SUMMARY.get(getattr(info, "healthSummary", 0), by_bandwidth)
    )


def _fabric_info(handle: Any) -> Any:
    """The answer in the newest layout that the driver knows."""
    for call, info in (
        (pynvml.nvmlDeviceGetGpuFabricInfoV, pynvml.c_nvmlGpuFabricInfo_v3_t()),
        (pynvml.nvmlDeviceGetGpuFabricInfoV, pynvml.c_nvmlGpuFabricInfo_v2_t()),
        (pynvml.nvmlDeviceGetGpuFabricInfo, pynvml.c_nvmlGpuFabricInfo_t()),
    ):
        if optional(call, handle, ctypes.byref(info)) is not None:
            return info
    return None


def _read_tray(handle: Any) -> Dict[str, Any]:
    info = pynvml.c_nvmlPlatformInfo_v2_t()
    optional(pynvml.nvmlDeviceGetPlatformInfo, handle, ctypes.byref(info))
    # pynvml would decode these bytes as UTF-8, which the tray's number is not.
    raw, layout = bytes(info), pynvml.c_nvmlPlatformInfo_v2_t
    serial = raw[layout.chassisSerialNumber.offset : layout.slotNumber.offset].partition(b"\0")[0]
    return {"chassis": serial.decode("ascii", "replace"), "tray": raw[layout.trayIndex.offset]} if serial else {}
