"""Which rendered files differ between two states of one node."""

import difflib

from msgspec import Struct

from gresgen.drift.report import FileChange
from gresgen.facts.schema import Facts
from gresgen.settings.site import Site
from gresgen.slurm_releases import FleetReleases

# A node's own files stand under their absolute paths, so that all nodes have the same ones.
TextByPath = dict[str, str]


class RenderedNode(Struct, frozen=True):
    files: TextByPath
    # Why render refuses the node, which then has no files.
    refusal: str | None = None


def render_alone(facts: Facts | None, site: Site, releases: FleetReleases) -> RenderedNode:
    """Render one node of a fleet, or none. A failure that no node causes, such as a broken template, is raised."""
    from gresgen.output import all_files
    from gresgen.render import render_unchecked
    from gresgen.targets.rendering import NodeRenderError

    try:
        files = all_files(render_unchecked([facts] if facts else [], site, releases=releases))
        return RenderedNode({_for_any_node(path, facts.node if facts else ""): file.text for path, file in files})
    except NodeRenderError as error:
        return RenderedNode({}, error.cause)


def _for_any_node(path: str, node: str) -> str:
    if path.startswith("nodes/"):
        return path.removeprefix(f"nodes/{node}")
    folder, _, name = path.rpartition("/")
    return f"{folder}/NODE" if name == node and "/" in folder else path


def changed_files(before: TextByPath, after: TextByPath, with_diffs: bool) -> tuple[FileChange, ...]:
    paths = [path for path in before | after if before.get(path) != after.get(path)]
    paths.sort(key=lambda path: (is_nodes_own(path), path))
    return tuple(FileChange(path, _diff(path, before, after) if with_diffs else None) for path in paths)


def is_nodes_own(path: str) -> bool:
    return path.startswith("/")


def _diff(path: str, before: TextByPath, after: TextByPath) -> str | None:
    if is_nodes_own(path) and (path in before) != (path in after):
        # The boot program alone would fill thousands of lines.
        return None
    old, new = (side.get(path, "").splitlines() for side in (before, after))
    name = path.lstrip("/")
    return "\n".join(difflib.unified_diff(old, new, f"old/{name}", f"new/{name}", n=1, lineterm=""))
