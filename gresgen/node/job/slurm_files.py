"""Find and read the files of this node's slurmd."""

import os
import re
from typing import Any, Dict, Iterator, Optional

from gresgen.node.shared.sysroot import Sysroot

# Where a configless slurmd keeps what the controller sent it.
CONFIGLESS_CACHE = "/run/slurm/conf"
USUAL_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/opt/slurm/etc")
MAX_BYTES = 16 << 20


def find_slurm_conf() -> Optional[str]:
    """The file that slurmd was started with, else its cache, else the one that the job is told, else a usual one."""
    paths = [*_named_by_slurmd(Sysroot()), f"{CONFIGLESS_CACHE}/slurm.conf", os.environ.get("SLURM_CONF", "")]
    paths += [f"{folder}/slurm.conf" for folder in USUAL_FOLDERS]
    return next((path for path in paths if os.path.isabs(path) and os.path.isfile(path)), None)


def read_file(path: str) -> Optional[Dict[str, Any]]:
    """A file's text and when it was last written; None if the job cannot read it."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_BYTES:
            return None
        with open(path, "rb") as file:
            return {"text": file.read().decode("utf-8", "replace"), "modified": os.path.getmtime(path)}
    except OSError:
        return None


def _named_by_slurmd(sysroot: Sysroot) -> Iterator[str]:
    for pid in filter(str.isdecimal, sysroot.names("/proc")):
        status = sysroot.fields(f"/proc/{pid}/status", ":")
        if status.get("Name") == "slurmd" and status.get("Uid", "").startswith("0\t"):
            yield from re.findall(r"\0-[bcDMsvZ]*f\0?(/[^\0]+)", sysroot.text(f"/proc/{pid}/cmdline") or "")
