"""Tell whether what is installed on a host outlives its next boot."""

import os
from typing import Any, Dict

from gresgen.common import gpu_map
from gresgen.node.shared.sysroot import Sysroot

_IN_MEMORY = ("tmpfs", "ramfs", "rootfs", "overlay", "aufs")
# A root on the network is mostly an image that many nodes share.
_VOLATILE = (*_IN_MEMORY, "squashfs", "nfs", "nfs4", "lustre", "ceph", "beegfs", "9p", "virtiofs")


def survey(root: str, sysroot: str, slurm_folder: str) -> Dict[str, Any]:
    rows = (line.split() for line in (Sysroot(root or sysroot).text("/proc/self/mounts") or "").splitlines())
    # Of two mounts at one point, the later hides the earlier.
    kinds = {row[1]: row[2] for row in rows if len(row) > 2}

    def goes_with_root(path: str) -> bool:
        real = os.path.realpath(root + path)[len(os.path.realpath(root or "/").rstrip("/")) :]
        point = max((each for each in kinds if real.startswith(os.path.join(each, ""))), key=len, default="/")
        return point == "/" or kinds[point] in _IN_MEMORY

    # Some systems have a volatile root, and keep /etc on a disk.
    is_volatile = kinds.get("/") in _VOLATILE and goes_with_root(gpu_map.PATH)
    return {
        "volatile_root": kinds["/"] if is_volatile else "",
        "has_gres_conf_in_root": goes_with_root(f"{slurm_folder}/gres.conf"),
    }
