"""Plan a run for the whole fleet. A node with a problem is held back, and the plan is made again for the others."""

from collections.abc import Mapping

from msgspec.structs import replace

from gresgen.cluster.changes import OfferChange
from gresgen.deploy import borrowed_nodes, mixed_nodes
from gresgen.deploy.consent import HELD_BACK
from gresgen.deploy.host_plan import HostPlanner
from gresgen.deploy.known_fleet import KnownFleet
from gresgen.deploy.openpbs_counts import OpenpbsCounts
from gresgen.deploy.options import Consent, PlayHosts
from gresgen.deploy.run_state import HostPlan
from gresgen.deploy.slurm_copies import copy_from_rendering
from gresgen.deploy.slurm_plan import SlurmPlan
from gresgen.errors import GresgenError
from gresgen.facts import baseline
from gresgen.facts.schema import Facts
from gresgen.normalize.fleet import releases_of
from gresgen.render import check_output, render_unchecked
from gresgen.targets import slurm
from gresgen.targets.rendering import NodeRenderError, Rendering
from gresgen.targets.slurm.task_prolog import PROFILE, PROLOG


class FleetPlan:
    """What a run does. With `take_fresh_facts` false, it is what the baselines alone call for.

    With `assume_installed`, as in check mode, it is the state in which the run would end if every install worked.
    """

    def __init__(
        self,
        known: KnownFleet,
        consent: Consent,
        play: PlayHosts,
        *,
        only: str | None = None,
        take_fresh_facts: bool = True,
        assume_installed: bool = False,
    ) -> None:
        self.known, self._consent, self._play = known, consent, play
        self._only, self._assume_installed = only, assume_installed
        # The fresh facts that show no fault.
        self.fresh: dict[str, Facts] = {}
        # The nodes that get nothing in this run, each with the cause.
        self.held: dict[str, str] = {name: _damaged(cause) for name, cause in known.baselines.folder.damaged.items()}
        # Held nodes that keep their installed lines, and those that cannot be rendered at all.
        self.kept: set[str] = set()
        self.unrenderable: set[str] = set()
        # What would have changed for each held node.
        self.held_changes: dict[str, list[OfferChange]] = {}
        # Of the held nodes, those that mix models and need a TaskProlog, each with the refusal that says so.
        self.awaiting_prolog: dict[str, str] = {}
        self.rendering: Rendering
        self.slurm: SlurmPlan | None = None
        self.host_plans: dict[str, HostPlan] = {}
        # The facts and the left-out nodes that self.rendering was made from. Most holds change neither.
        self._rendered_from: tuple[dict[str, Facts], set[str]] | None = None
        self._take_in_facts(take_fresh_facts)
        # A controller that is held back still runs its release.
        self._releases = releases_of((known.baselines.facts | self.fresh).values(), known.site)
        while not self._attempt():
            pass

    def hosts_with_prolog(self, assume_installed: bool) -> set[str]:
        """The nodes whose jobs are sure to find our task prolog, also after a boot."""
        found = {name for name, entry in self.known.baselines.entries.items() if entry.role.has_prolog}
        # Their slurmd cannot start before they have our files.
        found |= borrowed_nodes.needing_our_files(self.rendering.fleet)
        for name, report in self.known.reports.items():
            if report.inspection:
                survey, files = report.inspection.now, self.rendering.node_files.get(name, ())
                gets_it = assume_installed and name not in self.held and any(file.path == PROLOG for file in files)
                has_it = (
                    PROLOG in survey.files and survey.files[PROLOG].ours and survey.files[PROLOG].mode & 0o555 == 0o555
                )
                found.discard(name)
                if (gets_it or has_it) and not (survey.root_is_in_memory or survey.spank_plugins):
                    found.add(name)
        return found

    def _take_in_facts(self, take_fresh_facts: bool) -> None:
        for name, report in self.known.reports.items():
            if name in self.held:
                continue
            if report.failure:
                self.held[name] = report.failure
                continue
            stored = self.known.baseline_of(name)
            try:
                facts = report.facts() if take_fresh_facts or stored is None else stored
                decision = baseline.evaluate(
                    stored or self.known.facts_in_map(name), facts, name in self._consent.accepted
                )
            except GresgenError as error:
                self.held[name] = str(error)
                continue
            if decision.faults:
                self.held[name] = decision.report(name, f"-e gresgen_accept={name}").removeprefix(f"{name}: ")
            elif decision.facts:
                self.fresh[name] = decision.facts
            if decision.nic_losses:
                self.known.warnings.append(f"{name}: {decision.nic_warning(f'-e gresgen_accept={name}')}")

    def _attempt(self) -> bool:
        """Make the plan. Return False if that held more nodes back, so that it must be made again."""
        try:
            self._render()
        except NodeRenderError as error:
            self._hold_unrenderable(error)
            return False
        if self.known.reports and any(file.place in slurm.PLACES for file in self.rendering.files):
            self._stand_in_for_unseen_files()
            prologs = self.hosts_with_prolog(self._assume_installed), self.hosts_with_prolog(assume_installed=True)
            self.slurm = SlurmPlan(
                self.known, self.rendering, self._consent, self._play, self.held, self.kept, *prologs
            )
            if awaiting := self.slurm.awaiting_prolog - self.held.keys():
                self.awaiting_prolog |= dict.fromkeys(awaiting, self.slurm.mixed.refusal())
            if self._hold(self.slurm.nodes_to_hold()) or self._refuse_copies(self.slurm):
                return False
        else:
            self.slurm = None
        # Planning the hosts adds warnings to the rendering.
        self._rendered_from = None
        return self._only is not None or not self._hold(self._plan_hosts())

    def _render(self) -> None:
        known = self.known
        facts = known.baselines.facts | {name: facts for name, facts in self.fresh.items() if name not in self.held}
        gone = self.unrenderable | known.names_given_up(self.held)
        if (facts, gone) == self._rendered_from:
            return
        rendering = render_unchecked(
            [facts[name] for name in facts.keys() - gone],
            known.site,
            self._only,
            self._releases,
            not_borrowing=gone,
            maps_for=None if known.dest else known.reports.keys(),
        )
        check_output(rendering)
        self.rendering, self._rendered_from = rendering, (facts, gone)

    def _hold_unrenderable(self, error: NodeRenderError) -> None:
        if not self.known.reports or error.nodes <= self.unrenderable:
            raise error
        for name in error.nodes:
            # Its baseline gets a try first, if only the fresh facts are to blame.
            if name in self.held or name not in self.fresh:
                self.unrenderable.add(name)
            self.held.setdefault(name, f"{error.cause}. So {HELD_BACK}")
            self.fresh.pop(name, None)

    def _hold(self, causes: Mapping[str, str]) -> bool:
        """Hold these nodes back, and keep the old lines where they would change. Return whether any is new."""
        newly_held = causes.keys() - self.held.keys()
        changes = self.slurm.changes if self.slurm else {}
        for name in newly_held:
            self.held[name] = causes[name]
            self.held_changes[name] = changes.get(name, [])
        # A newly held node goes back to its baseline, which may well give the installed lines.
        # But a mixed node's lines can give the same devices and still another order of Types.
        differing = changes.keys() | (self.slurm.awaiting_prolog if self.slurm else set())
        newly_kept = (self.held.keys() & differing) - newly_held - self.kept
        self.kept |= newly_kept
        return bool(newly_held or newly_kept)

    def _refuse_copies(self, plan: SlurmPlan) -> bool:
        causes: dict[str, str] = {}
        for copy, cause in plan.refused_copies.items():
            if not copy.hosts and self.known.dest:
                raise GresgenError(f"{self.known.dest}: {cause}")
            # No host's files can be right beside a controller that keeps its old ones.
            is_reference = copy is self.known.slurm.reference and (bool(self.known.slurm.controllers) or not copy.hosts)
            reports = self.known.reports.values() if is_reference else copy.hosts
            causes |= {report.node: cause for report in reports if not is_reference or plan.files_for(report)}
        return self._hold(causes)

    def _plan_hosts(self) -> dict[str, str]:
        """Plan each host that is not held back. Return the cause for each that cannot get all of its files."""
        gone = self.known.baselines.retired | self.known.names_given_up(self.held)
        may_matter = mixed_nodes.login_script_may_matter(self.known, self.rendering.fleet, self.held, self._play)
        untouched = [PROFILE] if may_matter else []
        self.host_planner = HostPlanner(
            self.rendering, self.known.state, self._consent.replace_foreign, gone, untouched
        )
        self.host_plans, causes = {}, OpenpbsCounts(self.known, self.rendering).nodes_to_hold()
        for name, report in self.known.reports.items():
            if report.inspection and name not in self.held:
                try:
                    files = self.slurm.files_to_install(report) if self.slurm else []
                    self.host_plans[name] = self.host_planner.plan(name, report.inspection, files)
                except GresgenError as error:
                    causes[name] = str(error)
        return causes

    def _stand_in_for_unseen_files(self) -> None:
        """Where no host of the run has or gets Slurm's files, compare with those that the record says were made."""
        known, site = self.known, self.known.slurm
        if site.reference.texts or site.own_copy or known.dest:
            return
        record = known.reference_record
        recorded = [replace(entry.facts, node=name) for name, entry in record.nodes.items() if entry.facts]
        try:
            settings = record.site(record.last_settings) if recorded else known.site
            site.reference = copy_from_rendering(
                render_unchecked(
                    recorded or known.baselines.facts.values(),
                    settings,
                    "slurm",
                    not_borrowing=settings.lender_of.keys() - record.made_with.keys(),
                )
            )
        except GresgenError:
            # Those facts gave no files, so there are none to compare with.
            return


def _damaged(cause: str) -> str:
    return f"{cause}. So {HELD_BACK}. Restore that file, or delete it and run the play on the node"
