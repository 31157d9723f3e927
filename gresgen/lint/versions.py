"""Slurm releases, as 'YY.MM' texts, which compare rightly."""

import re
from typing import NamedTuple

from gresgen.errors import GresgenError

OLDEST = "20.02"
NEWEST = "26.05"


class Versions(NamedTuple):
    """slurmd reads gres.conf; the controller, which may be newer, decides whether the node is drained."""

    slurmd: str
    controller: str
    # With its patch level, if that is known.
    exact: str | None = None


def versions_for(version: str | None, newest_in_fleet: str | None = None) -> Versions:
    if version is None:
        return Versions(NEWEST, NEWEST)
    return Versions(version[:5], max(version, newest_in_fleet or version)[:5], version)


def checked(version: str) -> str:
    if not re.fullmatch(r"[0-9]{2}\.(?:0[1-9]|1[0-2])(?:\.[0-9]{1,3})?", version):
        raise GresgenError(f"--slurm-version: {version!r} is not a Slurm version such as 24.11")
    if version < OLDEST:
        raise GresgenError(f"--slurm-version: the oldest Slurm that lint knows is {OLDEST}")
    return version
