"""What this task got: its devices, its CPUs and the variables that name them. Nothing here changes the environment."""

import functools
import glob
import os
from typing import Any, Dict, List, Optional

from gresgen.common.device_paths import capability_path
from gresgen.common.number_list import format_list
from gresgen.common.vendors import VENDORS
from gresgen.node.shared import runtimes
from gresgen.node.shared.deadline import DEFAULT_SECONDS, DriverCallFailed, run_with_timeout
from gresgen.node.shared.sysroot import Sysroot

VARIABLES = ("SLURM_JOB_ID", "CUDA_DEVICE_ORDER", *(vendor.visible_devices_variable for vendor in VENDORS.values()))


def describe_task(timeout: float = DEFAULT_SECONDS) -> Dict[str, Any]:
    files, sysroot = _device_files(), Sysroot()
    prefixes = {name: VENDORS[name].device_prefix for name in runtimes.RUNTIMES}
    present = [name for name, prefix in prefixes.items() if any(path.startswith(prefix) for path in files)]
    return {
        "environment": {name: os.environ[name] for name in VARIABLES if name in os.environ},
        "cpus": format_list(os.sched_getaffinity(0)),
        "open_files": [path for path in files if not sysroot.denies(path)],
        "runtimes": {name: _ask_runtime(name, timeout) for name in present},
    }


def resolve_devices(paths: List[str]) -> Dict[str, str]:
    """The driver's own name for each path that is a GPU, be it a link or a second device file."""
    names = {_device_number(path): path for path in _device_files()}
    numbers = {path: _device_number(path) for path in paths}
    return {path: names[number] for path, number in numbers.items() if number and number in names}


def _device_files() -> List[str]:
    prefixes = [*(vendor.device_prefix for vendor in VENDORS.values()), capability_path(0).rstrip("0")]
    return sorted(path for prefix in prefixes for path in glob.glob(f"{prefix}[0-9]*"))


def _device_number(path: str) -> Optional[int]:
    try:
        return os.stat(path).st_rdev
    except (OSError, ValueError):
        return None


def _ask_runtime(vendor: str, timeout: float) -> Any:
    try:
        return run_with_timeout(timeout, functools.partial(runtimes.list_devices, vendor))
    except DriverCallFailed as error:
        return {"error": f"the driver failed: {error}", "driver_failed": True}
