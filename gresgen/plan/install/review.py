"""Compare each set of Slurm's files that a run replaces, and put together what changes for each node."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from gresgen.normalize.model import Fleet
from gresgen.plan.compare import Comparison, needs_drain
from gresgen.plan.install.slurm_texts import SlurmTexts
from gresgen.plan.kinds import Change
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.slurm_copy import SlurmCopy


class SlurmReview(Struct, frozen=True):
    # The comparison of the files that speak for the cluster.
    reference: Comparison
    # For each node that has other files and gets new ones, their comparison.
    of_own_files: Mapping[str, Comparison]
    has_controller: bool

    @property
    def comparisons(self) -> list[Comparison]:
        return [self.reference, *dict.fromkeys(self.of_own_files.values())]

    def read_by(self, name: str) -> Comparison:
        """The comparison of the files that this node's slurmd reads."""
        return self.of_own_files.get(name, self.reference)

    def of_controller(self, name: str) -> Comparison:
        """The one that tells the controller's line for this node. Without the controller, the node's copy does."""
        return self.reference if self.has_controller else self.read_by(name)

    def needs_drain(self, name: str) -> bool:
        """The controller's gres.conf does not count for a node that reads its own."""
        of_node_line = (change for change in self.reference.changes(name) if not change.in_gres_conf)
        return self.read_by(name).needs_drain(name) or needs_drain(of_node_line)

    def changes_binding(self, name: str) -> bool:
        return self.read_by(name).changes_binding(name)

    def changes(self) -> dict[str, list[Change]]:
        """What changes for each node's users."""
        names = {name for each in self.comparisons for name in (*each.offers_before, *each.offers_after)}
        return {name: changes for name in names if (changes := self._changes_of(name))}

    def _changes_of(self, name: str) -> list[Change]:
        own, controllers = self.read_by(name), self.of_controller(name)
        on_controller = controllers.changes(name)
        changes = [change for change in on_controller if not change.in_gres_conf]
        for change in own.changes(name):
            # A node that only catches up with the controller makes no new change.
            catches_up = own.before.is_ours and controllers.before.is_ours and change not in on_controller
            if change.in_gres_conf:
                changes.append(change._replace(needs_consent=False) if catches_up else change)
        return changes


def review_copies(
    known: KnownFleet,
    fleet: Fleet,
    texts: SlurmTexts,
    getting_files: Iterable[str],
    only: Collection[str] | None = None,
) -> SlurmReview:
    """Compare the reference copy for the nodes in `only` or for all, and each other one for the nodes that read it."""
    readers: defaultdict[SlurmCopy, list[str]] = defaultdict(list)
    for name in getting_files:
        copy = known.hosts[name].slurm.own_copy
        if copy and copy is not known.reference:
            readers[copy].append(name)

    def compare(copy: SlurmCopy, names: Collection[str] | None) -> Comparison:
        return Comparison(copy, texts.applied_to(copy), fleet, known.order_sources, names)

    of_own_files: dict[str, Comparison] = {}
    for copy, names in readers.items():
        of_own_files |= dict.fromkeys(names, compare(copy, names))
    return SlurmReview(compare(known.reference, only), of_own_files, bool(known.controllers))
