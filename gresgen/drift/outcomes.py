"""Judge one node: its changes, the files that each of them alters, and the action that follows."""

from msgspec import Struct
from msgspec.structs import replace

from gresgen.common import gpu_map
from gresgen.drift.files import Files, changed_files, files_of, is_nodes_own
from gresgen.drift.meanings import MEANINGS
from gresgen.drift.report import ACTIONS, Action, FileChange, Kind
from gresgen.drift.steps import Change, driver_change, steps_between
from gresgen.facts import baseline
from gresgen.facts.schema import Facts
from gresgen.normalize.fleet import normalize
from gresgen.present.describe import counted, shown, tally
from gresgen.settings.site import Site

# Faults that leave every GPU in sight, so that other changes can be told too, and the change that each one also is.
_PARTIAL_FAULTS: dict[Kind, Kind] = {"link-lost": "links", "mig-lost": "mig-layout"}


class Outcome(Struct, frozen=True):
    kind: Kind
    detail: str
    action: Action
    matters: bool
    files: tuple[FileChange, ...] = ()
    files_if_accepted: tuple[FileChange, ...] = ()


class Judge(Struct, frozen=True):
    site: Site
    # The newest Slurm in the fleet, before and now.
    old_slurm: str | None
    new_slurm: str | None
    file_diffs: bool

    def outcomes(self, old: Facts | None, new: Facts | None) -> list[Outcome]:
        # Old facts with faults never were a baseline, so they cannot make the same fault an accepted one.
        stored = None if old and new and old.faults and new.faults else old
        old = old and replace(old, faults=())
        if new is None:
            return self._membership("node-gone", old, None) if old else []
        verdict = baseline.evaluate(stored, new)
        if verdict.faults:
            return self._faults(old, new, verdict)
        new = verdict.facts or new
        if old is None:
            return self._membership("node-added", None, new)
        if self._only_the_drivers_version_differs(old, new):
            return [self._weigh(change, (), new.node) for change in driver_change(old, new)]
        return self._steps(old, new)

    def _only_the_drivers_version_differs(self, old: Facts, new: Facts) -> bool:
        """Then nothing need be rendered, since only module options are checked against that version."""
        if not (old.driver and new.driver) or self.old_slurm != self.new_slurm:
            return False
        if replace(old, driver=replace(old.driver, version=new.driver.version)) != new:
            return False
        from gresgen.targets.modprobe import options_in

        return not options_in(self.site.for_node(new.node))

    def _faults(self, old: Facts | None, new: Facts, verdict: baseline.BaselineDecision) -> list[Outcome]:
        if cause := "gpu-lost" in verdict.faults and _cause_of_loss(old, new):
            return [cause]
        if_accepted: tuple[FileChange, ...] = ()
        others = []
        if old and verdict.acceptable:
            new = replace(new, faults=())
            if_accepted = self._changed(self._files(old), self._files(new))
            if verdict.faults.keys() <= _PARTIAL_FAULTS.keys():
                told = {"refused", "details", *(_PARTIAL_FAULTS[kind] for kind in verdict.faults)}
                others = [outcome for outcome in self._steps(old, new) if outcome.kind not in told]
            elif new.driver:
                others = [self._weigh(change, (), new.node) for change in driver_change(old, new)]
        faults = verdict.faults.items()
        return [Outcome(kind, detail, "repair", True, (), if_accepted) for kind, detail in faults] + others

    def _steps(self, old: Facts, new: Facts) -> list[Outcome]:
        steps = steps_between(*(normalize([facts], self.site).nodes[new.node] for facts in (old, new)))
        outcomes, unweighed = [], []
        before = self._files(old, old_fleet=True)
        # The first step can leave the facts as they are, and rendering is the costly part.
        unchanged = self.old_slurm == self.new_slurm and not steps[0].changes[0].detail
        at_first = after = before
        for step in steps[unchanged:]:
            after = self._files(step.facts)
            files = self._changed(before, after)
            for change in step.changes:
                if change.detail or files:
                    detail = change.detail or self._indirect_cause(change.kind)
                    outcomes.append(self._weigh(replace(change, detail=detail), files, old.node))
                    if isinstance(after, str) and change.kind != "driver" and not outcomes[-1].matters:
                        unweighed.append(outcomes[-1])
            before = before if isinstance(after, str) else after
        # A node that was refused before is no news, unless the refusal hides what a change does to its files.
        is_news = after != at_first or any(outcome.kind != "driver" for outcome in outcomes)
        if isinstance(after, str) and unweighed:
            # Without files to compare, no change can be called harmless.
            outcomes = [outcome for outcome in outcomes if outcome not in unweighed]
            after += f" ({'; '.join(MEANINGS[outcome.kind].title for outcome in unweighed)})"
        return outcomes + (_refusal(after) if is_news else [])

    def _membership(self, kind: Kind, old: Facts | None, new: Facts | None) -> list[Outcome]:
        (facts,) = filter(None, (old, new))
        change = Change(kind, tally(gpu.model or "unknown model" for gpu in facts.gpus) or "no GPUs")
        after = self._files(new)
        return [self._weigh(change, self._changed(self._files(old), after), facts.node), *_refusal(after)]

    def _indirect_cause(self, kind: Kind) -> str:
        if kind == "slurm":
            return f"the newest in the fleet: {shown(self.old_slurm)} -> {shown(self.new_slurm)}"
        return "values that only the files show"

    def _files(self, facts: Facts | None, old_fleet: bool = False) -> Files | str:
        """The files, or why there are none. A failure that no node causes, such as a broken template, is raised."""
        from gresgen.targets.rendering import NodeRenderError

        newest = self.old_slurm if old_fleet else self.new_slurm
        try:
            return files_of(facts, self.site, newest)
        except NodeRenderError as refusal:
            if facts is None or refusal.nodes != {facts.node}:
                raise
            return refusal.cause

    def _changed(self, before: Files | str, after: Files | str) -> tuple[FileChange, ...]:
        if isinstance(after, str):
            return ()
        if isinstance(before, str):
            before = files_of(None, self.site, self.new_slurm)
        return changed_files(before, after, self.file_diffs)

    def _weigh(self, change: Change, files: tuple[FileChange, ...], node: str) -> Outcome:
        meaning = MEANINGS[change.kind]
        needs = [meaning.least, change.least]
        if not all(is_nodes_own(file.path) for file in files):
            needs.append(meaning.with_scheduler_files)
        elif any(file.path != gpu_map.PATH or set(self.site.for_node(node).targets) - {"slurm"} for file in files):
            # Slurm does not read the map; the hooks of other schedulers do.
            needs.append("render")
        action = min(needs, key=ACTIONS.index)
        if action == "none":
            return Outcome(change.kind, change.detail, "render" if files else "none", False, files)
        return Outcome(change.kind, change.detail, action, True, files)


def _cause_of_loss(old: Facts | None, new: Facts) -> Outcome | None:
    """Where GPUs are absent from the facts, and nothing is wrong with the cards."""
    if new.undescribed_gpus:
        return Outcome(
            "facts-incomplete", f"its capture leaves out {counted(new.undescribed_gpus, 'GPU')}", "repair", True
        )
    driverless = {card.pci: card.reason for card in new.unavailable if card.reason in ("no-driver", "nouveau")}
    if driverless and not new.gpus and all(gpu.pci in driverless for gpu in (old.gpus if old else ())):
        bound = "nouveau" if "nouveau" in driverless.values() else "no driver"
        return Outcome("driver-fault", f"{bound} is bound to its GPUs", "repair", True)
    return None


def _refusal(files: Files | str) -> list[Outcome]:
    return [Outcome("refused", files, "repair", True)] if isinstance(files, str) else []
