"""Decide which nodes must not get their new Slurm lines in this run, and which files must not be replaced at all."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from gresgen.common import gpu_map
from gresgen.holds import Hold
from gresgen.plan.causes import InstallCause
from gresgen.plan.compare import Comparison
from gresgen.plan.consent import InstalledFrom, unasked_changes
from gresgen.plan.install import keeping, machine_holds, mixed_nodes
from gresgen.plan.install.attempt import Attempt
from gresgen.plan.install.node_errors import describe_node_errors
from gresgen.plan.install.other_tool import as_tool_writes, meaning_for
from gresgen.plan.install.slurm import SlurmPlan
from gresgen.plan.job_order import is_mended_by_prolog
from gresgen.plan.kinds import ON_CLUSTER, Change, ChangeKind
from gresgen.plan.state.host import Host
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.plan.wording import ADOPT_FINDS_SETTINGS, MAX_SHOWN, describe_errors
from gresgen.util.hostlist import fold

NodeHolds = Iterator[tuple[str, Hold]]
_UNDO_MIG = "give its cards their earlier MIG mode and instances"
_LATER_BATCH = InstallCause.LATER_BATCH.hold()


def holds_on_nodes(plan: SlurmPlan) -> NodeHolds:
    attempt = plan.attempt
    # The nodes whose lines this attempt changes.
    changing = (plan.changes.keys() & attempt.fleet.nodes.keys()) - attempt.held - plan.not_nodes
    with_errors = list(_for_errors(plan, changing))
    yield from with_errors
    yield from machine_holds.for_shared_machines(plan)
    yield from machine_holds.for_tmp_disk(plan, changing)
    # Where Slurm would not work, what it seems to offer says nothing.
    yield from _for_lack_of_consent(plan, changing.difference(name for name, _ in with_errors))
    if awaiting := plan.mixed.awaiting_prolog - attempt.held:
        hold = mixed_nodes.hold_for_prolog(attempt, plan.review.reference)
        yield from ((name, hold) for name in awaiting)
    for name, hold in plan.topology.holds.items():
        yield name, _LATER_BATCH if attempt.known.play.later else hold
    yield from _for_missing_nodes(plan, changing - attempt.active.keys())
    yield from _for_missing_controller(plan, changing)


def holds_for_jobs(plan: SlurmPlan, is_in_service: Callable[[str], bool]) -> NodeHolds:
    """Hold the nodes whose GPUs would be numbered anew under running jobs, unless this run has changed them already."""
    attempt = plan.attempt
    hold = InstallCause.IN_SERVICE.hold(how_to_allow=attempt.consent.how_to_allow([ChangeKind.IN_SERVICE]))
    to_split = {name for name in attempt.active if attempt.fleet.nodes[name].lacks_its_layout}
    for name in (plan.texts.managed | to_split) - attempt.held:
        was_changed = name in attempt.active and attempt.active[name].was_changed
        if not was_changed and is_in_service(name) and (name in to_split or plan.review.needs_drain(name)):
            yield name, hold


def _for_errors(plan: SlurmPlan, changing: set[str]) -> NodeHolds:
    """Lines of ours may have no error. On the site's, an error that is there already is none of this run's doing."""
    managed = plan.texts.managed
    for comparison in plan.review.comparisons:
        on_our_lines = {name: errors for name, errors in comparison.errors.by_node.items() if name in managed}
        for name, errors in (on_our_lines | comparison.new_errors(leave_out=managed).by_node).items():
            is_in_reach = plan.review.read_by(name) is comparison and (name in plan.attempt.active or name in changing)
            # What the prolog mends has holds of its own, with the steps.
            others = [error for error in errors if not is_mended_by_prolog(error)]
            if is_in_reach and others:
                said = describe_node_errors(name, others, comparison, name in managed)
                yield name, InstallCause.NODE_WOULD_NOT_WORK.hold(errors=said)


def _for_lack_of_consent(plan: SlurmPlan, changing: set[str]) -> NodeHolds:
    attempt = plan.attempt
    changing = changing - _approved_earlier(plan, changing)
    to_judge = {name: _avoidable(plan, name) for name in sorted(changing) if not _is_consented_to(attempt, name)}
    installed_from = functools.partial(_installed_from, plan)
    unasked = unasked_changes(to_judge, attempt.fleet, attempt.consent, installed_from, plan.changes_under)
    for name, changes in unasked.items():
        kinds = dict.fromkeys(change.kind for change in changes)
        steps = dict.fromkeys(keeping.how_to_keep(kind, name, plan.review.read_by(name)) for kind in kinds)
        # No setting gives a MIG instance the Type of a whole card, or the other way round.
        how_to_keep = _UNDO_MIG if _has_other_mig(plan, name) else ", and ".join(filter(None, steps))
        hold = InstallCause.NOT_ASKED_FOR.hold(
            changes=". ".join(f"In `{change.kind}`, {change.text}" for change in changes),
            how_to_keep=how_to_keep
            if installed_from(name).lines_are_ours
            else f"{how_to_keep}. {ADOPT_FINDS_SETTINGS}",
            how_to_allow=attempt.consent.how_to_allow(kinds),
        )
        yield name, hold


def _approved_earlier(plan: SlurmPlan, changing: set[str]) -> set[str]:
    """The nodes whose change an earlier play has passed, and which the site's tool has yet to write."""
    known, after = plan.attempt.known, plan.review.reference.after
    if not (known.approved and changing):
        return set()
    approved = as_tool_writes(known.reference, known.approved.data)
    return {name for name in changing if meaning_for(name, approved) == meaning_for(name, after)}


def _avoidable(plan: SlurmPlan, name: str) -> list[Change]:
    """A node's changes, less the loss of an AutoDetect of ours that it can no longer have, or had only for MIG."""
    changes, fleet = plan.changes[name], plan.attempt.fleet
    others = [change for change in changes if change.kind is not ChangeKind.ACCOUNTING]
    if others == changes or not plan.attempt.known.has_our_lines(name, plan.review.read_by(name).before):
        return changes
    can_keep = keeping.may_have_autodetect(fleet, fleet.nodes[name].hardware) and not _has_other_mig(plan, name)
    return changes if can_keep else others


def _has_other_mig(plan: SlurmPlan, name: str) -> bool:
    """Whether a node's cards are split otherwise than when its installed lines were made."""
    sides = _installed_from(plan, name).facts, plan.attempt.fleet.nodes[name].facts
    was, now = (
        facts and {(gpu.pci, each.profile) for gpu in facts.gpus for each in gpu.mig_devices} for facts in sides
    )
    return was not in (None, now)


def _is_consented_to(attempt: Attempt, name: str) -> bool:
    """Whether an earlier step of this run has made the node's change, or its borrowed lines give way to truer ones."""
    if name in attempt.active and attempt.active[name].was_changed:
        return True
    lender = attempt.known.site.lender_of[name] if attempt.fleet.nodes[name].hardware.is_borrowed else None
    return attempt.installed_lenders.get(name, lender) != lender


def _installed_from(plan: SlurmPlan, name: str) -> InstalledFrom:
    known = plan.attempt.known
    return InstalledFrom(*known.made_from(name), known.has_our_lines(name, plan.review.of_controller(name).before))


def _for_missing_nodes(plan: SlurmPlan, outside_run: set[str]) -> NodeHolds:
    """Hold a node that must get its new lines itself, or whose facts no play has confirmed."""
    known, fleet = plan.attempt.known, plan.attempt.fleet
    for name in outside_run:
        is_confirmed = name in known.baselines.entries or fleet.nodes[name].hardware.is_borrowed
        can_be_confirmed = name in known.play.inventory and not is_confirmed
        needs_visit = can_be_confirmed and any(change.in_gres_conf for change in plan.changes[name])
        if needs_visit or (plan.review.reference.changes_registration(name) and known.reads_own_files(name)):
            yield name, InstallCause.NODE_MISSING.hold()


def _for_missing_controller(plan: SlurmPlan, changing: set[str]) -> NodeHolds:
    """Hold the nodes whose change needs the controller, if a controller gets no files in this run."""
    known = plan.attempt.known
    absent = _absent_controllers(plan)
    failing = [host.name for host in known.controllers if not (host.slurm.own_copy and host.node in plan.files)]
    if not (absent or failing):
        return
    hold = InstallCause.CONTROLLER_MISSING.hold(controllers=fold([*failing, *absent]))
    for name, host in plan.attempt.active.items():
        if (name in changing and plan.needs_controller(name)) or _may_differ_from_unseen_lines(plan, host):
            yield name, _LATER_BATCH if absent and known.play.later else hold


def _absent_controllers(plan: SlurmPlan) -> list[str]:
    known = plan.attempt.known
    if known.output_folder and not known.controllers:
        # Another role brings the output folder's files there.
        return []
    if known.slurm.has_slurm_conf:
        return list(known.slurm.absent_controllers)
    installs_files = any(known.hosts[name].slurm.own_copy for name in plan.files)
    return known.recorded_controllers or ([] if installs_files else ["its controller"])


def _may_differ_from_unseen_lines(plan: SlurmPlan, host: Host) -> bool:
    """Whether a node's GPU map changes, while no file or record in this run tells which lines the controller has."""
    known = plan.attempt.known
    if known.slurm.has_slurm_conf or known.hosts_by_copy or known.output_folder or host.record.nodes:
        return False
    installed = known.installed_text(host.now, gpu_map.PATH)
    if not installed or host.node not in plan.texts.managed:
        return False
    new = (file.text for file in plan.attempt.rendering.node_files.get(host.node, ()) if file.path == gpu_map.PATH)
    return gpu_map.words_for_schedulers(installed) != gpu_map.words_for_schedulers(next(new, ""))


def holds_on_copies(plan: SlurmPlan) -> Mapping[SlurmCopy, list[Hold]]:
    holds: defaultdict[SlurmCopy, list[Hold]] = defaultdict(list)
    attempt, reference = plan.attempt, plan.attempt.known.reference
    for comparison in plan.review.comparisons:
        if errors := comparison.errors.general:
            holds[comparison.before].append(InstallCause.SLURM_WOULD_NOT_WORK.hold(errors=describe_errors(errors)))
        elif lost := attempt.consent.lacking(_losses_beyond_our_nodes(plan, comparison)):
            holds[comparison.before].append(_hold_for_losses(attempt, lost))
    if plan.topology.refusal:
        holds[reference].append(plan.topology.refusal)
    return dict(holds)


def _losses_beyond_our_nodes(plan: SlurmPlan, comparison: Comparison) -> list[Change]:
    if comparison is not plan.review.reference:
        return comparison.cluster_changes
    # A DEFAULT line in a replaced file also gave values to nodes that are not ours.
    nodes_with: defaultdict[Change, list[str]] = defaultdict(list)
    for name in sorted(plan.changes.keys() - plan.texts.managed - plan.removed):
        for change in plan.changes[name]:
            nodes_with[change].append(name)
    on_others = (change._replace(text=f"{fold(names)} {change.text}") for change, names in nodes_with.items())
    return [*comparison.cluster_changes, *on_others]


def _hold_for_losses(attempt: Attempt, lost: list[Change]) -> Hold:
    kinds = dict.fromkeys(change.kind for change in lost)
    on_own_lines = "put that value on those nodes' own lines"
    steps = dict.fromkeys(ON_CLUSTER[kind].how_to_keep if kind in ON_CLUSTER else on_own_lines for kind in kinds)
    return InstallCause.LINES_LOST.hold(
        changes="; ".join(change.text for change in lost[:MAX_SHOWN]),
        how_to_keep=", and ".join(steps),
        how_to_allow=attempt.consent.how_to_allow(kinds),
    )
