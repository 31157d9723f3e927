"""Decide which nodes may get their new Slurm lines in this run."""

import functools
from collections.abc import Collection

from gresgen.cluster.changes import OfferChange
from gresgen.common import gpu_map
from gresgen.deploy import borrowed_nodes
from gresgen.deploy import consent as consents
from gresgen.deploy.consent import HELD_BACK
from gresgen.deploy.known_fleet import KnownFleet
from gresgen.deploy.mixed_nodes import MixedNodes, may_be_mixed
from gresgen.deploy.node_refusal import describe_node_errors
from gresgen.deploy.options import Consent, PlayHosts
from gresgen.deploy.refusal_text import MAX_SHOWN, would_not_work
from gresgen.deploy.run_state import HostReport
from gresgen.deploy.slurm_copies import SlurmCopy
from gresgen.deploy.slurm_review import CopyReview, SlurmReview
from gresgen.deploy.slurm_texts import SlurmTexts
from gresgen.deploy.task_prolog import choose_prolog
from gresgen.deploy.topology_plan import TopologyPlan
from gresgen.normalize.model import Fleet
from gresgen.targets import slurm
from gresgen.targets.rendering import File, Rendering
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.slurm.task_prolog import PROLOG
from gresgen.targets.table import TARGETS
from gresgen.util.hostlist import fold

# The cause for a node that a later batch of the play may yet let through.
WAITS_FOR_LATER_BATCH = "it waits for a later batch of this play"
_HOW_TO_KEEP_LINES = {
    "nodes": "give the dynamic nodes a gres.conf of their own, or put NodeName= with their names on that line",
    **dict.fromkeys(("partitions", "other-lines"), "move that line to slurm.conf"),
}


class SlurmPlan:
    """One attempt at the Slurm files. `held` nodes get nothing in this run, and `kept` ones keep their old lines.

    `hosts_with_prolog` have our task prolog now, and `hosts_with_prolog_later` once every install has worked.
    """

    def __init__(
        self,
        known: KnownFleet,
        rendering: Rendering,
        consent: Consent,
        play: PlayHosts,
        held: Collection[str],
        kept: Collection[str],
        hosts_with_prolog: Collection[str],
        hosts_with_prolog_later: Collection[str],
    ) -> None:
        self._known, self._site, self._rendering = known, known.slurm, rendering
        self._consent, self._play, self._held, self._fleet = consent, play, held, rendering.fleet
        self._active = {name: report for name, report in known.reports.items() if name not in held}
        self._borrowed = self._fleet.borrowed_nodes()
        self._installed_lenders = borrowed_nodes.installed_lenders(known.reference_record)
        self.not_nodes = self._hosts_that_run_no_jobs()
        self._left_out = self.not_nodes.union(kept)
        self.removed = self._removed_nodes().difference(kept)
        self.texts = SlurmTexts(rendering, self._site.reference, self._left_out, self.removed)
        maybe_mixed = may_be_mixed(self._site.reference.installed.slurm_conf, self._fleet)
        # The nodes that keep lines of the site's, which may be right only without CUDA_DEVICE_ORDER.
        self.at_risk = at_risk = maybe_mixed - self.texts.managed - self._nodes_with_our_lines
        self.final_prolog = choose_prolog(self._site, self.texts, hosts_with_prolog_later, at_risk)
        if self.final_prolog.is_named and choose_prolog(self._site, self.texts, hosts_with_prolog, at_risk).is_named:
            self.texts.task_prolog = PROLOG
        self._own_copy = {
            name: self._site.own_copy[report.host]
            for name, report in self._active.items()
            if report.host in self._site.own_copy and self.files_for(report)
        }
        self.review = SlurmReview(self._site, self._fleet, self.texts, self._own_copy)
        self.changes = self.review.changes()
        self.mixed = MixedNodes(
            known, self._fleet, self.review, self.texts.managed, self.final_prolog, hosts_with_prolog_later
        )
        # The mixed nodes that must keep their lines until their jobs get CUDA_DEVICE_ORDER.
        self.awaiting_prolog = {
            name for name in self.mixed.unordered if not (self._has_pci_order(name) or self._was_installed(name))
        }
        self._errors = {each: each.errors(self.texts.managed) for each in (self.review.reference, *self.review.others)}
        movable = self.texts.managed.difference(held)
        self.topology = TopologyPlan(rendering, self.review.reference, movable, self.removed, self._active, consent)

    def files_to_install(self, report: HostReport) -> list[File]:
        """The files of files_for(), and with them the topology file."""
        files = self.files_for(report)
        return [*files, self.topology.file] if files and self.topology.file else files

    def files_for(self, report: HostReport) -> list[File]:
        """The gres.conf and nodes.conf that a host gets."""
        copy = self._site.own_copy.get(report.host, self._site.reference)
        files = {copy.gres_path: File("slurm/gres.conf", self.texts.gres_conf(copy), slurm.GRES_CONF)}
        if self._fleet.site.has_nodes_conf:
            text = self.texts.nodes_conf(self.texts.task_prolog)
            files[copy.nodes_path or ""] = File("slurm/nodes.conf", text, slurm.NODES_CONF)
        if self._held and not self.texts.managed and any(map(copy.is_foreign, files)):
            # Ours would only repeat the site's.
            return []
        if "slurm" in self._fleet.site.for_node(report.node).targets or report in self._site.controllers:
            return list(files.values())
        # Whatever its targets, a host's slurm.conf needs the file that it includes, and ours must not go stale.
        if report.host in self._site.own_copy and (copy.includes_nodes_conf or copy.is_ours):
            return [file for path, file in files.items() if not copy.is_foreign(path)]
        return []

    def nodes_to_hold(self) -> dict[str, str]:
        """The nodes that must not get their new lines, each with the cause and the next step."""
        candidates = {
            name: changes
            for name, changes in self.changes.items()
            if name in self._fleet.nodes and name not in self._held and name not in self._left_out
        }
        to_judge = {
            name: changes
            for name, changes in candidates.items()
            if not (self._was_installed(name) or self._leaves_its_lender(name))
        }
        unasked = consents.unasked_changes(
            to_judge, self._fleet, self._consent, self._installed_from, self._changes_under
        )
        holds = {name: cause for name in candidates if (cause := self._cause_to_wait(name))}
        holds |= {
            name: cause
            for name in filter(self._map_gets_ahead, self._active)
            if (cause := self._cause_without_controller())
        }
        holds |= {name: WAITS_FOR_LATER_BATCH if self._play.later else why for name, why in self.topology.holds.items()}
        for name, changes in unasked.items():
            holds[name] = consents.refusal(changes, self._consent, self.review.of_controller(name).copy.is_ours)
        for review, (_, by_node) in self._errors.items():
            for name, findings in by_node.items():
                if self.review.read_by(name) is review and (name in self._active or name in candidates):
                    holds[name] = describe_node_errors(name, findings, review, self._fleet, self.texts)
        if awaiting := self.awaiting_prolog.difference(self._held):
            refusal = self.mixed.refusal()
            for name in awaiting:
                if holds.get(name, WAITS_FOR_LATER_BATCH) != WAITS_FOR_LATER_BATCH:
                    holds[name] += f". There is a second cause: {refusal}"
                else:
                    holds[name] = WAITS_FOR_LATER_BATCH if self._later_batch_may_bring_prolog else refusal
        return holds

    @functools.cached_property
    def refused_copies(self) -> dict[SlurmCopy, str]:
        """The copies that must not be replaced at all, each with the cause and the next step."""
        refused = {self._site.reference: self.topology.refusal} if self.topology.refusal else {}
        if self._drops_needed_prolog():
            waits = self._later_batch_may_bring_prolog
            refused[self._site.reference] = WAITS_FOR_LATER_BATCH if waits else self.mixed.refusal_to_drop_prolog()
        for review, (general, _) in self._errors.items():
            if general:
                refused[review.copy] = would_not_work(general)
            elif lost := self._lost_in(review):
                kinds = list(dict.fromkeys(kind for kind, _ in lost))
                said = "; ".join(text for _, text in lost[:MAX_SHOWN])
                steps = (_HOW_TO_KEEP_LINES.get(kind, "put that value on those nodes' own lines") for kind in kinds)
                refused[review.copy] = (
                    f"the new Slurm files would lose what the old ones say: {said}. So they are not installed. "
                    f"To keep that, {', and '.join(dict.fromkeys(steps))}. "
                    f"To lose it, {self._consent.how_to_allow(kinds)}"
                )
        return refused

    def waits_for(self, name: str) -> list[str]:
        """The hosts whose install must have worked before this node's."""
        controllers = [report.host for report in self._site.controllers if report.node != name]
        return (
            controllers
            if self._needs_controller(name) or (name in self.changes and not self.reads_own_files(name))
            else []
        )

    def reads_own_files(self, name: str) -> bool:
        """Whether a node's slurmd reads a gres.conf on its own host. A guess for one that no play has visited."""
        report, entry = self._known.reports.get(name), self._known.baselines.entries.get(name)
        if report is None:
            return entry.role.has_own_files if entry else name in self._play.inventory and not self._site.is_configless
        if self._site.has_slurm_conf or not (entry and self._recorded_controllers):
            return report.host in self._site.own_copy
        return entry.role.has_own_files

    @property
    def _later_batch_may_bring_prolog(self) -> bool:
        return bool(self._play.later) and self._site.reference.includes_nodes_conf

    def _drops_needed_prolog(self) -> bool:
        """Whether nodes.conf would end without the TaskProlog line on which a mixed node relies today."""
        return (
            self._site.reference.installed.slurm_conf.value("taskprolog") == PROLOG
            and self.review.reference.after.slurm_conf.value("taskprolog") != PROLOG
            and bool(self.mixed.unordered - self.awaiting_prolog)
            and not any(map(self._was_installed, self._active))
        )

    def _has_pci_order(self, name: str) -> bool:
        """Whether the node has our lines for mixed models already, so that new ones leave its jobs no worse off."""
        facts, is_new = self._installed_from(name).facts, any(c.kind == "nodes" for c in self.changes.get(name, ()))
        was_mixed = facts is None or len({gpu.model for gpu in facts.gpus}) > 1
        return (
            name in self._nodes_with_our_lines and self.review.read_by(name).copy.is_ours and was_mixed and not is_new
        )

    def _lost_in(self, review: CopyReview) -> list[tuple[str, str]]:
        lost = list(review.lost_lines())
        if review is self.review.reference:
            # A DEFAULT line in a replaced file also gave values to nodes that are not ours.
            others: dict[OfferChange, list[str]] = {}
            for name in self.changes.keys() - self.texts.managed - self.removed:
                for change in self.changes[name]:
                    others.setdefault(change, []).append(name)
            lost += [(c.kind, f"{fold(names)} {c.text}") for c, names in others.items() if c.needs_consent]
        return [(kind, text) for kind, text in lost if kind not in self._consent.allowed]

    def _cause_to_wait(self, name: str) -> str | None:
        """Why a change that is right in itself cannot be made in this run, if a host that it needs is not in it."""
        if name in self._active:
            return self._cause_without_controller() if self._needs_controller(name) else None
        is_vouched_for = name in self._known.baselines.entries or name in self._borrowed
        is_unconfirmed = not is_vouched_for and name in self._play.inventory
        if (is_unconfirmed and any(change.in_gres_conf for change in self.changes[name])) or (
            self.review.reference.changes_registration(name) and self.reads_own_files(name)
        ):
            return (
                f"it is not in this run, and its Slurm lines would change. So {HELD_BACK}. Run the play on this node "
                "and the Slurm controller together"
            )
        return None

    def _map_gets_ahead(self, name: str) -> bool:
        """Whether a node would get a new map, where no file or record in this run tells what the controller has."""
        report, known = self._active[name], self._known
        if self._site.has_slurm_conf or self._site.own_copy or known.dest or known.host_records[report.host].nodes:
            return False
        installed = report.inspection and known.state.installed_text(report.inspection.now, gpu_map.PATH)
        new = (file.text for file in self._rendering.node_files.get(name, ()) if file.path == gpu_map.PATH)
        if name not in self.texts.managed or not installed:
            return False
        return gpu_map.without_nics(installed) != gpu_map.without_nics(next(new, ""))

    def _needs_controller(self, name: str) -> bool:
        review = self.review.of_controller(name)
        if self.reads_own_files(name):
            return review.changes_registration(name)
        return (
            name in review.offers_before and any(change.in_gres_conf for change in review.changes(name))
        ) or review.changes_registration(name)

    @functools.cached_property
    def _recorded_controllers(self) -> list[str]:
        return [
            name for name, entry in self._known.baselines.entries.items() if entry.role.is_controller and entry.facts
        ]

    @functools.cached_property
    def _absent_controllers(self) -> list[str]:
        if self._known.dest and not self._site.controllers:
            # Another role brings the output folder's files there.
            return []
        if self._site.has_slurm_conf:
            return self._site.absent_controllers([*self._play.inventory, *self._known.baselines.facts])
        return self._recorded_controllers or ([] if self._own_copy else ["its controller"])

    def _cause_without_controller(self) -> str | None:
        """Why a change that needs the controller cannot be made, if a controller gets no files in this run."""
        if self._absent_controllers and self._play.later:
            return WAITS_FOR_LATER_BATCH
        failing = [report.host for report in self._site.controllers if report.node not in self._own_copy]
        if not failing and not self._absent_controllers:
            return None
        return (
            f"its Slurm lines change, and {fold([*failing, *self._absent_controllers])} would not get them. The "
            f"node would then be drained or bound wrongly. So {HELD_BACK}. Run the play on this node and the Slurm "
            "controller together. If the controller failed in this run, mend that first"
        )

    def _hosts_that_run_no_jobs(self) -> set[str]:
        entries, defined = self._known.baselines.entries, self._site.reference.installed.slurm_conf.line_of
        recorded = {name for name, entry in entries.items() if entry.role.is_not_a_node and name not in defined}
        visited = self._site.hosts_that_run_no_jobs(list(self._known.reports.values()), self._fleet)
        return visited | recorded.difference(self._known.reports if self._site.has_slurm_conf else ())

    def _removed_nodes(self) -> set[str]:
        """The nodes whose lines go: retired ones, and those that we wrote for and that the settings now leave out."""
        known, nodes = self._known, self._fleet.nodes.keys()
        retired = known.baselines.retired - nodes
        renamed = known.names_given_up(self._held)
        no_longer_borrowing = set(self._installed_lenders).difference(nodes, known.site.lender_of, self._held)
        left_out_by_settings = self._nodes_with_our_lines - _laid_out_nodes(self._fleet)
        return retired | renamed | no_longer_borrowing | left_out_by_settings

    @functools.cached_property
    def _nodes_with_our_lines(self) -> set[str]:
        """The fleet's nodes whose installed lines gresgen wrote. Without a record, the files' mark speaks for all."""
        record, nodes = self._known.reference_record, self._fleet.nodes.keys()
        if record.nodes:
            return nodes & record.made_with.keys()
        return set(nodes) if self._site.reference.is_ours else set()

    def _leaves_its_lender(self, name: str) -> bool:
        """Whether the node's lines were borrowed, and now come from its own facts or from another `like`."""
        lender_now = self._known.site.lender_of[name] if name in self._borrowed else None
        return name in self._installed_lenders and self._installed_lenders[name] != lender_now

    def _was_installed(self, name: str) -> bool:
        """Whether an earlier step of this run has made the node's change, and so has judged it."""
        report = self._active.get(name)
        return bool(report and report.inspection and report.inspection.after)

    def _installed_from(self, name: str) -> consents.InstalledFrom:
        known, report = self._known, self._active.get(name)
        record = known.host_records[report.host] if report else known.reference_record
        entry = record.nodes.get(name)
        facts = entry.facts if entry else known.baselines.facts.get(name)
        return consents.InstalledFrom(record, facts, self.review.of_controller(name).copy.is_ours)

    def _changes_under(self, fleet: Fleet) -> consents.Changes:
        """What would change for these nodes under other settings."""
        removed = (self.removed & fleet.nodes.keys()) - _laid_out_nodes(fleet)
        texts = SlurmTexts(Rendering(fleet, TARGETS, "slurm"), self._site.reference, (), removed)
        return SlurmReview(self._site, fleet, texts, self._own_copy, fleet.nodes).changes()


def _laid_out_nodes(fleet: Fleet) -> set[str]:
    """The nodes that get Slurm lines under the fleet's settings."""
    return {name for hardware in lay_out_fleet(fleet) for name in fleet.classes[hardware]}
