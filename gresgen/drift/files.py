"""Which rendered files differ between two states of one node."""

import difflib

from gresgen.drift.report import FileChange
from gresgen.facts.schema import Facts
from gresgen.settings.site import Site

# Text by path. A node's own files stand under their absolute paths, so that all nodes have the same ones.
Files = dict[str, str]
_CONTROLLER = "controller.invalid"


def files_of(facts: Facts | None, site: Site, newest_slurm: str | None) -> Files:
    """Render one node alone. A stand-in without GPUs brings the fleet's newest Slurm, on which every Cores= depends."""
    from gresgen.output import all_files
    from gresgen.render import render

    controller = Facts(format=1, node=_CONTROLLER, gpus=(), slurm_version=newest_slurm)
    own = f"nodes/{facts.node}" if facts else ""
    return {
        path.removeprefix(own) if path.startswith("nodes/") else path: file.text
        for path, file in all_files(render([controller, facts] if facts else [controller], site))
        if not path.startswith(f"nodes/{_CONTROLLER}/")
    }


def changed_files(before: Files, after: Files, with_diffs: bool) -> tuple[FileChange, ...]:
    paths = sorted((path for path in before | after if before.get(path) != after.get(path)), key=_fleet_first)
    return tuple(FileChange(path, _diff(path, before, after) if with_diffs else None) for path in paths)


def is_nodes_own(path: str) -> bool:
    return path.startswith("/")


def _fleet_first(path: str) -> tuple[bool, str]:
    return is_nodes_own(path), path


def _diff(path: str, before: Files, after: Files) -> str:
    old, new = (side.get(path, "").splitlines() for side in (before, after))
    name = path.lstrip("/")
    return "\n".join(difflib.unified_diff(old, new, f"old/{name}", f"new/{name}", n=1, lineterm=""))
