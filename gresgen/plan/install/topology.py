"""The topology file that a play installs, and whether it may."""

import dataclasses
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from msgspec import Struct

from gresgen.cluster.topology import CONF, DEFAULT_NAME, YAML, BlockTopology, TopologyFile
from gresgen.common.slurm_releases import Since
from gresgen.formats.sources import Source, SourceLocation
from gresgen.holds import Hold
from gresgen.lint.findings import Finding
from gresgen.lint.rules import reading
from gresgen.lint.rules import topology as rules
from gresgen.normalize.racks import racks_of
from gresgen.plan.causes import InstallCause
from gresgen.plan.compare import Comparison, fatal, lint_topology
from gresgen.plan.install.attempt import Attempt
from gresgen.plan.install.block_places import new_places, places_in
from gresgen.plan.kinds import ON_CLUSTER, ChangeKind
from gresgen.plan.wording import MAX_SHOWN, describe_errors
from gresgen.targets.rendering import File
from gresgen.targets.slurm import topology as target
from gresgen.util.hostlist import fold

_WORTH_TELLING = {"partition-partly-in-blocks", "block-spans-racks"}


class TopologyPlan(Struct, frozen=True, kw_only=True):
    # None if the installed file stays as it is.
    file: File | None = None
    # Why no host may get new Slurm files, and why certain nodes may not get their new place.
    refusal: Hold | None = None
    holds: Mapping[str, Hold] = {}
    # What changes, and what the admin must know or do.
    changes: tuple[str, ...] = ()
    # What the admin has yet to do, and what is only worth knowing about the blocks.
    notes: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


def plan_topology(
    attempt: Attempt, comparison: Comparison, movable: Collection[str], removed: Collection[str]
) -> TopologyPlan:
    """`comparison` is that of the files that speak for the cluster. Only `movable` nodes change their block."""
    plan = TopologyPlan()
    if attempt.fleet.site.settings.slurm.topology:
        plan = _BlockFitter(attempt, comparison, movable, removed).plan()
    # An installed file that stays may have a mistake, or no longer fit the node lines, as when a block loses a node.
    if not (plan.file or plan.refusal) and (exits := comparison.topology_exits()):
        return TopologyPlan(refusal=_would_not_work(exits), notes=plan.notes)
    return plan


@dataclasses.dataclass(frozen=True)
class _BlockFitter:
    attempt: Attempt
    comparison: Comparison
    movable: Collection[str]
    removed: Collection[str]

    @property
    def _plugin(self) -> str:
        return self.comparison.view_after.slurm_conf.value("topologyplugin").lower()

    def plan(self) -> TopologyPlan:
        view, path = self.comparison.view_after, self.comparison.before.topology_path
        if path is None:
            return self._plan_over(None)
        installed, findings = lint_topology(view.opener.read(path), view)
        unread = {*reading.RULES.by_id, "topology-yaml-invalid"} - {"byte-order-mark"}
        if unreadable := [finding for finding in fatal(findings) if finding.rule.id in unread]:
            return TopologyPlan(refusal=InstallCause.TOPOLOGY_UNREADABLE.hold(errors=describe_errors(unreadable)))
        return self._plan_over(installed)

    def _plan_over(self, installed: TopologyFile | None) -> TopologyPlan:
        fleet, copy = self.attempt.fleet, self.comparison.before
        name = fleet.site.settings.slurm.topology_file or posixpath.basename(copy.topology_path or CONF)
        target.check_release(fleet, name)
        racks = racks_of(node.facts for node in fleet.nodes.values())
        in_racks = {node for rack in racks for node in rack.nodes}
        before = self._topology_to_rewrite(installed, in_racks)
        blocks = self._blocks(before, new_places(before.blocks, racks, self.movable, self.attempt.active))
        counts = {block: sum(map(self._has_line, nodes)) for block, nodes in blocks.items()}
        if not any(counts.values()):
            note = (
                f"{name} is not written, because slurm.conf has none of the racks' nodes yet. Add them, and run the "
                "play again"
            )
            return TopologyPlan(notes=() if in_racks.isdisjoint(self.movable) else (note,))
        if not target.allows_short_blocks(fleet):
            blocks = {block: nodes for block, nodes in blocks.items() if counts[block]}
        sizes = target.block_sizes(fleet, [counts[block] for block in blocks])
        entries = self._yaml_entries(installed, before)
        file = target.topology_file(self.attempt.rendering, name, blocks, sizes, entries, before.name)
        result, findings = lint_topology(Source(f"{copy.folder}/{name}", file.text), self.comparison.view_after)
        after = next(each for each in result.topologies if name == CONF or each.name == before.name)
        if refusal := self._hold_for_errors(installed, name, findings) or self._hold_for_losses(
            installed, before, after
        ):
            return TopologyPlan(refusal=refusal)
        return TopologyPlan(
            file=file,
            holds=self._nodes_that_shrink_blocks(before, after, counts),
            changes=tuple(_changes(before, after)),
            notes=tuple(self._notes(name, after)),
            remarks=tuple(f"{each.summary}. {each.rule.reason}" for each in findings if each.rule.id in _WORTH_TELLING),
        )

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
        return name in self.comparison.view_after.slurm_conf.line_of or not self.comparison.before.has_slurm_conf

    def _blocks(self, before: BlockTopology, places: dict[str, str]) -> dict[str, list[str]]:
        """The installed blocks in their order, and then the new ones. Only dynamic nodes stay without a line."""
        had_place = places_in(before.blocks) if self.comparison.view_after.slurm_conf.value("maxnodecount") else {}
        blocks: dict[str, list[str]] = {block.name: [] for block in before.blocks}
        for name, block in places.items():
            if name not in self.removed and (self._has_line(name) or name in had_place):
                blocks.setdefault(block, []).append(name)
        return blocks

    def _hold_for_errors(self, installed: TopologyFile | None, name: str, findings: list[Finding]) -> Hold | None:
        if installed and installed.is_yaml and name == CONF:
            return InstallCause.TOPOLOGY_IGNORED.hold(path=installed.source.path)
        if name == CONF and "tree" in self._plugin:
            return InstallCause.TOPOLOGY_IS_TREE.hold(line=rules.PLUGIN_LINE, since=Since.TOPOLOGY_YAML)
        return _would_not_work(exits) if (exits := fatal(findings)) else None

    def _hold_for_losses(
        self, installed: TopologyFile | None, before: BlockTopology, after: BlockTopology
    ) -> Hold | None:
        """The site's own file must stay if ours would lose what it says."""
        consent, copy = self.attempt.consent, self.comparison.before
        if installed is None or ChangeKind.TOPOLOGY in consent.allowed:
            return None
        lost = [f"{line.place}: {line.key}={line.value}" for line in installed.other_lines]
        how_to_keep = ON_CLUSTER[ChangeKind.TOPOLOGY].how_to_keep
        if copy.is_foreign(copy.topology_path):
            now = places_in(after.blocks)
            for block in before.blocks:
                if gone := [name for name in block.nodes if now.get(name) != block.name and name not in self.removed]:
                    lost.append(f"{block.place}: {fold(gone)} in the block {block.name}")
            # Without sizes, Slurm makes larger blocks of 2, 4, 8 and 16 lines.
            had = before.sizes or tuple(before.base_size << level for level in range(5))
            if before.blocks and had != after.sizes and not self.attempt.fleet.site.settings.slurm.block_sizes:
                lost.append(f"{before.sizes_place or before.place}: the block sizes {_listed(had)}")
                how_to_keep += f". To keep just the sizes, set slurm.block_sizes: [{_listed(had)}]"
        if not lost:
            return None
        return InstallCause.TOPOLOGY_LOST.hold(
            changes="; ".join(lost[:MAX_SHOWN]),
            how_to_keep=how_to_keep,
            how_to_allow=consent.how_to_allow([ChangeKind.TOPOLOGY]),
        )

    def _nodes_that_shrink_blocks(
        self, before: BlockTopology, after: BlockTopology, counts: dict[str, int]
    ) -> dict[str, Hold]:
        """The nodes whose move, or whose new block, would lower the block size for every job."""
        consent = self.attempt.consent
        floor = min((before.base_size, *self.attempt.fleet.site.settings.slurm.block_sizes[:1]))
        if ChangeKind.TOPOLOGY in consent.allowed or after.base_size >= floor:
            return {}
        old, names = places_in(before.blocks), {block.name for block in before.blocks}
        short = {block for block, count in counts.items() if 0 < count < floor}
        how_to_allow = consent.how_to_allow([ChangeKind.TOPOLOGY])
        hold = InstallCause.BLOCK_WOULD_SHRINK.hold(before=floor, after=after.base_size, how_to_allow=how_to_allow)
        return {
            name: hold
            for name, block in places_in(after.blocks).items()
            if old.get(name) != block and (old.get(name) in short or block in short - names)
        }

    def _notes(self, name: str, after: BlockTopology) -> Iterator[str]:
        if name == CONF and "block" not in self._plugin:
            yield f"Slurm does not use the blocks in {CONF} yet. Add `{rules.PLUGIN_LINE}` to slurm.conf"
        partitions = (
            line.rest.lower().split() for line in self.comparison.view_after.slurm_conf.lines_with("partitionname")
        )
        if not after.is_default and not any(f"topology={after.name.lower()}" in words for words in partitions):
            yield f"Slurm does not use the blocks in {YAML} yet. Add `Topology={after.name}` to the racks' partitions"


def _would_not_work(errors: list[Finding]) -> Hold:
    return InstallCause.SLURM_WOULD_NOT_WORK.hold(errors=describe_errors(errors))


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
