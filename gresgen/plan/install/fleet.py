"""Plan a run for the whole fleet. A node with a problem is held back, and the plan is made again for the others."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set

from msgspec import Struct
from msgspec.structs import replace

from gresgen.errors import GresgenError
from gresgen.facts.schema import Facts
from gresgen.holds import Cause, Hold
from gresgen.normalize.fleet import releases_of
from gresgen.plan.causes import InstallCause
from gresgen.plan.compare import Changes
from gresgen.plan.consent import Consent
from gresgen.plan.install import stateless_nodes
from gresgen.plan.install.attempt import Attempt
from gresgen.plan.install.host_files import HostPlans, plan_hosts
from gresgen.plan.install.kept_lines import have_same_lines
from gresgen.plan.install.slurm import SlurmPlan, plan_slurm
from gresgen.plan.install.slurm_holds import holds_for_jobs, holds_on_copies, holds_on_nodes
from gresgen.plan.kinds import Change
from gresgen.plan.state.host import Host
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.plan.wording import THESE_NODES, describe_holds, once_for_all_nodes
from gresgen.render import check_output, render_unchecked
from gresgen.targets import slurm
from gresgen.targets.rendering import NodeRenderError, Rendering

Holds = Mapping[str, tuple[Hold, ...]]


class FleetPlan(Struct, frozen=True, kw_only=True):
    """What a run does."""

    # The last attempt, which held no more nodes back.
    attempt: Attempt
    # The fresh facts of the nodes that are not held back, or only wait for the tree that is made from them.
    fresh: Mapping[str, Facts]
    # The nodes that get nothing in this run, with the causes and with what would have changed.
    holds: Holds
    held_changes: Changes
    # None if the run has no hosts, or no Slurm files.
    slurm: SlurmPlan | None
    # The sets of Slurm's files that must not be replaced at all.
    refused_copies: Set[SlurmCopy]
    hosts: HostPlans
    # What fresh facts show that holds no node back.
    warnings: tuple[str, ...]

    @property
    def known(self) -> KnownFleet:
        return self.attempt.known

    def held_for(self, cause: Cause) -> dict[str, Hold]:
        return {name: hold for name, holds in self.holds.items() for hold in holds if hold.cause is cause}


def plan_fleet(
    known: KnownFleet,
    consent: Consent,
    *,
    only: str | None = None,
    take_fresh_facts: bool = True,
    assume_installed: bool = False,
    is_in_service: Callable[[str], bool] = lambda name: False,
) -> FleetPlan:
    """With `only` a target, no host is planned. Without `take_fresh_facts`, plan what the baselines alone call for.

    A node that `is_in_service` is held back from a change that needs a drain.
    """
    fresh, holds, warnings = judge_facts(known, consent, take_fresh_facts)
    held, renderer = _HeldNodes(holds, kept=set(known.unvouched)), _Renderer(known, fresh, only)
    while True:
        rendering = renderer.render(held)
        has_slurm_files = bool(known.hosts) and any(file.place in slurm.PLACES for file in rendering.files)
        if has_slurm_files:
            known = _with_recorded_files(known)
        attempt = Attempt(
            known=known,
            consent=consent,
            rendering=rendering,
            holds=dict(held.holds),
            kept=frozenset(held.kept),
            assume_installed=assume_installed,
        )
        slurm_plan = plan_slurm(attempt) if has_slurm_files else None
        if slurm_plan and held.add(holds_on_nodes(slurm_plan), slurm_plan):
            continue
        refused = holds_on_copies(slurm_plan) if slurm_plan else {}
        if slurm_plan and held.add(_holds_on_readers(refused, slurm_plan), slurm_plan):
            continue
        hosts = HostPlans() if only else plan_hosts(attempt, slurm_plan and _without_new_layout(slurm_plan))
        if held.add(hosts.holds, slurm_plan) or (
            slurm_plan and held.add(stateless_nodes.holds(slurm_plan), slurm_plan)
        ):
            continue
        # This comes last, so that no node is drained for a change that it would then be refused.
        if not (slurm_plan and held.add(holds_for_jobs(slurm_plan, is_in_service), slurm_plan)):
            return FleetPlan(
                attempt=attempt,
                fresh=held.usable(fresh),
                holds=held.holds,
                held_changes=held.changes,
                slurm=slurm_plan,
                refused_copies=refused.keys(),
                hosts=hosts,
                warnings=tuple(warnings),
            )


def judge_facts(
    known: KnownFleet, consent: Consent, take_fresh_facts: bool
) -> tuple[dict[str, Facts], dict[str, tuple[Hold, ...]], list[str]]:
    """The facts that show no fault, the holds on the other nodes, and the warnings."""
    fresh, warnings = {}, []
    accept_with = f"-e gresgen_accept={THESE_NODES}"
    holds = {name: InstallCause.FACTS_DAMAGED.hold(error=why) for name, why in known.baselines.folder.damaged.items()}
    for name, host in known.hosts.items():
        facts = host.facts if take_fresh_facts else known.baseline_of(name) or host.facts
        if name in holds:
            continue
        if host.failure:
            holds[name] = InstallCause.INSTALL_FAILED.hold(failure=host.failure)
        elif isinstance(facts, GresgenError):
            holds[name] = InstallCause.FACTS_UNREADABLE.hold(error=facts)
        else:
            decision = known.judge_facts(host, facts, name in consent.accepted)
            if decision.faults:
                report = decision.report(name, accept_with).removeprefix(f"{name}: ")
                holds[name] = InstallCause.HARDWARE_FAULT.hold(report=report)
            elif decision.facts:
                fresh[name] = decision.facts
            if decision.nic_losses:
                warnings.append((name, decision.nic_warning(accept_with)))
    return fresh, {name: (hold,) for name, hold in holds.items()}, once_for_all_nodes(warnings)


@dataclasses.dataclass
class _HeldNodes:
    """What the attempts so far have found."""

    holds: dict[str, tuple[Hold, ...]]
    changes: dict[str, list[Change]] = dataclasses.field(default_factory=dict)
    # Those that keep their installed lines, and those that cannot be rendered at all.
    kept: set[str] = dataclasses.field(default_factory=set)
    unrenderable: set[str] = dataclasses.field(default_factory=set)

    def usable(self, fresh: Mapping[str, Facts]) -> dict[str, Facts]:
        """The fresh facts, less those of held nodes. One that waits for the tree must get into it."""
        left_out = {name for name, holds in self.holds.items() if holds[0].cause is not InstallCause.NEEDS_TREE}
        return {name: facts for name, facts in fresh.items() if name not in left_out}

    def add(self, holds: Iterable[tuple[str, Hold]], plan: SlurmPlan | None) -> bool:
        """Hold these nodes back, and keep the old lines where they would change. Return whether either is new."""
        changes = plan.changes if plan else {}
        # A newly held node first goes back to its baseline, which may well give the installed lines.
        newly_kept = (self.holds.keys() & (plan.with_other_lines if plan else ())) - self.kept
        self.kept |= newly_kept
        newly_held: defaultdict[str, tuple[Hold, ...]] = defaultdict(tuple)
        for name, hold in holds:
            if name not in self.holds:
                newly_held[name] += (hold,)
                self.changes[name] = changes.get(name, [])
        self.holds |= newly_held
        return bool(newly_held or newly_kept)


@dataclasses.dataclass
class _Renderer:
    """Renders the fleet for each attempt. Most holds change no node's facts, and the last rendering then serves."""

    known: KnownFleet
    fresh: Mapping[str, Facts]
    only: str | None
    _last: tuple[dict[str, Facts], set[str], Rendering] | None = None

    def render(self, held: _HeldNodes) -> Rendering:
        """Render the held nodes from their baselines. Hold each node that cannot be rendered."""
        while True:
            try:
                return self._render(held)
            except NodeRenderError as error:
                if not self.known.hosts or error.nodes <= held.unrenderable:
                    raise
                # A node's baseline gets a try first, if only its fresh facts are to blame.
                held.unrenderable |= {name for name in error.nodes if name in held.holds or name not in self.fresh}
                hold = InstallCause.NO_RIGHT_LINES.hold(error=error.cause)
                held.add(((name, hold) for name in error.nodes), None)

    def _render(self, held: _HeldNodes) -> Rendering:
        known = self.known
        facts = known.baselines.facts | held.usable(self.fresh)
        left_out = held.unrenderable | known.names_given_up(held.holds)
        if self._last is None or self._last[:2] != (facts, left_out):
            rendering = render_unchecked(
                [facts[name] for name in facts.keys() - left_out],
                known.site,
                self.only,
                # A controller that is held back still runs its release.
                releases_of({**known.baselines.facts, **self.fresh}.values(), known.site),
                not_borrowing=left_out,
                maps_for=None if known.output_folder else known.hosts.keys(),
            )
            check_output(rendering)
            self._last = facts, left_out, rendering
        return self._last[2]


def _without_new_layout(plan: SlurmPlan) -> SlurmPlan:
    """A run that knows only some nodes cannot fold the lines as they are folded, so files that say the same stay."""
    if not plan.attempt.known.is_partial or plan.topology.changes:
        return plan
    same = {
        each for each in plan.review.comparisons if each.before.is_ours and have_same_lines(each.before, each.after)
    }
    return replace(
        plan, files={name: files for name, files in plan.files.items() if plan.review.read_by(name) not in same}
    )


def _holds_on_readers(refused: Mapping[SlurmCopy, list[Hold]], plan: SlurmPlan) -> Iterator[tuple[str, Hold]]:
    """Hold the hosts that would get a copy which is refused."""
    known = plan.attempt.known
    for copy, holds in refused.items():
        hosts: list[Host] = known.hosts_by_copy.get(copy, [])
        if not hosts and known.output_folder:
            raise GresgenError(f"{known.output_folder}: {describe_holds(holds)}")
        # No host's files can be right beside a controller that keeps its old ones.
        if copy is known.reference and (known.controllers or not hosts):
            hosts = [known.hosts[name] for name in plan.files]
        yield from ((host.node, hold) for host in hosts for hold in holds)


def _with_recorded_files(known: KnownFleet) -> KnownFleet:
    """Where no host of the run has or gets Slurm's files, compare with those that the record says were made."""
    if known.reference.texts or known.hosts_by_copy or known.output_folder:
        return known
    record = known.record
    recorded = [replace(entry.facts, node=name) for name, entry in record.nodes.items() if entry.facts]
    try:
        site = record.site(record.last_settings) if recorded else known.site
        not_borrowing = site.lender_of.keys() - record.made_with.keys()
        rendering = render_unchecked(
            recorded or known.baselines.facts.values(), site, "slurm", not_borrowing=not_borrowing
        )
    except GresgenError:
        # Those facts gave no files, so there are none to compare with.
        return known
    texts = {f"/etc/{file.path}": file.text for file in rendering.files if file.place in slurm.PLACES}
    reference = SlurmCopy("/etc/slurm", "/etc/slurm/nodes.conf" if site.has_nodes_conf else None, texts)
    return dataclasses.replace(known, slurm=replace(known.slurm, reference=reference))
