"""Every target, in the order of rendering. A new one is a module, a folder under templates/ and a row here."""

import difflib
from collections.abc import Iterable

from gresgen.common.gpu_map import PATH as GPU_MAP_PATH
from gresgen.settings.schema import DEFAULT_PROGRAMS_FOLDER
from gresgen.settings.site import Site
from gresgen.targets import (
    bind,
    boot,
    gpu_map,
    lsf,
    mig,
    modprobe,
    modprobe_guard,
    openpbs,
    openpbs_guard,
    slurm,
    torque,
    torque_guard,
)
from gresgen.targets.rendering import Target
from gresgen.targets.slurm import task_prolog
from gresgen.util.validation import FieldPath, InvalidField

_ROWS = (
    Target("slurm", slurm.render, "slurmd.service", "/etc/slurm", slurm.PLACES),
    Target("torque", torque.render, "pbs_mom.service", torque_guard.DEFAULT_HOME, torque.PLACES,
           node_paths=torque.NODE_PATHS, sets_modes_per_job=True,
           install_guard=torque_guard.guard, removal_guard=torque_guard.guard),
    Target("lsf", lsf.render, "lsfd.service", "/usr/share/lsf/conf", lsf.PLACES, sets_modes_per_job=True),
    Target("openpbs", openpbs.render, "pbs.service", "/var/spool/pbs", openpbs.PLACES, unmarked_shape=openpbs.SHAPE,
           own_name=openpbs.mom_name, own_name_file="/etc/pbs.conf", install_guard=openpbs_guard.guard),
    Target("map", gpu_map.render, node_paths=(GPU_MAP_PATH,)),
    Target("prolog", task_prolog.render, node_paths=task_prolog.NODE_PATHS),
    Target("modprobe", modprobe.render, node_paths=modprobe.NODE_PATHS, install_guard=modprobe_guard.guard),
    Target("mig", mig.render, node_paths=mig.NODE_PATHS,
           install_guard=mig.install_guard, removal_guard=mig.removal_guard),
    Target("bind", bind.render, node_paths=bind.NODE_PATHS),
    Target("boot", boot.render, node_paths=boot.NODE_PATHS),
)  # fmt: skip
TARGETS = {target.name: target for target in _ROWS}
SCHEDULERS = {target.name: target for target in _ROWS if target.is_scheduler}
NODE_PATHS = (
    *(path for target in _ROWS for path in target.node_paths),
    *(boot.drop_in_path(target.daemon_unit) for target in SCHEDULERS.values()),
)
PROGRAMS = tuple(path for path in NODE_PATHS if path.startswith(f"{DEFAULT_PROGRAMS_FOLDER}/"))
UNMARKED_SHAPES = tuple(target.unmarked_shape for target in _ROWS if target.unmarked_shape)


def with_placed(site: Site, default_paths: Iterable[str]) -> list[str]:
    """The paths, each followed by the one to which the settings move it. A host may have the file at either."""
    return list(dict.fromkeys(each for path in default_paths for each in (path, site.placed(path))))


def is_program(path: str) -> bool:
    """Whether this is one of our programs, in any folder."""
    return path.endswith(tuple(each.removeprefix(DEFAULT_PROGRAMS_FOLDER) for each in PROGRAMS))


def check_target_names(site: Site) -> Site:
    """Return the settings, or raise GresgenError if a `targets` list in them names an unknown scheduler."""
    lists: dict[FieldPath, tuple[str, ...]] = {(): site.settings.targets}
    lists |= {("overrides", index): override.targets for index, override in enumerate(site.settings.overrides)}
    for path, names in lists.items():
        for index, name in enumerate(names):
            if name not in SCHEDULERS:
                close = difflib.get_close_matches(name.lower(), SCHEDULERS, 1)
                hint = f"; did you mean {close[0]!r}?" if close else ""
                cause = f"{name[:64]!r} is not one of {sorted(SCHEDULERS)}{hint}"
                raise site.error(InvalidField([*path, "targets", index], cause))
    return site
