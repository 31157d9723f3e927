"""Find and read the files of this node's slurmd."""

import os
from typing import Any, Dict, Optional

from gresgen.node.shared.slurmd import find_slurmd

MAX_BYTES = 16 << 20


def find_slurm_conf() -> Optional[str]:
    return find_slurmd().conf()


def read_file(path: str) -> Optional[Dict[str, Any]]:
    """A file's text and when it was last written; None if the job cannot read it."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_BYTES:
            return None
        with open(path, "rb") as file:
            return {"text": file.read().decode("utf-8", "replace"), "modified": os.path.getmtime(path)}
    except OSError:
        return None
