"""Files by which one run of the boot program tells the next what it did. /run is empty at each boot."""

import contextlib
import os

# A folder, with a file for each unit that was refused, or that has run while the node was wrong.
WAITING = "/run/gresgen/waiting"
# Written each time that slurmd is let start.
SLURMD_STARTED = "/run/gresgen/slurmd-started"
# Exists from a start of slurmd that was refused until the next one that is let through.
SLURMD_HELD_BACK = "/run/gresgen/slurmd-held-back"
# The drain that has to wait for slurmd's start, as JSON: the node's name, its slurm.conf and the problems.
PENDING_DRAIN = "/run/gresgen/pending-drain"


def touch(path: str, text: str = "") -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write(text)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
