"""Compare one node: its changes, the files that each of them alters, and the action that follows."""

import difflib

from msgspec import Struct
from msgspec.structs import replace

from gresgen.common import bind_conf, gpu_map
from gresgen.common.slurm_releases import FleetReleases
from gresgen.drift.drift_kinds import ACTIONS, DRIFT_KINDS, DriftAction
from gresgen.drift.offered import changed_gres, offered_gres
from gresgen.drift.report import FileChange
from gresgen.drift.steps import ChangeSplitter, FactsChange, driver_change
from gresgen.facts import baseline
from gresgen.facts.network import with_stored_nics
from gresgen.facts.schema import Facts
from gresgen.normalize.fleet import normalize
from gresgen.normalize.mig_layouts import unmet_layouts
from gresgen.normalize.model import Fleet
from gresgen.present.describe import arrow, counted, models
from gresgen.settings.site import Site

# A node's own files stand under their absolute paths, so that all nodes have the same ones.
TextByPath = dict[str, str]
# Faults that leave every GPU in sight, so that other changes can be told too, and the change that each one also is.
_PARTIAL_FAULTS = {"link-lost": "links", "mig-lost": "mig-layout", "cpu-lost": "cpus", "memory-lost": "memory-lost"}
# The kinds of change whose own wording does not show that a Type or a count follows from them.
_HIDES_TYPES = ("details", "driver", "memory", "slurm")


class RenderedNode(Struct, frozen=True):
    files: TextByPath
    # Why render refuses the node, which then has no files.
    refusal: str | None = None
    # What jobs can ask for: the count of each GRES, such as gpu:a100.
    offered: dict[str, str] = {}
    fleet: Fleet | None = None


def render_alone(facts: Facts | None, site: Site, releases: FleetReleases) -> RenderedNode:
    """Render one node of a fleet, or none. A failure that no node causes, such as a broken template, is raised."""
    from gresgen.output import all_files
    from gresgen.render import render_unchecked
    from gresgen.targets.rendering import NodeRenderError

    try:
        rendering = render_unchecked([facts] if facts else [], site, releases=releases, is_partial=True)
        files = {_for_any_node(path, facts.node if facts else ""): file.text for path, file in all_files(rendering)}
        return RenderedNode(files, offered=offered_gres(rendering.fleet), fleet=rendering.fleet)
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


class NodeDrift(Struct, frozen=True):
    kind: str
    detail: str
    action: DriftAction
    matters: bool
    files: tuple[FileChange, ...] = ()
    files_if_accepted: tuple[FileChange, ...] = ()


class NodeDiffer(Struct, frozen=True):
    site: Site
    old_releases: FleetReleases
    new_releases: FleetReleases
    file_diffs: bool

    def outcomes(self, old: Facts | None, new: Facts | None) -> list[NodeDrift]:
        if not (old and new):
            return self._outcomes(old, new)
        # NICs that only one side knows are no change, and those that failed stay in the facts that would be stored.
        network, nic_losses = with_stored_nics(old.network, new.network)
        old = replace(old, network=old.network or network)
        others = self._outcomes(old, replace(new, network=network))
        if not nic_losses:
            return others
        if_accepted = self._changed(
            *(self._render(replace(old, faults=(), network=side.network)) for side in (old, new))
        )
        return [NodeDrift("nic-lost", "; ".join(nic_losses), "repair", True, (), if_accepted), *others]

    def _outcomes(self, old: Facts | None, new: Facts | None) -> list[NodeDrift]:
        # Old facts with faults never were a baseline, so they cannot make the same fault an accepted one.
        stored = None if old and new and old.faults and new.faults else old
        old = old and replace(old, faults=())
        if new is None:
            return self._membership("node-gone", old, None) if old else []
        if old:
            # Memory that only one side knows, or that differs only as between two boots, is no change.
            new = baseline.with_stored_memory(old, new)
            old = replace(old, memory_mib=old.memory_mib or new.memory_mib)
        # That a card lacks its mig_layout is a finding of its own, which says all of its instances.
        to_split = [card.pci for card, _ in unmet_layouts(new, self.site.for_node(new.node))]
        decision = baseline.evaluate(stored, new, remade=to_split)
        if decision.faults:
            return self._faults(old, new, decision)
        new = decision.facts or new
        if old is None:
            return self._membership("node-added", None, new)
        if self._only_the_drivers_version_differs(old, new):
            return [self._classify(change, ()) for change in driver_change(old, new)]
        return [each for each in self._steps(old, new) if not (to_split and each.kind == "mig-remade")]

    def _only_the_drivers_version_differs(self, old: Facts, new: Facts) -> bool:
        """Say whether rendering can be skipped. Only module options are checked against the driver's version."""
        if not (old.driver and new.driver) or self.old_releases.newest != self.new_releases.newest:
            return False
        if replace(old, driver=replace(old.driver, version=new.driver.version)) != new:
            return False
        from gresgen.targets.modprobe import options_in

        return not options_in(self.site.for_node(new.node))

    def _faults(self, old: Facts | None, new: Facts, decision: baseline.BaselineDecision) -> list[NodeDrift]:
        if cause := "gpu-lost" in decision.faults and _cause_of_loss(old, new):
            return [cause]
        if_accepted: tuple[FileChange, ...] = ()
        others = []
        if old and decision.acceptable:
            new = replace(new, faults=())
            if_accepted = self._changed(self._render(old), self._render(new))
            if decision.faults.keys() <= _PARTIAL_FAULTS.keys():
                told = {"refused", *(_PARTIAL_FAULTS[kind] for kind in decision.faults)}
                others = [outcome for outcome in self._steps(old, new) if outcome.kind not in told]
            elif new.driver:
                others = [self._classify(change, ()) for change in driver_change(old, new)]
        faults = decision.faults.items()
        return [NodeDrift(kind, detail, "repair", True, (), if_accepted) for kind, detail in faults] + others

    def _steps(self, old: Facts, new: Facts) -> list[NodeDrift]:
        """Render after each step from the old facts to the new, and so find the files that each change alters."""
        steps = ChangeSplitter(*(normalize([side], self.site).nodes[new.node] for side in (old, new))).split()
        if old.slurm_version == new.slurm_version and self.old_releases.newest != self.new_releases.newest:
            detail = f"the newest in the fleet: {arrow(self.old_releases.newest, self.new_releases.newest)}"
            steps.insert(0, ([FactsChange("slurm", detail, only_with_files=True)], old))
        outcomes, without_files = [], []
        at_first = before = after = render_alone(old, self.site, self.old_releases)
        for changes, facts in steps:
            after = self._render(facts)
            files = self._changed(before, after)
            told = [_with_types(change, before, after) for change in changes if files or not change.only_with_files]
            slurm_action = _action_for_slurm(before, after, files)
            found = [self._classify(change, files, slurm_action) for change in told]
            outcomes += found
            if after.refusal:
                without_files += [outcome for outcome in found if outcome.kind != "driver" and not outcome.matters]
            else:
                before = after
        # An old refusal is told again only beside a change whose effect on the files it hides.
        if not after.refusal or (
            after.refusal == at_first.refusal and all(outcome.kind == "driver" for outcome in outcomes)
        ):
            return outcomes
        return _with_refusal(outcomes, without_files, after.refusal)

    def _membership(self, kind: str, old: Facts | None, new: Facts | None) -> list[NodeDrift]:
        (facts,) = filter(None, (old, new))
        after = self._render(new)
        outcome = self._classify(FactsChange(kind, models(facts.gpus)), self._changed(self._render(old), after))
        return _with_refusal([outcome], [], after.refusal) if after.refusal else [outcome]

    def _render(self, facts: Facts | None) -> RenderedNode:
        return render_alone(facts, self.site, self.new_releases)

    def _changed(self, before: RenderedNode, after: RenderedNode) -> tuple[FileChange, ...]:
        if after.refusal:
            return ()
        return changed_files((self._render(None) if before.refusal else before).files, after.files, self.file_diffs)

    def _classify(
        self, change: FactsChange, files: tuple[FileChange, ...], slurm_action: DriftAction = "render"
    ) -> NodeDrift:
        """Decide the action that a change needs, given the files that it alters."""
        info = DRIFT_KINDS[change.kind]
        needs = [info.minimum_action, change.minimum_action]
        for file in files:
            if file.path.startswith("slurm/"):
                needs.append(slurm_action)
            elif not is_nodes_own(file.path):
                needs.append(info.under_other_schedulers)
            elif file.path not in (gpu_map.PATH, bind_conf.PATH):
                # No scheduler reads those two, so they alone do not make a change matter.
                needs.append("render")
        action = min(needs, key=ACTIONS.index)
        if action == "none":
            return NodeDrift(change.kind, change.detail, "render" if files else "none", False, files)
        return NodeDrift(change.kind, change.detail, action, True, files)


def _action_for_slurm(before: RenderedNode, after: RenderedNode, files: tuple[FileChange, ...]) -> DriftAction:
    """What the plan of gresgen.gpu.site would ask for."""
    if not (after.fleet and any(file.path.startswith("slurm/") for file in files)):
        return "render"
    from gresgen.plan.compare import needs_drain
    from gresgen.plan.one_node import changes_between

    # Of a node that had no right lines, nothing tells what Slurm has.
    return "drain" if before.fleet is None or needs_drain(changes_between(before.fleet, after.fleet)) else "render"


def _with_types(change: FactsChange, before: RenderedNode, after: RenderedNode) -> FactsChange:
    """Name the Types and counts that a change alters, where its own wording does not."""
    if change.kind not in _HIDES_TYPES or before.refusal or after.refusal or before.offered == after.offered:
        return change
    return replace(change, detail=f"{changed_gres(before.offered, after.offered)} ({change.detail})")


def _with_refusal(outcomes: list[NodeDrift], unproven: list[NodeDrift], refusal: str) -> list[NodeDrift]:
    """Add a refusal. It names the changes that only the files, which are now missing, could prove harmless."""
    titles = "; ".join(DRIFT_KINDS[outcome.kind].title for outcome in unproven)
    refused = NodeDrift("refused", f"{refusal} ({titles})" if titles else refusal, "repair", True)
    return [*(outcome for outcome in outcomes if outcome not in unproven), refused]


def _cause_of_loss(old: Facts | None, new: Facts) -> NodeDrift | None:
    """Explain GPUs that are absent from the facts though nothing is wrong with the cards."""
    if new.undescribed_gpus:
        detail = f"its capture leaves out {counted(new.undescribed_gpus, 'GPU')}"
        return NodeDrift("facts-incomplete", detail, "repair", True)
    driverless = {card.pci: card.reason for card in new.unavailable if card.reason in ("no-driver", "nouveau")}
    if driverless and not new.gpus and all(gpu.pci in driverless for gpu in (old or new).gpus):
        bound = "nouveau" if "nouveau" in driverless.values() else "no driver"
        return NodeDrift("driver-fault", f"{bound} is bound to its GPUs", "repair", True)
    return None
