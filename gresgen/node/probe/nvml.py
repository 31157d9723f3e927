"""Queries through pynvml. Any of them can hang, so use deadline.run_with_timeout."""

from typing import Any, Dict, List, Optional

import pynvml

from gresgen.common.compute_modes import COMPUTE_MODES
from gresgen.common.mig import profile_from_size
from gresgen.common.pci import canonical_pci
from gresgen.node.probe.fabric import read_fabric
from gresgen.node.probe.mig_profiles import read_profiles
from gresgen.node.shared.nvml_calls import optional, start

FAILURES = {pynvml.NVML_ERROR_NO_PERMISSION: "hidden", pynvml.NVML_ERROR_NOT_FOUND: "unlisted"}
REMOTE_CPU, REMOTE_SWITCH = 1, 2


def read_gpus(addresses: List[str]) -> Dict[str, Any]:
    """Read all GPUs: {'gpus': by address, 'failures': 'lost', 'hidden' or 'unlisted' by address}, or {'error'}.

    'mig_profiles' has those of each model.
    """
    try:
        start()
    except pynvml.NVMLError as error:
        return {"error": str(error), "installed": error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND}
    gpus = {}
    profiles: Dict[str, List[Dict[str, Any]]] = {}
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            address = canonical_pci(pynvml.nvmlDeviceGetPciInfo(handle).busId)
            gpu: Dict[str, Any] = dict(_read_gpu(handle), nvml_index=index)
            if gpu["mig_mode"] is not None and gpu["model"] and gpu["memory_mib"] and not profiles.get(gpu["model"]):
                profiles[gpu["model"]] = read_profiles(handle, gpu["memory_mib"])
            gpus[address] = gpu
        except pynvml.NVMLError:
            # A handle that fails tells no address; the look-up by address below names the GPU.
            continue
    return {
        "gpus": gpus,
        "failures": {address: _failure(address) for address in addresses if address not in gpus},
        "mig_profiles": [dict(each, model=model) for model in sorted(profiles) for each in profiles[model]],
    }


def _failure(address: str) -> str:
    try:
        pynvml.nvmlDeviceGetHandleByPciBusId(address)
    except pynvml.NVMLError as error:
        return FAILURES.get(error.value, "lost")
    return "lost"


def _read_gpu(handle: Any) -> Dict[str, Any]:
    memory = optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    persistence = optional(pynvml.nvmlDeviceGetPersistenceMode, handle)
    mig = optional(pynvml.nvmlDeviceGetMigMode, handle)
    return {
        "minor": optional(pynvml.nvmlDeviceGetMinorNumber, handle),
        # Every GPU that works knows its UUID, and a lost one often gives 'unknown error' for it.
        "uuid": optional(pynvml.nvmlDeviceGetUUID, handle, also_lost=pynvml.NVML_ERROR_UNKNOWN),
        "model": optional(pynvml.nvmlDeviceGetName, handle),
        "memory_mib": memory.total >> 20 if memory else None,
        "compute_mode": COMPUTE_MODES.get(optional(pynvml.nvmlDeviceGetComputeMode, handle)),
        "persistence_mode": None if persistence is None else bool(persistence),
        "mig_mode": bool(mig[0]) if mig else None,
        "mig_devices": _read_mig_devices(handle) if mig and mig[0] else [],
        "lanes": _read_lanes(handle),
        "fabric": read_fabric(handle),
    }


def _read_lanes(handle: Any) -> List[Optional[str]]:
    """The far end of each NVLink that is up: 'switch', 'cpu', a PCI address, or None if NVML does not tell."""
    ends: List[Optional[str]] = []
    for lane in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if not _lane_is_up(handle, lane):
            continue
        kind = optional(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, lane)
        if kind in (REMOTE_CPU, REMOTE_SWITCH):
            ends.append("cpu" if kind == REMOTE_CPU else "switch")
        else:
            remote = optional(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, lane)
            ends.append(canonical_pci(remote.busId) if remote and remote.busId else None)
    return ends


def _lane_is_up(handle: Any, lane: int) -> bool:
    """Whether a link is active or asleep. NVML's plain state has no value for sleep, which is no fault."""
    active = optional(pynvml.nvmlDeviceGetNvLinkState, handle, lane)
    if active != pynvml.NVML_FEATURE_DISABLED:
        return bool(active)
    fields = optional(pynvml.nvmlDeviceGetFieldValues, handle, [(pynvml.NVML_FI_DEV_NVLINK_GET_STATE, lane)]) or ()
    answered = (field.value.uiVal for field in fields if field.nvmlReturn == pynvml.NVML_SUCCESS)
    return pynvml.NVML_NVLINK_STATE_SLEEP in answered


def _read_mig_devices(handle: Any) -> List[Dict[str, Any]]:
    devices = []
    for slot in range(optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        device = optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot)
        if device is None:
            continue
        _, named, profile = (optional(pynvml.nvmlDeviceGetName, device) or "").rpartition(" MIG ")
        memory = optional(pynvml.nvmlDeviceGetMemoryInfo, device)
        devices.append(
            {
                "gpu_instance": pynvml.nvmlDeviceGetGpuInstanceId(device),
                "compute_instance": pynvml.nvmlDeviceGetComputeInstanceId(device),
                "profile": profile if named else _profile_from_slices(device),
                "uuid": optional(pynvml.nvmlDeviceGetUUID, device),
                "memory_mib": memory.total >> 20 if memory else None,
            }
        )
    # Slots follow the order in which the instances were made.
    return sorted(devices, key=lambda device: (device["gpu_instance"], device["compute_instance"]))


def _profile_from_slices(device: Any) -> Optional[str]:
    """Make up the profile from the device's size, since early MIG drivers leave it out of the name."""
    size = optional(pynvml.nvmlDeviceGetAttributes, device)
    if size is None:
        return None
    shared = size.computeInstanceSliceCount != size.gpuInstanceSliceCount
    compute = f"{size.computeInstanceSliceCount}c." if shared else ""
    return profile_from_size(f"{compute}{size.gpuInstanceSliceCount}", size.memorySizeMB)
