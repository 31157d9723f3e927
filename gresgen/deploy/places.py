"""Where a host keeps its schedulers' files."""

import os
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from gresgen.errors import GresgenError
from gresgen.render import SCHEDULERS, TARGETS
from gresgen.targets.rendering import InstallLocation

NODE_PATHS = tuple(path for target in TARGETS.values() for path in target.NODE_PATHS)


class Places(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An empty folder means that the host gets none of its files. `root` is a prefix for every path."""

    root: str
    slurm: str
    # The whole path of nodes.conf.
    slurm_nodes: str
    torque: str
    lsf: str
    lsf_cluster: str
    openpbs: str

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if value and name != "lsf_cluster" and not os.path.isabs(value):
                raise GresgenError(f"the path for {name} must be absolute, and is {value!r}")

    @property
    def prefix(self) -> str:
        """Empty on a live node, where services and GPUs may be touched."""
        return self.root.rstrip("/")

    def path(self, place: InstallLocation) -> str | None:
        folder: str = getattr(self, place.folder)
        name = place.name.format(lsf_cluster=self.lsf_cluster or "*")
        return os.path.normpath(os.path.join(folder, name)) if folder else None

    def watch(self, targets: Collection[str]) -> dict[str, Any]:
        """What a node is asked about, along with its facts, so that a converged play needs no second visit."""
        paths = [(path, place) for name in targets for place in SCHEDULERS[name].PLACES if (path := self.path(place))]
        return {
            "root": self.prefix,
            "own": [*NODE_PATHS, *(path for path, place in paths if not place.merge)],
            "shared": [path for path, place in paths if place.merge],
        }
