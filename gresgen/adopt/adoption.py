"""Derive the settings for a whole site, and check them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gresgen.adopt import report
from gresgen.adopt.decision import Decision, checked, decide, decide_beside, with_our_node_line
from gresgen.adopt.other_tools import OtherTool, tool_that_writes
from gresgen.adopt.patch import Patch, make_patch, moved_out, with_gres
from gresgen.adopt.settings_text import entries_to_add, load_settings, new_settings
from gresgen.adopt.site_files import FilesToAdopt, check_is_whole
from gresgen.cluster.view import ClusterView
from gresgen.common.content import digest, to_bytes
from gresgen.common.order_scripts import PROLOG
from gresgen.errors import GresgenError
from gresgen.facts.schema import Facts
from gresgen.formats.slurm_edits import edited_text
from gresgen.normalize.fleet import normalize
from gresgen.normalize.model import Fleet
from gresgen.plan.kinds import Change
from gresgen.plan.node_class import NodeClass, classes_in
from gresgen.plan.wording import describe_changes
from gresgen.settings.site import Site
from gresgen.util.hostlist import expand, fold


@dataclass(frozen=True, kw_only=True)
class Adoption:
    """The settings that keep a site as it is. docs/reference/library.md explains the attributes."""

    text: str
    settings: Site
    gres_patch: Patch | None
    move_patch: Patch | None
    decisions: Sequence[Decision]
    # What the admin should know of the files and of the other nodes, and the steps for nodes that need a TaskProlog.
    odd_lines: Sequence[str]
    not_gpu_nodes: Sequence[str]
    uncollected: Sequence[str]
    on_prolog: str
    # The tool that writes the site's gres.conf, if there is one.
    other_tool: OtherTool | None

    @property
    def changes(self) -> dict[str, tuple[Change, ...]]:
        kept = (each for each in self.decisions if each.outcome == "kept" and each.trial.changes)
        return {name: each.trial.changes for each in kept for name in each.nodes.names}

    @property
    def not_kept(self) -> dict[str, str]:
        return {name: each.cause for each in self.decisions if each.outcome != "kept" for name in each.nodes.names}

    @property
    def would_lose(self) -> set[str]:
        """The nodes that no edit of slurm.conf frees, since mending them takes something from users."""
        return {name for each in self.decisions if each.outcome == "held" for name in each.nodes.names}

    @property
    def held(self) -> set[str]:
        awaiting_edit = (each for each in self.decisions if each.trial.new_gres and not self.settings.has_other_tool)
        return self.would_lose.union(*(each.nodes.names for each in awaiting_edit))

    def advice(self, on_prolog: str | None = None) -> str:
        """What could not be kept, by node, and the edits that slurm.conf needs.

        A play knows better than the files which nodes need a TaskProlog, and says that in `on_prolog`.
        """
        advice = report.advice(self.decisions, self.not_gpu_nodes, self.uncollected, self.gres_patch, self.move_patch)
        on_tool = self.other_tool.advice if self.other_tool else ""
        on_prolog = self.on_prolog if on_prolog is None else on_prolog
        return "\n\n".join(filter(None, [*self.odd_lines, on_tool, on_prolog, advice]))

    def plan(self) -> str:
        """What changes for Slurm's users, once slurm.conf has the edits."""
        return describe_changes(self.changes) or "Nothing changes for Slurm's users."


def adopt(
    copies: Sequence[FilesToAdopt],
    facts: Iterable[Facts],
    existing: Site | None = None,
    *,
    slurm_version: str | None = None,
    move_node_lines: bool = False,
) -> Adoption:
    """The first of `copies` speaks for the cluster. With `existing` settings, the text is what to add to them."""
    if existing and move_node_lines:
        raise GresgenError(
            f"{existing.source} exists, and moving the node lines needs new settings, so nothing was written. "
            "Move it away and adopt anew. Then copy what you had added by hand into the new settings"
        )
    fleet = _sound_fleet(facts, existing or Site({"slurm": {"version": slurm_version}}, "the Slurm version"))
    views = [copy.view(fleet, copy.nodes) for copy in copies]
    odd_lines = [text for copy, view in zip(copies, views, strict=True) for text in check_is_whole(copy, view)]
    files, view, classes = copies[0], views[0], classes_in(views, fleet)
    if not classes and not existing:
        raise GresgenError("\n".join([_why_nothing_to_adopt(files, view), *odd_lines]))
    tool = None if existing and existing.has_other_tool else tool_that_writes(view)
    if tool and move_node_lines:
        raise GresgenError(
            f"{tool.name} writes your Slurm files, and would undo the move, so nothing was written. Adopt without "
            "moving the node lines"
        )
    decisions = _decide(classes, files, view, existing, move_node_lines)
    not_gpu_nodes = _with_unscheduled_gpus(fleet, copies, classes)
    gres_patch, move_patch, patched_nodes_conf = _patches(decisions, files, view)
    digests = _digests(copies, existing, move_node_lines) | (patched_nodes_conf if move_node_lines else {})
    if existing:
        text = entries_to_add(decisions, not_gpu_nodes, digests)
    else:
        moving_from = view.slurm_conf if move_node_lines else None
        text = new_settings(decisions, not_gpu_nodes, digests, fleet.site.settings.slurm.version, moving_from, tool)
    settings = load_settings(text, existing)
    decisions = [checked(each, settings, _includes_nodes_conf(files, view)) for each in decisions]
    return Adoption(
        text=text,
        settings=settings,
        gres_patch=None if settings.has_other_tool else gres_patch,
        move_patch=move_patch,
        decisions=decisions,
        odd_lines=odd_lines,
        not_gpu_nodes=not_gpu_nodes,
        uncollected=[name for name in view.slurm_conf.gpu_nodes() if name not in fleet.nodes],
        on_prolog=report.on_prolog(decisions, settings.placed(PROLOG), view.slurm_conf.value("taskprolog")),
        other_tool=tool,
    )


def _sound_fleet(facts: Iterable[Facts], site: Site) -> Fleet:
    fleet = normalize(facts, site)
    for node in fleet.nodes.values():
        if node.facts.faults or node.facts.undescribed_gpus:
            raise GresgenError(
                f"{node.name}: its facts show a fault or lack some of its GPUs, so nothing was written. Repair the "
                "node if it is faulty, and collect its facts again"
            )
    return fleet


def _why_nothing_to_adopt(files: FilesToAdopt, view: ClusterView) -> str:
    why = "Check that the GPU nodes were collected, and under the names that their node lines have"
    if (lines := view.slurm_conf.gpu_node_lines()) and "gpu" not in view.gres_types:
        why = f"Slurm ignores the GPUs at {lines[0].place}, because GresTypes= lacks gpu. Add it there"
    path = os.path.join(files.folder, "slurm.conf")
    return f"{path}: no node has GPUs both in its Gres= and in its facts, so there is nothing to adopt. {why}"


def _decide(
    classes: list[NodeClass], files: FilesToAdopt, view: ClusterView, existing: Site | None, move_node_lines: bool
) -> list[Decision]:
    for_slurm = [nodes for nodes in classes if "slurm" in nodes.hardware.settings.targets]
    if existing:
        return [decide_beside(existing, nodes) for nodes in for_slurm]
    decisions = [decide(nodes) for nodes in for_slurm]
    if not move_node_lines:
        return decisions
    _check_nodes_conf_can_be_replaced(files, view)
    nodes_conf = files.nodes_path if _includes_nodes_conf(files, view) else None
    return [with_our_node_line(decision, nodes_conf) for decision in decisions]


def _includes_nodes_conf(files: FilesToAdopt, view: ClusterView) -> bool:
    return any(source.path == files.nodes_path for source in view.slurm_sources)


def _check_nodes_conf_can_be_replaced(files: FilesToAdopt, view: ClusterView) -> None:
    path = files.nodes_path
    for line in view.slurm_conf.other_lines:
        if line.place.source.path == path and path in files.digests and line.key.lower() != "grestypes":
            cause = f"gresgen's nodes.conf would replace this file, and lose {line.key}=. Move that to slurm.conf"
            raise GresgenError(f"{files.hosts}: ".removeprefix(": ") + f"{line.place}: {cause} first")


def _with_unscheduled_gpus(fleet: Fleet, copies: Sequence[FilesToAdopt], classes: list[NodeClass]) -> list[str]:
    others = {name for copy in copies for name in copy.nodes}.difference(*(each.names for each in classes))
    hardware = ((name, fleet.nodes[name].hardware) for name in others)
    return [name for name, each in hardware if each.gpus and "slurm" in each.settings.targets]


def _patches(
    decisions: list[Decision], files: FilesToAdopt, view: ClusterView
) -> tuple[Patch | None, Patch | None, dict[str, str]]:
    """The patch for Gres=, the one that moves node lines, and the digest that the first gives to nodes.conf."""
    conf, path = view.slurm_conf, files.nodes_path
    kept = [each for each in decisions if each.outcome == "kept"]
    new_gres = {name: gres for each in kept if (gres := each.trial.new_gres) for name in each.nodes.names}
    moved = {name for each in kept if each.is_moved for name in each.nodes.names}
    first, second = with_gres(conf, new_gres), None
    if moved and not _includes_nodes_conf(files, view):
        second = make_patch(moved_out(conf, moved, new_gres, files.folder, path), first, files.folder)
    patched = {place.source for place in first if place.source.path == path}
    digests = {digest(to_bytes(edited_text(source, first))): f"{path}, patched" for source in patched}
    return make_patch(first, {}, files.folder), second, digests


def _digests(copies: Sequence[FilesToAdopt], existing: Site | None, move_node_lines: bool) -> dict[str, str]:
    """Say, for the digest of each file that a play will replace, which file that is."""
    places: dict[str, tuple[str, list[str]]] = {}
    for copy in copies:
        for path, key in copy.digests.items():
            if (path == copy.gres_path or move_node_lines) and not (existing and existing.is_adopted(key)):
                places.setdefault(key, (path, []))[1].extend(expand(copy.hosts))
    return {key: f"{path} on {fold(hosts)}" if hosts else path for key, (path, hosts) in places.items()}
