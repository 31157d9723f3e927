"""The pynvml calls that reading and setting share. Any of them can hang, so use deadline.run_with_timeout."""

import os
from typing import Any

import pynvml


def start() -> None:
    # With this set, NVML shows MPS's view of the devices.
    os.environ.pop("NVML_MPS_DEVICE_ENUMERATION", None)
    pynvml.nvmlInit()


def optional(call: Any, *arguments: Any, also_lost: int = pynvml.NVML_ERROR_GPU_IS_LOST) -> Any:
    """Make the call, and return None where the GPU or the driver lacks it. A lost GPU still raises."""
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_GPU_IS_LOST, also_lost):
            raise
    except pynvml.NVMLLibraryMismatchError:
        pass
    return None
