"""Judge what Slurm would make of the files that a removal leaves, before any host is touched."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from gresgen.cluster.changes import OfferChange, has_several_types, needs_drain, node_changes
from gresgen.cluster.cuda_order import PROLOG
from gresgen.cluster.offer import NodeOffer, offers_of
from gresgen.cluster.view import ClusterView
from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.deploy.borrowed_nodes import installed_lenders
from gresgen.deploy.known_fleet import KnownFleet
from gresgen.deploy.options import Consent, PlayHosts
from gresgen.deploy.protocol import RemovalSurvey
from gresgen.deploy.refusal_text import HOW_TO_OWN_A_FILE
from gresgen.deploy.run_state import HostReport
from gresgen.deploy.slurm_copies import SlurmCopy
from gresgen.deploy.topology_plan import causes_against_removal
from gresgen.deploy.type_order import edits_by_hand, edits_to_keep, edits_to_take_back
from gresgen.formats.sources import Source
from gresgen.lint.findings import Finding, Findings
from gresgen.lint.slurm import lint_view
from gresgen.normalize.model import Fleet
from gresgen.util.hostlist import expand, fold


class CopyChange(NamedTuple):
    before: SlurmCopy
    after: SlurmCopy


class RemovalReview:
    """`surveys` has, by node name, each host that the removal may touch."""

    def __init__(self, known: KnownFleet, fleet: Fleet, surveys: Mapping[str, RemovalSurvey], play: PlayHosts) -> None:
        self._known, self._fleet, self._surveys = known, fleet, surveys
        self._after: dict[object, SlurmCopy] = {}
        installed = known.reference_record.settings_by_node()
        # For each node whose Types adopt put into another order, the Gres= that it had.
        self._earlier_gres = {name: gres for name, each in installed.items() if (gres := each.slurm.gres_before_adopt)}
        self._sites_prologs = {each.slurm.task_prolog for each in installed.values()} - {None, PROLOG}
        # For each cause to refuse, the nodes that it is about.
        self.refusals: defaultdict[str, set[str]] = defaultdict(set)
        # The same for the causes that only drain nodes, which the admin may accept.
        self._drains: defaultdict[str, set[str]] = defaultdict(set)
        # What changes for each node's users, and the nodes whose jobs the earlier files bind wrongly.
        self.changes: dict[str, list[OfferChange]] = {}
        self.nodes_to_drain: set[str] = set()
        self.misbound: set[str] = set()
        controllers = known.slurm.controllers
        self._controllers = self._change_on(controllers[0]) if controllers else None
        self._controllers_offers = [offers_of(copy.view(fleet)) for copy in self._controllers or ()]
        absent = known.slurm.absent_controllers(play.inventory)
        self._a_controller_stays = bool(absent) or any(report.node not in surveys for report in controllers)
        for change, names in self._readers().items():
            if not self._refuse_dependencies(change, names):
                self._refuse_new_errors(change, names)
                self._compare_offers(change, names)
                self._note_wrong_models(change, names)

    def _change_on(self, report: HostReport) -> CopyChange | None:
        """What becomes of the files that a host's daemons read."""
        site = self._known.slurm
        copy = site.copy_read_by(report)
        if copy is None:
            return None
        owner = report if copy is site.copy_on(report) else next(iter(site.controllers or copy.hosts), report)
        survey = self._surveys.get(owner.node)
        texts = {edit.path: edit.text for edit in survey.edits if edit.path in copy.texts} if survey else {}
        if not (survey and texts):
            return CopyChange(copy, copy)
        texts |= survey.included
        key = (copy, *sorted(texts.items()))
        if key not in self._after:
            self._after[key] = copy.with_texts(texts)
        return CopyChange(copy, self._after[key])

    def _readers(self) -> dict[CopyChange, list[str]]:
        """The hosts that read each set of files, those outside the run too."""
        known = self._known
        readers: defaultdict[CopyChange, list[str]] = defaultdict(list)
        has_controller = any(entry.role.is_controller for entry in known.baselines.entries.values())
        for name, report in known.reports.items():
            if change := self._change_on(report):
                readers[change].append(name)
            elif has_controller and name in known.reference_record.made_with and self._removed_from(name):
                cause = (
                    "it reads the controller's Slurm files, which this run cannot see, and they may need gresgen's "
                    "files on the node. Run the play on the controller too"
                )
                self.refusals[cause].add(name)
        if self._controllers:
            before, after = self._controllers
            # No play has installed on these nodes, so their lines come from the controller's files.
            borrowed = installed_lenders(known.reference_record)
            for name in before.installed.slurm_conf.line_of.keys() - known.reports.keys():
                entry = known.baselines.entries.get(name)
                has_own_files = entry.role.has_own_files if entry else not known.slurm.is_configless
                readers[CopyChange(before, before if has_own_files and name not in borrowed else after)].append(name)
        return readers

    def _removed_from(self, name: str) -> set[str]:
        survey = self._surveys.get(name)
        if survey is None or not (survey.edits or survey.has_links):
            return set()
        return {STABLE_FOLDER, *(edit.path for edit in survey.edits if edit.text is None)}

    def _refuse_dependencies(self, change: CopyChange, names: list[str]) -> bool:
        """Refuse each line that needs one of our files. Return whether there is one."""
        removed = set().union(*map(self._removed_from, names)) - change.before.texts.keys()
        causes = [
            f"{place} names {path}, which would be gone. {self._how_to_do_without(path)}"
            for place, path in _lines_that_name(change.after.installed.sources, removed)
        ]
        causes += _needs_for_removed_files(change, names)
        causes += causes_against_removal(*change, self._fleet)
        for cause in causes:
            self.refusals[cause].update(name for name in names if name in self._known.reports)
        return bool(causes)

    def _how_to_do_without(self, path: str) -> str:
        if path != PROLOG or not self._sites_prologs:
            return "Change that line, or take it out"
        yours = " or ".join(sorted(f"TaskProlog={each}" for each in self._sites_prologs))
        return f"That script runs your own prolog, so change the line back to {yours}"

    def _refuse_new_errors(self, change: CopyChange, names: list[str]) -> None:
        if change.after is change.before:
            return
        had, has = (self._errors(copy.view(self._fleet, None, names)) for copy in change)
        stopped = {name for finding, nodes in had if finding.rule.effect != "misbound" for name in nodes}
        for finding, nodes in has:
            if finding.rule.effect == "misbound":
                self.misbound.update(name for name in nodes if self._may_have_gpus(name))
            elif working := nodes - stopped:
                causes = self._drains if finding.rule.effect == "drained" else self.refusals
                fix = "Change slurm.conf, or the backup that ends in .before-gresgen, so that they fit"
                causes[f"with the earlier files back, {finding.describe(with_nodes=False, fix=fix)}"].update(working)

    def _may_have_gpus(self, name: str) -> bool:
        return name not in self._fleet.nodes or bool(self._fleet.nodes[name].hardware.gpus)

    def _errors(self, view: ClusterView) -> list[tuple[Finding, set[str]]]:
        findings = Findings({*self._fleet.site.settings.lint.ignore, "withheld-gpu-offered"}, with_warnings=False)
        lint_view(view, findings)
        return [(finding, set(expand(finding.nodes) or view.only or ())) for finding in findings.listed()]

    def _compare_offers(self, change: CopyChange, names: list[str]) -> None:
        views = [copy.view(self._fleet, None, names) for copy in change]
        before, after = map(_offers_of_open_cards, views)
        # A withheld card has an index too.
        all_before, all_after = map(offers_of, views)
        self.nodes_to_drain.update(name for name in names if needs_drain(all_before.get(name), all_after.get(name)))
        if change.after is not change.before:
            # The admin takes back an edit of such a Gres= before the play, so the files no longer show the change.
            on_sites_lines = change.before.site_nodes.intersection(names)
            self.nodes_to_drain.update(name for name in on_sites_lines if has_several_types(all_after.get(name)))
        # Without a controller in the run, the node's own files stand for its files.
        was, will_be = self._controllers_offers or (before, after)
        on_controllers = (was, will_be) if self._a_controller_stays else (will_be,)
        for name in names:
            if changes := node_changes(before.get(name), after.get(name)):
                self.changes[name] = list(changes)
            will_agree = all(_agree(after.get(name), offers.get(name)) for offers in on_controllers)
            if _agree(before.get(name), was.get(name)) and not will_agree:
                cause = (
                    "its node line would change on only one of the node and Slurm's controller, so it would be "
                    "drained. Run the play on both"
                )
                self.refusals[cause].add(name)

    def _note_wrong_models(self, change: CopyChange, names: list[str]) -> None:
        if change.after is change.before:
            return
        prolog = change.after.installed.slurm_conf.value("taskprolog")
        surveys = (report.inspection.before for report in self._known.reports.values() if report.inspection)
        if any(prolog in survey.prologs_that_set_order for survey in surveys):
            return
        restored, earlier = change.after.view(self._fleet, None, names), self._earlier_gres
        if self._known.slurm.login_sets_order:
            found = list(edits_to_keep(restored, earlier))
        else:
            found = list(edits_to_take_back(restored, earlier))
            found += [(name, text) for name, text in edits_by_hand(restored) if name not in earlier]
        for name, text in found:
            self.changes.setdefault(name, []).append(OfferChange("types", text, True))
            self.nodes_to_drain.add(name)

    def refuse_unless_allowed(self, consent: Consent) -> None:
        """Refuse what takes something from users. That the earlier gres.conf is back is what a removal is for."""
        for cause, names in self._drains.items():
            if "nodes" not in consent.allowed:
                self.refusals[f"{cause}. To accept a drained node, {consent.how_to_allow(['nodes'])}"] |= names
        for name in sorted(set().union(*self._drains.values())):
            self.changes.setdefault(name, []).append(OfferChange("nodes", "the earlier files drain it", False))
        for name, changes in self.changes.items():
            unasked = [c for c in changes if c.needs_consent and not c.in_gres_conf and c.kind not in consent.allowed]
            if unasked:
                self.refusals[
                    "with the earlier files back, this would change for its users: "
                    f"{'; '.join(change.text for change in unasked)}. "
                    f"To accept that, {consent.how_to_allow(change.kind for change in unasked)}"
                ].add(name)

    def describe_refusals(self) -> list[str]:
        return [f"{fold(names)}: {cause}" if names else cause for cause, names in self.refusals.items()]


def _offers_of_open_cards(view: ClusterView) -> dict[str, NodeOffer]:
    """What each node offers, where a withheld card takes no other card's place in Gres=.

    Adopt's edit of Gres= is taken back before a removal. Gres= then no longer counts the withheld cards, whose lines
    are still there. The cards that they crowd out were open to jobs all along, so the removal does not open them.
    """
    offers = offers_of(view)
    for names, node, _ in view.node_classes():
        if withheld := Counter(gpu.type or "" for gpu in node.gpus if gpu.cores == 0):
            surplus = (line.entry for line in node.matched["gpu"].surplus)
            crowded_out = Counter(entry.type or "" for entry in surplus if entry.cores != "") & withheld
            shared = offers[names[0]].shared
            shared = shared._replace(gpus=tuple((Counter(dict(shared.gpus)) + crowded_out).items()))
            offers |= {name: offers[name]._replace(shared=shared) for name in names}
    return offers


def _agree(own: NodeOffer | None, controllers: NodeOffer | None) -> bool:
    return controllers is None or (own is not None and own.shared.registration == controllers.shared.registration)


def names_path(text: str, path: str) -> bool:
    """Whether a line of a Slurm file, less its comment, has this path or one below it."""
    return path in text and re.search(rf"(?m)^[^#\n]*{re.escape(path)}(?![\w.-])", text) is not None


def _lines_that_name(sources: list[Source], paths: Collection[str]) -> Iterator[tuple[str, str]]:
    for source in sources:
        for path in sorted(path for path in paths if names_path(source.text, path)):
            number = next(n for n, line in enumerate(source.text.split("\n"), 1) if names_path(line, path))
            yield f"{source.path}:{number}", path


def _needs_for_removed_files(change: CopyChange, readers: Collection[str]) -> list[str]:
    """Name the lines of slurm.conf that need a nodes.conf or a gres.conf which replaced no file of the site's."""
    before, after = change
    missing = {problem.message for problem in before.installed.problems}
    causes = [
        f"{problem.place} includes a file that gresgen wrote, and there was none before. Put its node lines and "
        f"GresTypes in place of that line. {HOW_TO_OWN_A_FILE} and any TaskProlog line"
        for problem in after.installed.problems
        if problem.id == "include-missing" and problem.message not in missing
    ]
    if before.gres_path in before.texts and before.gres_path not in after.texts:
        # The node lines that are left, or else those that would be moved out of nodes.conf.
        lines = (before if causes else after).installed.slurm_conf.node_lines
        # The controller reads gres.conf only for cloud nodes.
        read = (line for line in lines if line.spec.cloud or not set(line.names).isdisjoint(readers))
        if line := next((line for line in read if any(r.name == "gpu" for r in line.spec.requests)), None):
            causes.append(
                f"the Gres= at {line.place} needs {before.gres_path}, and there was none before gresgen's. "
                f"Write one of your own, or take Gres= out. {HOW_TO_OWN_A_FILE}"
            )
    return causes
