"""Read the stable links to the GPUs' device files."""

import os
import stat
from typing import Dict

from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.node.shared.sysroot import Sysroot


def read_links() -> Dict[str, str]:
    paths = (f"{STABLE_FOLDER}/{name}" for name in Sysroot().names(STABLE_FOLDER) if name.startswith("gpu"))
    return {path: os.path.realpath(path) for path in paths if os.path.lexists(path) and not is_placeholder(path)}


def is_placeholder(path: str) -> bool:
    """Whether this is a device that nobody can open, which stands in for a lost GPU's file."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0
