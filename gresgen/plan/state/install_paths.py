"""Where a host keeps its schedulers' files."""

import posixpath
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from gresgen.common import boot_conf, gpu_map, image_tree
from gresgen.common.unfinished import INITRAMFS_MARK, STAGED_LIST, STOPPED_MARK, TASKS_MARK
from gresgen.errors import GresgenError
from gresgen.plan.state import record
from gresgen.settings.site import Site
from gresgen.targets import openpbs, slurm, torque, torque_guard
from gresgen.targets.rendering import InstallLocation
from gresgen.targets.slurm.task_prolog import chained_prologs
from gresgen.targets.table import NODE_PATHS, PROGRAMS, SCHEDULERS, UNMARKED_SHAPES, with_placed

_FOLDER_VARIABLES = {
    "slurm": "gresgen_slurm_dir",
    "torque": "gresgen_torque_home",
    "lsf": "gresgen_lsf_conf_dir",
    "openpbs": "gresgen_openpbs_home",
}


def folder_variable(scheduler: str) -> str:
    """The role's variable for a scheduler's folder."""
    return _FOLDER_VARIABLES.get(scheduler, f"gresgen_folders.{scheduler}")


class InstallPaths(Struct, frozen=True):
    """An empty folder means that the host gets none of its files. `root` is a prefix for every path."""

    root: str
    lsf_cluster: str
    # Each scheduler's folder by its name, and whole paths by InstallLocation.path_key.
    paths: dict[str, str]

    @classmethod
    def from_option(cls, option: dict[str, Any]) -> "InstallPaths":
        """Check the `places` option. A scheduler that it leaves out has its default folder."""
        paths = {name: target.default_folder for name, target in SCHEDULERS.items()}
        path_keys = (place.path_key for target in SCHEDULERS.values() for place in target.locations)
        known = ["root", "lsf_cluster", *paths, *filter(None, path_keys)]
        for name, value in option.items():
            if name not in known:
                raise GresgenError(f"gresgen_folders: there is no folder {name!r}; the names are {', '.join(known)}")
            paths[name] = str(value or "")
            if value and name != "lsf_cluster" and not posixpath.isabs(paths[name]):
                raise GresgenError(f"the path for {name} must be absolute, and is {value!r}")
        return cls(paths.pop("root", ""), paths.pop("lsf_cluster", ""), paths)

    @property
    def prefix(self) -> str:
        """The root prefix. It is empty on a live node, where services and GPUs may be touched."""
        return self.root.rstrip("/")

    @property
    def slurm_folder(self) -> str:
        """Where to look for slurm.conf, even on a host that gets no Slurm files from us."""
        return posixpath.normpath(self.paths["slurm"] or SCHEDULERS["slurm"].default_folder)

    def path(self, place: InstallLocation) -> str | None:
        folder, name = self.paths[place.target], place.name.format(lsf_cluster=self.lsf_cluster or "*")
        if place.path_key in self.paths:
            folder, name = self.paths[place.path_key], ""
        return posixpath.normpath(posixpath.join(folder, name)) if folder else None

    def paths_to_inspect(self, site: Site, schedulers: Collection[str]) -> dict[str, Any]:
        """What a host is asked about along with its facts, so that a converged play needs no second visit."""
        targets = [SCHEDULERS[name] for name in schedulers]
        paths = [(path, place) for target in targets for place in target.locations if (path := self.path(place))]
        own_names = [target.own_name_file for target in targets if target.own_name]
        has_image = any(section.image for section in site.sections)
        return {
            "root": self.prefix,
            "managed": [*with_placed(site, NODE_PATHS), *(path for path, place in paths if not place.merge)],
            "programs": with_placed(site, PROGRAMS),
            "chained_prologs": chained_prologs(site),
            "merged": [path for path, place in paths if place.merge],
            "with_text": [record.PATH, gpu_map.PATH, *own_names, *([boot_conf.PATH] if has_image else [])],
            "marks": [STAGED_LIST, INITRAMFS_MARK, STOPPED_MARK, TASKS_MARK, image_tree.TABLE],
            "unmarked_shapes": UNMARKED_SHAPES,
            "slurm_folder": self.slurm_folder,
            "nodes_conf": self.path(slurm.NODES_CONF) or f"{self.slurm_folder}/nodes.conf",
            "openpbs_vnodes": (self.path(openpbs.VNODES) or "") if "openpbs" in schedulers else None,
            "torque": {
                "is_target": "torque" in schedulers,
                "scripts": with_placed(site, torque.NODE_PATHS),
                "home": torque_guard.home_in(self.paths),
                "numbering_paths": torque_guard.numbering_paths(self.paths),
            },
        }
