"""Set compute and persistence modes through NVML."""

from typing import Any, Dict, List

import pynvml

from gresgen.common.compute_modes import COMPUTE_MODES, plain_mode
from gresgen.common.pci import canonical_pci
from gresgen.node.shared.nvml_calls import optional, start


def set_modes(compute: Dict[str, str], persistence: Dict[str, bool], check: bool) -> Dict[str, Any]:
    """Set the modes of the GPUs that the keys pick: a PCI address, a UUID or '*'. Use deadline.run_with_timeout.

    Gives {'changes': [...], 'skipped': [...], 'error': None or why it stopped}; what was set before an error is listed.
    """
    outcome: Dict[str, Any] = {"changes": [], "skipped": [], "error": None}
    try:
        _set_modes(compute, persistence, check, outcome)
    except ValueError as error:
        outcome["error"] = str(error)
    except pynvml.NVMLError as error:
        denied = error.value == pynvml.NVML_ERROR_NO_PERMISSION
        outcome["error"] = "setting a GPU's mode needs root" if denied else f"NVML: {error}"
    return outcome


def _set_modes(compute: Dict[str, str], persistence: Dict[str, bool], check: bool, outcome: Dict[str, Any]) -> None:
    start()
    handles, names = [], []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            address = canonical_pci(pynvml.nvmlDeviceGetPciInfo(handle).busId)
        except pynvml.NVMLError as error:
            # A lost GPU must not keep the modes from the others.
            outcome["skipped"].append(f"NVML's GPU {index} cannot be reached: {error}")
            continue
        handles.append(handle)
        names.append([address, (optional(pynvml.nvmlDeviceGetUUID, handle) or "").lower()])
    # Every name is resolved before the first GPU is touched.
    wanted = zip(handles, names, _assign(compute, names), _assign(persistence, names))
    codes = {name: code for code, name in COMPUTE_MODES.items()}
    for handle, (address, _), mode, persist in wanted:
        mig = optional(pynvml.nvmlDeviceGetMigMode, handle)
        if mode is not None and mig and mig[0]:
            outcome["skipped"].append(f"GPU {address} is in MIG mode, which has no compute mode to set")
        elif mode is not None:
            before, after = COMPUTE_MODES.get(pynvml.nvmlDeviceGetComputeMode(handle)), plain_mode(mode)
            if before != after:
                if not check:
                    pynvml.nvmlDeviceSetComputeMode(handle, codes[after])
                outcome["changes"].append({"pci": address, "setting": "compute_mode", "before": before, "after": after})
        # Last, because turning it off can make the handle invalid.
        if persist is not None and bool(pynvml.nvmlDeviceGetPersistenceMode(handle)) != persist:
            if not check:
                pynvml.nvmlDeviceSetPersistenceMode(handle, int(persist))
            change = {"pci": address, "setting": "persistence_mode", "before": not persist, "after": persist}
            outcome["changes"].append(change)


def _assign(wanted: Dict[str, Any], names: List[List[str]]) -> List[Any]:
    """The value wanted for each GPU."""
    values = [wanted.get("*")] * len(names)
    for selector in wanted.keys() - {"*"}:
        try:
            name = canonical_pci(selector)
        except ValueError:
            name = selector.lower()
        matches = [index for index, known in enumerate(names) if name in known]
        if not matches:
            addresses = ", ".join(known[0] for known in names)
            raise ValueError(f"no GPU has the PCI address or UUID {selector!r}; this node has {addresses}")
        values[matches[0]] = wanted[selector]
    return values
