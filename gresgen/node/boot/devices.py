"""Device files and the stable links to them."""

import contextlib
import os
import stat
from typing import Any, Dict, Iterable, Iterator, List, Tuple

from gresgen.common import atomic
from gresgen.common.device_paths import STABLE_FOLDER, capability_path, kernel_path
from gresgen.common.vendors import NVIDIA
from gresgen.node.shared.device_links import is_placeholder, read_links
from gresgen.node.shared.sysroot import Sysroot

NVIDIA_MAJOR, NVIDIACTL_MINOR = 195, 255


def _needed_files(nvidia: List[Dict[str, Any]], mode: int) -> Iterator[Tuple[str, int, int, int]]:
    """The path, major, minor and permissions of each device file that these GPUs need."""
    for gpu in nvidia:
        yield kernel_path(NVIDIA.name, gpu["minor"]), NVIDIA_MAJOR, gpu["minor"], mode
    yield "/dev/nvidiactl", NVIDIA_MAJOR, NVIDIACTL_MINOR, mode
    lines = map(str.split, (Sysroot().text("/proc/devices") or "").splitlines())
    majors = {words[1]: int(words[0]) for words in lines if len(words) == 2 and words[0].isdigit()}
    if "nvidia-uvm" in majors:
        yield "/dev/nvidia-uvm", majors["nvidia-uvm"], 0, 0o666
        yield "/dev/nvidia-uvm-tools", majors["nvidia-uvm"], 1, 0o666
    if "nvidia-caps" in majors:
        for minor in (n for gpu in nvidia for mig in gpu.get("mig_devices", ()) for n in mig["capability_minors"]):
            yield capability_path(minor), majors["nvidia-caps"], minor, 0o444


def make_device_files(gpus: List[Dict[str, Any]], params: Dict[str, str]) -> List[str]:
    """Make NVIDIA's missing device files and return their paths. Its module makes none, and slurmd needs them."""
    nvidia = [gpu for gpu in gpus if gpu["vendor"] == NVIDIA.name and gpu.get("minor") is not None]
    needed = list(_needed_files(nvidia, int(params.get("DeviceFileMode", 0o666)))) if nvidia else []
    own_files = {kernel_path(gpu["vendor"], gpu["minor"]) for gpu in gpus if gpu.get("minor") is not None}
    for path in filter(is_placeholder, own_files.union(file[0] for file in needed)):
        os.unlink(path)
    if params.get("ModifyDeviceFiles") == "0":
        # The site makes the files itself, and NVIDIA's own tools then make none either.
        return []
    made = []
    for path, major, minor, permissions in needed:
        with contextlib.suppress(FileExistsError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(major, minor))
            os.chown(path, int(params.get("DeviceFileUID", 0)), int(params.get("DeviceFileGID", 0)))
            os.chmod(path, permissions)
            made.append(path)
    return made


def make_placeholders(paths: Iterable[str]) -> List[str]:
    """Give slurmd, which exits on a missing File=, a device that nobody can open. Returns the paths that it made."""
    missing = [path for path in map(os.path.realpath, paths) if path.startswith("/dev/") and not os.path.exists(path)]
    for path in dict.fromkeys(missing):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.mknod(path, stat.S_IFCHR, os.makedev(0, 0))
    return missing


def make_links(wanted: Dict[str, str]) -> List[str]:
    """Make these links and remove the rest, whose minors may now be other GPUs'. Returns the paths that changed."""
    os.makedirs(STABLE_FOLDER, exist_ok=True)
    present = read_links()
    changed = sorted(path for path in {*present, *wanted} if present.get(path) != wanted.get(path))
    for path in changed:
        if path in wanted:
            staged = atomic.staged_name(path)
            os.symlink(os.path.relpath(wanted[path], STABLE_FOLDER), staged)
            os.replace(staged, path)
        else:
            os.unlink(path)
    return changed


def link_problems(wanted: Dict[str, str], required: bool) -> Iterator[str]:
    """Name missing device files and wrong links. A node may have no links at all, unless they are required."""
    present = read_links()
    for path, device in wanted.items():
        if not os.path.exists(device):
            yield f"{device} does not exist"
        elif present.get(path) != device and (present or required):
            yield f"{path} does not lead to {device}; run gresgen-boot"
