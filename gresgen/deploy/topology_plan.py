"""The topology file that a play installs, and whether it may."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from gresgen.cluster.topology import CONF, DEFAULT_NAME, YAML, BlockTopology, TopologyFile
from gresgen.cluster.view import ClusterView
from gresgen.common.slurm_releases import Since
from gresgen.deploy.block_places import new_places, places_in
from gresgen.deploy.consent import HELD_BACK
from gresgen.deploy.options import Consent
from gresgen.deploy.refusal_text import HOW_TO_OWN_A_FILE, MAX_SHOWN, describe_errors, would_not_work
from gresgen.deploy.slurm_copies import SlurmCopy
from gresgen.deploy.slurm_review import CopyReview
from gresgen.formats.slurm import pairs_of
from gresgen.formats.sources import Source, SourceLocation
from gresgen.lint.findings import Finding, Findings
from gresgen.lint.rules import reading
from gresgen.lint.rules import topology as rules
from gresgen.normalize.model import Fleet
from gresgen.normalize.racks import racks_of
from gresgen.targets.rendering import File, Rendering
from gresgen.targets.slurm import topology as target
from gresgen.util.hostlist import fold

_WORTH_TELLING = {"partition-partly-in-blocks", "block-spans-racks"}


class TopologyPlan:
    """`review` is that of the files that speak for the cluster.

    Only `movable` nodes change their block. `removed` ones leave Slurm, and `visited` ones are in this run.
    """

    def __init__(
        self,
        rendering: Rendering,
        review: CopyReview,
        movable: Collection[str],
        removed: Collection[str],
        visited: Collection[str],
        consent: Consent,
    ) -> None:
        self._rendering, self._fleet, self._review, self._copy = rendering, rendering.fleet, review, review.copy
        self._removed, self._conf = removed, review.after.slurm_conf
        self._is_allowed, self._how_to_allow = "topology" in consent.allowed, consent.how_to_allow(["topology"])
        self._settings, self._plugin = self._fleet.site.settings.slurm, self._conf.value("topologyplugin").lower()
        # None if the installed file stays as it is.
        self.file: File | None = None
        # Why no host may get new Slurm files, and why certain nodes may not get their new place.
        self.refusal = ""
        self.holds: dict[str, str] = {}
        # What changes, and what the admin must know or do.
        self.changes: list[str] = []
        self.notes: list[str] = []
        self._path = _path_in(self._copy)
        if self._settings.topology:
            self._plan(movable, visited)
        if self._path and not (self.file or self.refusal or review.is_unchanged):
            # The installed file may no longer fit the node lines, as when a block loses a node.
            self.refusal = would_not_work(
                _new_exits(self._path, self._copy.view(self._fleet), self._path, review.after)
            )

    def _plan(self, movable: Collection[str], visited: Collection[str]) -> None:
        view, installed = self._review.after, None
        if self._path:
            installed, findings = _lint(view.opener.read(self._path), view)
            unread = {*reading.RULES.by_id, "topology-yaml-invalid"} - {"byte-order-mark"}
            if unreadable := [finding for finding in _fatal(findings) if finding.rule.id in unread]:
                self.refusal = (
                    "the installed topology file cannot be read, so no Slurm file is changed. "
                    f"{describe_errors(unreadable)} Then run the play again"
                )
                return
        name = self._settings.topology_file or os.path.basename(self._path or CONF)
        target.check_release(self._fleet, name)
        racks = racks_of(node.facts for node in self._fleet.nodes.values())
        before = self._topology_to_rewrite(installed, {node for rack in racks for node in rack.nodes})
        blocks = self._blocks(before, new_places(before.blocks, racks, movable, visited))
        counts = {block: sum(map(self._has_line, nodes)) for block, nodes in blocks.items()}
        if not any(counts.values()):
            if any(node in movable for rack in racks for node in rack.nodes):
                self.notes.append(
                    f"{name} is not written, because slurm.conf has none of the racks' nodes yet. Add them, and run "
                    "the play again"
                )
            return
        if not target.allows_short_blocks(self._fleet):
            blocks = {block: nodes for block, nodes in blocks.items() if counts[block]}
        sizes = target.block_sizes(self._fleet, [counts[block] for block in blocks])
        entries = self._yaml_entries(installed, before)
        file = target.topology_file(self._rendering, name, blocks, sizes, entries, before.name)
        result, findings = _lint(Source(f"{self._copy.folder}/{name}", file.text), view)
        after = next(each for each in result.topologies if name == CONF or each.name == before.name)
        self.refusal = self._cause_to_refuse(installed, name, findings) or self._unnamed_losses(
            installed, before, after
        )
        if not self.refusal:
            self.file, self.changes = file, list(_changes(before, after))
            self.holds = self._nodes_that_shrink_blocks(before, after, counts)
            self.notes += self._notes(name, after, findings)

    def _topology_to_rewrite(self, installed: TopologyFile | None, in_racks: set[str]) -> BlockTopology:
        """The installed topology that has most of the racks' nodes, or else an empty one."""
        new = BlockTopology(SourceLocation(Source("", ""), 1), target.NAME, is_default=False)
        while installed and any(entry["topology"] == new.name for entry in installed.entries):
            new.name += "-blocks"
        if installed is None or not installed.topologies:
            return new
        if not installed.is_yaml:
            (only,) = installed.topologies
            return only if only.blocks and "block" in self._plugin else dataclasses.replace(only, name=new.name)
        shared = [(len(in_racks & places_in(each.blocks).keys()), each) for each in installed.topologies]
        count, best = max(shared, key=lambda pair: (pair[1].name == target.NAME, pair[0], pair[1].is_default))
        return best if count or best.name == target.NAME else new

    def _yaml_entries(self, installed: TopologyFile | None, before: BlockTopology) -> list[dict[str, Any]]:
        """The topologies of topology.yaml. No partition gets another one than it has now."""
        if installed and installed.is_yaml:
            return [*installed.entries, *([] if before in installed.topologies else [{"topology": before.name}])]
        if before.blocks and "block" in self._plugin:
            return [{"topology": DEFAULT_NAME, "cluster_default": True}]
        return [target.FLAT_DEFAULT, {"topology": target.NAME}]

    def _has_line(self, name: str) -> bool:
        return name in self._conf.line_of or not self._copy.has_slurm_conf

    def _blocks(self, before: BlockTopology, places: dict[str, str]) -> dict[str, list[str]]:
        """The installed blocks in their order, and then the new ones. Only dynamic nodes stay without a line."""
        had_place = places_in(before.blocks) if self._conf.value("maxnodecount") else {}
        blocks: dict[str, list[str]] = {block.name: [] for block in before.blocks}
        for name, block in places.items():
            if name not in self._removed and (self._has_line(name) or name in had_place):
                blocks.setdefault(block, []).append(name)
        return blocks

    def _cause_to_refuse(self, installed: TopologyFile | None, name: str, findings: list[Finding]) -> str:
        if installed and installed.is_yaml and name == CONF:
            return (
                f"Slurm ignores {CONF} while {installed.source.path} exists, so no Slurm file is changed. Take "
                f"slurm.topology_file out of the settings, and the play adds the blocks to your {YAML}"
            )
        if name == CONF and "tree" in self._plugin:
            return (
                f"slurm.conf has TopologyPlugin=topology/tree, so the controller would exit on blocks in {CONF}. "
                f"No Slurm file is changed. To give up the tree, put {rules.PLUGIN_LINE} in its place, and run the "
                f"play again before any restart. To keep it, from Slurm {Since.TOPOLOGY_YAML}, describe the tree in a "
                f"{YAML}. The play then adds the blocks to that file"
            )
        return would_not_work(_fatal(findings))

    def _unnamed_losses(self, installed: TopologyFile | None, before: BlockTopology, after: BlockTopology) -> str:
        """Why the site's own file must stay, if ours would lose what it says."""
        if installed is None or self._is_allowed:
            return ""
        lost = [f"{line.place}: {line.key}={line.value}" for line in installed.other_lines]
        keep = ""
        if self._copy.is_foreign(self._path):
            now = places_in(after.blocks)
            for block in before.blocks:
                if gone := [name for name in block.nodes if now.get(name) != block.name and name not in self._removed]:
                    lost.append(f"{block.place}: {fold(gone)} in the block {block.name}")
            # Without sizes, Slurm makes larger blocks of 2, 4, 8 and 16 lines.
            had = before.sizes or tuple(before.base_size << level for level in range(5))
            if before.blocks and had != after.sizes and not self._settings.block_sizes:
                lost.append(f"{before.sizes_place or before.place}: the block sizes {_listed(had)}")
                keep = f"To keep the sizes, set slurm.block_sizes: [{_listed(had)}]. "
        said = "; ".join(lost[:MAX_SHOWN])
        return said and (
            f"the new topology file would lose what the old one says: {said}. So no Slurm file is changed. "
            f"{keep}To lose it, {self._how_to_allow}"
        )

    def _nodes_that_shrink_blocks(
        self, before: BlockTopology, after: BlockTopology, counts: dict[str, int]
    ) -> dict[str, str]:
        """The nodes whose move, or whose new block, would lower the block size for every job."""
        floor = min((before.base_size, *self._settings.block_sizes[:1]))
        if self._is_allowed or after.base_size >= floor:
            return {}
        old, names = places_in(before.blocks), {block.name for block in before.blocks}
        short = {block for block, count in counts.items() if 0 < count < floor}
        cause = (
            f"its new place would lower the block size from {floor} to {after.base_size} for the whole cluster, and "
            f"jobs that ask for larger segments would be refused. So {HELD_BACK}. Run the play again once the rack "
            f"is full. To lower the size, {self._how_to_allow}"
        )
        return {
            name: cause
            for name, block in places_in(after.blocks).items()
            if old.get(name) != block and (old.get(name) in short or block in short - names)
        }

    def _notes(self, name: str, after: BlockTopology, findings: list[Finding]) -> Iterator[str]:
        if name == CONF and "block" not in self._plugin:
            yield f"Slurm does not use the blocks in {CONF} yet. Add `{rules.PLUGIN_LINE}` to slurm.conf"
        partitions = (line.rest.lower().split() for line in self._conf.lines_with("partitionname"))
        if not after.is_default and not any(f"topology={after.name.lower()}" in words for words in partitions):
            yield f"Slurm does not use the blocks in {YAML} yet. Add `Topology={after.name}` to the racks' partitions"
        yield from (f"{each.summary}. {each.rule.reason}" for each in findings if each.rule.id in _WORTH_TELLING)


def causes_against_removal(before: SlurmCopy, after: SlurmCopy, fleet: Fleet) -> Iterator[str]:
    """Why the controller would exit with the topology file that a removal leaves, or without one."""
    had, has, conf = _path_in(before), _path_in(after), after.installed.slurm_conf
    if had is None or after is before:
        return
    needing = []
    if has is None and "block" in conf.value("topologyplugin"):
        needing.append(conf.settings["topologyplugin"].place)
    if has != had:
        needing += [line.place for line in conf.lines_with("partitionname") if "topology" in pairs_of(line.rest)]
    for place in needing:
        yield (
            f"{place} needs {had}, and there was none before gresgen's. Take the topology out of that line. "
            f"{HOW_TO_OWN_A_FILE}"
        )
    if has and (exits := _new_exits(had, before.view(fleet), has, after.view(fleet))):
        yield f"with the earlier files back, {describe_errors(exits)}"


def _path_in(copy: SlurmCopy) -> str | None:
    """The topology file that Slurm reads."""
    return next(filter(copy.texts.__contains__, (f"{copy.folder}/{name}" for name in (YAML, CONF))), None)


def _lint(source: Source, view: ClusterView) -> tuple[TopologyFile, list[Finding]]:
    findings = Findings(view.fleet.site.settings.lint.ignore if view.fleet else ())
    return rules.lint(source, view, findings), findings.listed()


def _new_exits(path_before: str, before: ClusterView, path: str, after: ClusterView) -> list[Finding]:
    """What would make the controller exit on its blocks, and does not now."""
    if path.endswith(CONF) and "block" not in after.slurm_conf.value("topologyplugin"):
        return []
    known = {finding.rule for finding in _lint(before.opener.read(path_before), before)[1]}
    return [finding for finding in _fatal(_lint(after.opener.read(path), after)[1]) if finding.rule not in known]


def _changes(before: BlockTopology, after: BlockTopology) -> Iterator[str]:
    old, new = places_in(before.blocks), places_in(after.blocks)
    moves: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            moves[old.get(name, "no block"), new.get(name, "no block")].append(name)
    yield from (f"{fold(names)}: from {source} to {goal}" for (source, goal), names in moves.items())
    if before.sizes != after.sizes:
        yield f"block sizes: from {_listed(before.sizes) or 'none'} to {_listed(after.sizes)}"


def _listed(sizes: tuple[int, ...]) -> str:
    return ",".join(map(str, sizes))


def _fatal(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.rule.effect == "fatal"]
