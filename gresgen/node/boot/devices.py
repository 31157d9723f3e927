"""Device files and the stable links to them."""

import os
import stat
from typing import Any, Dict, List

from gresgen.common import atomic
from gresgen.common.device_paths import STABLE_FOLDER, capability_path, kernel_path
from gresgen.node.shared.sysroot import Sysroot

NVIDIA_MAJOR, NVIDIACTL_MINOR = 195, 255


def make_device_files(gpus: List[Dict[str, Any]], params: Dict[str, str]) -> List[str]:
    """NVIDIA's module makes none, and slurmd exits if one is missing. Returns those made."""
    nvidia = [gpu for gpu in gpus if gpu["vendor"] == "nvidia" and gpu.get("minor") is not None]
    mode = int(params.get("DeviceFileMode", 0o666))
    wanted = [(kernel_path("nvidia", gpu["minor"]), NVIDIA_MAJOR, gpu["minor"], mode) for gpu in nvidia]
    if nvidia:
        wanted.append(("/dev/nvidiactl", NVIDIA_MAJOR, NVIDIACTL_MINOR, mode))
    lines = map(str.split, (Sysroot().text("/proc/devices") or "").splitlines())
    majors = {words[1]: int(words[0]) for words in lines if len(words) == 2 and words[0].isdigit()}
    if nvidia and "nvidia-uvm" in majors:
        wanted += [
            (f"/dev/nvidia-{name}", majors["nvidia-uvm"], n, 0o666) for n, name in enumerate(["uvm", "uvm-tools"])
        ]
    if "nvidia-caps" in majors:
        minors = [n for gpu in nvidia for mig in gpu.get("mig_devices", ()) for n in mig["capability_minors"]]
        wanted += [(capability_path(minor), majors["nvidia-caps"], minor, 0o444) for minor in minors]
    made = []
    for path, major, minor, permissions in wanted:
        if not os.path.lexists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(major, minor))
            os.chown(path, int(params.get("DeviceFileUID", 0)), int(params.get("DeviceFileGID", 0)))
            os.chmod(path, permissions)
            made.append(path)
    return made


def read_links() -> Dict[str, str]:
    paths = (f"{STABLE_FOLDER}/{name}" for name in Sysroot().names(STABLE_FOLDER) if name.startswith("gpu"))
    return {path: os.path.realpath(path) for path in paths if os.path.lexists(path)}


def make_links(wanted: Dict[str, str]) -> List[str]:
    """A link whose GPU is gone is removed, since its old minor may now be another GPU's. Returns those changed."""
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
