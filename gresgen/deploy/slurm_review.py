"""Compare the Slurm files that are installed with those that would be, and lint the result as a whole."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from gresgen.cluster.changes import OfferChange, has_several_types, lost_lines, needs_drain, node_changes
from gresgen.cluster.offer import NodeOffer, offers_of
from gresgen.cluster.view import ClusterView, OrderSources
from gresgen.deploy.slurm_copies import SlurmCopy
from gresgen.deploy.slurm_site import SlurmSite
from gresgen.deploy.slurm_texts import SlurmTexts
from gresgen.lint.findings import Finding, Findings
from gresgen.lint.slurm import lint_view
from gresgen.normalize.model import Fleet
from gresgen.targets.slurm.task_prolog import PROLOG
from gresgen.util.hostlist import expand


class CopyReview:
    """What the new texts do to one copy, for the nodes in `only`, or for all."""

    def __init__(self, copy: SlurmCopy, fleet: Fleet, texts: SlurmTexts, only: Collection[str] | None) -> None:
        self.copy = copy
        replaced = texts.for_copy(copy)
        self._fleet, self._only = fleet, only
        self.after = copy.view(fleet, replaced, only)
        self.is_unchanged = all(copy.texts.get(path) == text for path, text in replaced.items())
        self.offers_before: dict[str, NodeOffer] = {}
        self.offers_after: dict[str, NodeOffer] = {}
        if not self.is_unchanged:
            self.offers_before = offers_of(copy.view(fleet, None, only))
            self.offers_after = offers_of(self.after)

    def changes(self, name: str) -> tuple[OfferChange, ...]:
        return node_changes(self.offers_before.get(name), self.offers_after.get(name))

    def needs_drain(self, name: str) -> bool:
        before, after = self.offers_before.get(name), self.offers_after.get(name)
        # The admin reorders such a Gres= before the play, so the files no longer show how Slurm numbers the GPUs now.
        may_be_reordered = has_several_types(before) and name in self.copy.site_nodes
        gets_new_lines = may_be_reordered and (self.copy.is_foreign(self.copy.gres_path) or self.changes_binding(name))
        return gets_new_lines or needs_drain(before, after)

    def changes_binding(self, name: str) -> bool:
        return any(change.kind == "binding" for change in self.changes(name))

    def changes_registration(self, name: str) -> bool:
        """Whether the node and the controller must both get the new files, or the node is drained."""
        before, after = self.offers_before.get(name), self.offers_after.get(name)
        return before is not None and (after is None or before.shared.registration != after.shared.registration)

    def lost_lines(self) -> Iterator[tuple[str, str]]:
        """(kind, description) of each line that the site wrote, that is about no single node, and that is lost."""
        if self.is_unchanged:
            return
        before = self.copy.installed
        for line in lost_lines(before.slurm_conf, self.after.slurm_conf):
            if line.value != PROLOG:
                kind = "partitions" if line.key.lower() in ("partitionname", "nodeset") else "other-lines"
                yield kind, f"{line.place}: {line.key}={line.value}"
        if before.slurm_conf.value("maxnodecount") and before.gres_conf.common:
            yield (
                "nodes",
                f"{before.gres_conf.lines[before.gres_conf.common[0]].place}: the line that dynamic nodes read",
            )

    def may_follow_cudas_order(self, names: set[str]) -> set[str]:
        """Those of these nodes whose lines are not in PCI order, or that have several Types and unknown hardware."""
        if not names:
            return set()
        view = self.copy.view(self._fleet, None, names)
        wrong = {name for name, found in _errors_in(view)[1].items() if any(f.rule.id == "gpu-order" for f in found)}
        offers = offers_of(view)
        return wrong | {name for name in names - self._fleet.nodes.keys() if has_several_types(offers.get(name))}

    def errors(self, managed: Collection[str]) -> tuple[list[Finding], dict[str, list[Finding]]]:
        """The errors in the result: those about the whole cluster, and each node's.

        An error that a node already has on lines that are not ours is left out, since this run does not bear on it.
        """
        general, by_node = _errors_in(self.after)
        if others := by_node.keys() - set(managed):
            had = by_node if self.is_unchanged else _errors_in(self.copy.view(self._fleet, None, others))[1]
            for name in others:
                known = {finding.rule for finding in had.get(name, ())}
                by_node[name] = [finding for finding in by_node[name] if finding.rule not in known]
        ignored = self._fleet.site.settings.lint.ignore
        general = [finding for finding in general if finding.rule.id not in ignored]
        return general, {name: findings for name, findings in by_node.items() if findings}


def _errors_in(view: ClusterView) -> tuple[list[Finding], dict[str, list[Finding]]]:
    # The plan sees to it that jobs get the variable together with these lines.
    view.order_sources = OrderSources(True, lambda name, prolog: True)
    findings = Findings(with_warnings=False)
    lint_view(view, findings)
    general: list[Finding] = []
    by_node: defaultdict[str, list[Finding]] = defaultdict(list)
    for finding in findings.listed():
        for name in expand(finding.nodes):
            by_node[name].append(finding)
        if not finding.nodes:
            general.append(finding)
    return general, by_node


class SlurmReview:
    """The review of every copy. `own_copy` gives the copy of each node that gets new files of its own in this run."""

    def __init__(
        self,
        site: SlurmSite,
        fleet: Fleet,
        texts: SlurmTexts,
        own_copy: dict[str, SlurmCopy],
        only: Collection[str] | None = None,
    ) -> None:
        self._has_controller = bool(site.controllers)
        self.reference = CopyReview(site.reference, fleet, texts, only)
        nodes_of: defaultdict[SlurmCopy, list[str]] = defaultdict(list)
        for name, copy in own_copy.items():
            if copy is not site.reference and (only is None or name in only):
                nodes_of[copy].append(name)
        self.others = [CopyReview(copy, fleet, texts, names) for copy, names in nodes_of.items()]
        self._review_of = {name: review for review in self.others for name in nodes_of[review.copy]}

    def read_by(self, name: str) -> CopyReview:
        """The review of the files that this node's slurmd reads."""
        return self._review_of.get(name, self.reference)

    def of_controller(self, name: str) -> CopyReview:
        """The review that tells the controller's line for this node. Without the controller, the node's copy does."""
        return self.reference if self._has_controller else self.read_by(name)

    def changes(self) -> dict[str, list[OfferChange]]:
        """What changes for each node's users."""
        changes = {}
        reviews = (self.reference, *self.others)
        for name in {name for review in reviews for name in (*review.offers_before, *review.offers_after)}:
            own, controllers = self.read_by(name), self.of_controller(name)
            of_node = [change for change in controllers.changes(name) if not change.in_gres_conf]
            for change in own.changes(name):
                # A node that only catches up with the controller makes no new change.
                catches_up = own.copy.is_ours and controllers.copy.is_ours and change not in controllers.changes(name)
                if change.in_gres_conf:
                    of_node.append(change._replace(needs_consent=False) if catches_up else change)
            if of_node:
                changes[name] = of_node
        return changes
