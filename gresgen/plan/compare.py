"""The one comparison of two states of a cluster: what changes for its users, and which errors are new."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gresgen.cluster.offer import NodeOffer, offers_of
from gresgen.cluster.topology import TopologyFile
from gresgen.cluster.view import ClusterView, OrderSources
from gresgen.formats.sources import Source
from gresgen.lint.findings import Finding, Findings
from gresgen.lint.rules import topology as topology_rules
from gresgen.lint.slurm import lint_view
from gresgen.lint.topology_files import files_beside, lint_topology_files
from gresgen.normalize.model import Fleet
from gresgen.plan import differences
from gresgen.plan.kinds import ON_CLUSTER, ON_NODE, Change, ChangeKind
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.util.hostlist import expand

Changes = Mapping[str, list[Change]]


@functools.lru_cache(maxsize=1 << 12)
def node_changes(before: NodeOffer | None, after: NodeOffer | None) -> tuple[Change, ...]:
    """What changes for the users of one node. None stands for a node that Slurm does not have."""
    if before is None or after is None:
        return tuple(Change(ChangeKind.NODES, *found) for found in differences.in_membership(before, after))
    return tuple(Change(kind, *found) for kind, row in ON_NODE.items() for found in row.detect(before, after))


def needs_drain(changes: Iterable[Change]) -> bool:
    return any(ON_NODE[change.kind].needs_drain for change in changes)


class Errors(NamedTuple):
    """What lint calls errors: those about the whole cluster, and each node's."""

    general: list[Finding]
    by_node: dict[str, list[Finding]]


def errors_in(view: ClusterView) -> Errors:
    """The setting lint.ignore silences only errors about the whole cluster."""
    findings = Findings(with_warnings=False)
    lint_view(view, findings)
    ignored = view.fleet.site.settings.lint.ignore if view.fleet else ()
    general: list[Finding] = []
    by_node: defaultdict[str, list[Finding]] = defaultdict(list)
    for finding in findings.listed():
        for name in expand(finding.nodes):
            by_node[name].append(finding)
        if not finding.nodes and finding.rule.id not in ignored:
            general.append(finding)
    return Errors(general, dict(by_node))


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two sets of Slurm's files on the same hardware, for the nodes in `only`, or for all."""

    before: SlurmCopy
    after: SlurmCopy
    fleet: Fleet
    order_sources: OrderSources | None = None
    only: Collection[str] | None = None

    @property
    def is_unchanged(self) -> bool:
        return self.after is self.before

    @cached_property
    def view_after(self) -> ClusterView:
        return self.after.view(self.fleet, self.only, self.order_sources)

    @cached_property
    def view_before(self) -> ClusterView:
        return self.view_after if self.is_unchanged else self.before.view(self.fleet, self.only, self.order_sources)

    @cached_property
    def offers_before(self) -> dict[str, NodeOffer]:
        """Empty if no file changes, as are those after."""
        return {} if self.is_unchanged else offers_of(self.view_before)

    @cached_property
    def offers_after(self) -> dict[str, NodeOffer]:
        return {} if self.is_unchanged else offers_of(self.view_after)

    def changes(self, name: str) -> tuple[Change, ...]:
        return node_changes(self.offers_before.get(name), self.offers_after.get(name))

    def changes_binding(self, name: str) -> bool:
        return any(change.kind in (ChangeKind.NUMBERING, ChangeKind.AFFINITY) for change in self.changes(name))

    def changes_registration(self, name: str) -> bool:
        """Whether the node and the controller must both get the new files, or the node is drained."""
        before, after = self.offers_before.get(name), self.offers_after.get(name)
        return before is not None and (after is None or before.shared.registration != after.shared.registration)

    def needs_drain(self, name: str) -> bool:
        return needs_drain(self.changes(name)) or self._may_have_reordered_types(name)

    def _may_have_reordered_types(self, name: str) -> bool:
        """Whether the admin may have edited the node's Gres= for this run. The files then no longer show that."""
        offers = (self.offers_before.get(name), self.offers_after.get(name))
        if not any(offer and len(offer.shared.gpus) > 1 for offer in offers) or name not in self.before.site_nodes:
            return False
        if self.before.gres_lines_of(name) == self.after.gres_lines_of(name):
            return False
        return self.changes_binding(name) or any(copy.is_foreign(copy.gres_path) for copy in (self.before, self.after))

    @cached_property
    def cluster_changes(self) -> list[Change]:
        """What is lost of the lines that are about no single node."""
        if self.is_unchanged:
            return []
        return [
            Change(kind, text, needs_consent=True)
            for kind, row in ON_CLUSTER.items()
            if row.detect
            for text in row.detect(self.view_before, self.view_after)
        ]

    @cached_property
    def errors(self) -> Errors:
        """All errors in the result."""
        return errors_in(self.view_after)

    def new_errors(self, leave_out: Collection[str] = ()) -> Errors:
        """The errors in the result under a rule that the cluster, or that node, does not break already."""
        general, by_node = self.errors
        names = [name for name in by_node if name not in leave_out]
        if self.is_unchanged or not (general or names):
            return Errors([], {})
        had = errors_in(self.before.view(self.fleet, names, self.order_sources))
        new = {name: _under_other_rules(by_node[name], had.by_node.get(name, [])) for name in names}
        return Errors(_under_other_rules(general, had.general), {name: each for name, each in new.items() if each})

    def topology_exits(self) -> list[Finding]:
        """What in the topology file would make the controller exit at its next start."""
        return _topology_exits(self.view_after) if self.after.topology_path and self.after.has_slurm_conf else []

    def new_topology_exits(self) -> list[Finding]:
        """Those of them on which it would not exit now."""
        exits = self.topology_exits() if self.before.topology_path and not self.is_unchanged else []
        return exits and _under_other_rules(exits, _topology_exits(self.view_before))


def _topology_exits(view: ClusterView) -> list[Finding]:
    findings = _findings_for(view)
    lint_topology_files(view, files_beside(view), findings)
    return fatal(findings.listed())


def _findings_for(view: ClusterView) -> Findings:
    return Findings(view.fleet.site.settings.lint.ignore if view.fleet else ())


def lint_topology(source: Source, view: ClusterView) -> tuple[TopologyFile, list[Finding]]:
    findings = _findings_for(view)
    return topology_rules.lint(source, view, findings), findings.listed()


def fatal(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.rule.effect == "fatal"]


def _under_other_rules(findings: list[Finding], earlier: list[Finding]) -> list[Finding]:
    rules = {finding.rule for finding in earlier}
    return [finding for finding in findings if finding.rule not in rules]
