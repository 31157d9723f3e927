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
    from gresgen.render import render_unchecked

    controller = Facts(format=1, node=_CONTROLLER, gpus=(), slurm_version=newest_slurm)
    files = all_files(render_unchecked([controller, facts] if facts else [controller], site))
    return {_for_any_node(path, facts.node if facts else ""): file.text for path, file in files}


def _for_any_node(path: str, node: str) -> str:
    if path.startswith("nodes/"):
        return path.removeprefix(f"nodes/{node}")
    folder, _, name = path.rpartition("/")
    return f"{folder}/NODE" if name == node and "/" in folder else path


def changed_files(before: Files, after: Files, with_diffs: bool) -> tuple[FileChange, ...]:
    paths = sorted((path for path in before | after if before.get(path) != after.get(path)), key=_fleet_first)
    return tuple(FileChange(path, _diff(path, before, after) if with_diffs else None) for path in paths)


def is_nodes_own(path: str) -> bool:
    return path.startswith("/")


def _fleet_first(path: str) -> tuple[bool, str]:
    return is_nodes_own(path), path


def _diff(path: str, before: Files, after: Files) -> str | None:
    if is_nodes_own(path) and (path in before) != (path in after):
        # The boot program alone would fill thousands of lines.
        return None
    old, new = (side.get(path, "").splitlines() for side in (before, after))
    name = path.lstrip("/")
    return "\n".join(difflib.unified_diff(old, new, f"old/{name}", f"new/{name}", n=1, lineterm=""))
