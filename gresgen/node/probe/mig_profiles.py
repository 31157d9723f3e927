"""The MIG profiles that a card offers, and where each can be placed. NVML tells them with MIG mode on or off."""

import ctypes
from typing import Any, Dict, List

import pynvml

from gresgen.node.shared.nvml_calls import optional

MAX_PLACEMENTS = 64
# By NVML's index of a profile, which means the same on every model.
_SUFFIXES = {
    **dict.fromkeys((7, 8), "+me"),
    **dict.fromkeys((10, 11, 12, 17), "+gfx"),
    **dict.fromkeys((13, 14), "-me"),
    **dict.fromkeys((15, 16), "+me.all"),
}


def read_profiles(handle: Any, card_mib: int) -> List[Dict[str, Any]]:
    """Empty without root."""
    profiles = []
    for index in range(pynvml.NVML_GPU_INSTANCE_PROFILE_COUNT):
        # Version 2 of this call has the name, but NVIDIA's manual promises it only with MIG mode on.
        info = optional(pynvml.nvmlDeviceGetGpuInstanceProfileInfo, handle, index, 1)
        places = _placements(handle, info.id) if info else []
        if places:
            profiles.append(
                {
                    "name": f"{info.sliceCount}g.{named_gb(info.memorySizeMB, card_mib)}gb{_SUFFIXES.get(index, '')}",
                    "memory_mib": info.memorySizeMB,
                    "at_most": info.instanceCount,
                    "units": places[0].size,
                    "starts": sorted(place.start for place in places),
                }
            )
    return profiles


def named_gb(instance_mib: int, card_mib: int) -> int:
    """The size in a profile's name: its share of the card in whole eighths, of the card's whole GiB."""
    eighths, card_gb = -(-8 * instance_mib // card_mib), -(-card_mib // 1024)
    return (eighths * card_gb + 4) // 8


def _placements(handle: Any, profile_id: int) -> List[Any]:
    places, count = (pynvml.c_nvmlGpuInstancePlacement_t * MAX_PLACEMENTS)(), ctypes.c_uint(MAX_PLACEMENTS)
    status = optional(
        pynvml.nvmlDeviceGetGpuInstancePossiblePlacements, handle, profile_id, places, ctypes.byref(count)
    )
    return [] if status is None else list(places[: count.value])
