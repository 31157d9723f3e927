"""Keep, and take away, the note of the files that the running slurmd read before an install replaced them."""

import contextlib
import json
import os
from typing import Any, Dict, Set

from gresgen.common import atomic
from gresgen.common.content import to_bytes
from gresgen.node.agent.file_reading import resolve
from gresgen.node.agent.loaded import FOLDER, INDEX


def write(root: str, index: Dict[str, Any], texts: Dict[str, str]) -> None:
    """`texts` are the copies that the host lacks, by digest. The index comes last, in case the run is killed."""
    folder = resolve(root, FOLDER)
    # slurm.conf may hold a password.
    os.makedirs(folder, 0o700, exist_ok=True)
    for digest, text in texts.items():
        atomic.write(os.path.join(folder, digest), to_bytes(text), 0o600)
    atomic.write(resolve(root, INDEX), json.dumps(index).encode(), 0o600)
    _delete_all_but(folder, {os.path.basename(INDEX)}.union(*(files.values() for files in index["replaced"])))


def remove(root: str) -> None:
    folder = resolve(root, FOLDER)
    if os.path.isdir(folder):
        _delete_all_but(folder, set())
        os.rmdir(folder)
        with contextlib.suppress(OSError):
            os.rmdir(os.path.dirname(folder))


def _delete_all_but(folder: str, kept: Set[str]) -> None:
    for name in set(os.listdir(folder)) - kept:
        atomic.discard(os.path.join(folder, name))
