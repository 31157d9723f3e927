"""The play's one step for the whole fleet: plan, store the facts, and hand each host its plan."""

import contextlib
import os
from typing import Any

from gresgen import output
from gresgen.common import atomic
from gresgen.common.content import to_text
from gresgen.deploy import advice, new_record, output_folder, record
from gresgen.deploy.fleet_plan import FleetPlan
from gresgen.deploy.install import as_diff
from gresgen.deploy.known_fleet import KnownFleet
from gresgen.deploy.options import Consent, PlayHosts
from gresgen.deploy.record import InstallRecord
from gresgen.deploy.run_state import HostPlan, HostReport, RunState
from gresgen.deploy.slurm_plan import WAITS_FOR_LATER_BATCH
from gresgen.errors import GresgenError, printable
from gresgen.facts import store
from gresgen.facts.schema import Facts
from gresgen.output import OutputChange
from gresgen.util.hostlist import fold


def store_render_and_plan(
    state: RunState, options: dict[str, Any], play: PlayHosts, check: bool, diff: bool
) -> dict[str, Any]:
    """Return the result of gresgen.gpu.render.

    With the option `finish`, it plans again after the installs: it takes back the lines of hosts that failed, and names
    the task prolog if every node now has it.
    """
    if options["finish"] and check:
        return {"changed": False, "catch_up": []}
    facts_dir, consent = os.path.abspath(options["facts_dir"]), Consent.from_options(options)
    reports = _reports_in_play(state, play)
    # Held to the end, so that of two runs at once the later one plans with the facts of both.
    with store.locked(facts_dir) if reports and not check else contextlib.nullcontext():
        known = KnownFleet(state, reports, options["settings"], facts_dir, options["dest"] or None)
        if not known.baselines.facts and not reports:
            raise GresgenError(
                f"{facts_dir}: holds no facts, and this run has collected none, so nothing was written. Check the "
                "folder's name, or run gresgen.gpu.facts on the nodes first"
            )
        if reports:
            new_record.check_settings_are_given(known, consent)
        plan = FleetPlan(known, consent, play, only=options["only"], assume_installed=check)
        installed = new_record.record_for_hosts(plan, plan.hosts_with_prolog(assume_installed=check))
        changes = output_folder.changes(plan, consent)
        stored = _facts_to_store(plan)
        if not check:
            _store(plan, stored, changes, installed)
    result: dict[str, Any] = {
        "changed": bool(changes) or any(_is_news(known, facts) for facts in stored),
        "stored": fold(facts.node for facts in stored),
        "held": fold(plan.held),
        "files": [change.path for change in changes],
        **_hand_out_plans(plan, installed, play, options["finish"], options["only"] is not None),
    }
    if check and (result["changed"] or any(each.has_work for each in plan.host_plans.values())):
        result["warnings"].append(advice.ONLY_A_CHECK)
    if diff:
        result["diff"] = [as_diff(c.path, to_text(c.before or b""), c.after.text if c.after else "") for c in changes]
    return result


def _reports_in_play(state: RunState, play: PlayHosts) -> list[HostReport]:
    """The reports of this play's hosts, and any that no step has dealt with yet. Notes which installs have failed."""
    in_play = play.earlier | play.batch
    reports = [each for each in state.reports() if each.observation and (each.host in in_play or not each.planned)]
    for report in reports:
        plan = state.get(HostPlan, report.host) if report.planned else None
        if plan and (plan.error or (plan.has_work and plan.result is None)):
            report.failure = plan.error or "its install did not end"
    return reports


def _facts_to_store(plan: FleetPlan) -> list[Facts]:
    """The fresh facts that the folder lacks. A held node's are left out, or a later run would give it their lines."""
    stored = plan.known.baselines.folder.facts
    return [facts for name, facts in plan.fresh.items() if name not in plan.held and stored.get(name) != facts]


def _awaits_install(plan: FleetPlan, name: str) -> bool:
    """Whether a node's new facts change other hosts' files, so that they are stored only once the node has its own.

    Otherwise a failed install would leave facts that a later run takes to the controller, and never to the node.
    """
    baselines, report = plan.known.baselines, plan.known.reports[name]
    if plan.known.dest or name not in plan.host_plans or name not in baselines.facts:
        return False
    before, now = (record.shared_facts(facts, ()) for facts in (baselines.facts[name], plan.fresh[name]))
    return before != now and bool(plan.host_plans[name].edits) and not (report.inspection and report.inspection.after)


def _is_news(known: KnownFleet, facts: Facts) -> bool:
    """Whether facts tell more than the installed record did. Filling an empty folder changes nothing."""
    baselines = known.baselines
    shared = record.shared_facts(facts, baselines.named_uuids)
    return facts.node not in baselines.from_record or baselines.entries[facts.node].facts != shared


def _store(plan: FleetPlan, stored: list[Facts], changes: list[OutputChange], installed: InstallRecord) -> None:
    known, folder = plan.known, plan.known.baselines.folder.path
    waiting = {facts.node for facts in stored if _awaits_install(plan, facts.node)}
    for facts in stored:
        if facts.node in waiting:
            plan.host_plans[facts.node].facts_to_store = facts
        else:
            store.write(folder, facts)
    for former in known.names_given_up(plan.held):
        if former in known.baselines.folder.facts:
            store.retire(folder, former)
    output.apply(changes, known.dest or "")
    if known.reports.keys() - plan.held.keys():
        _write_record(folder, new_record.record_for_folder(plan, installed, waiting), known.baselines.folder_record)
        if known.dest:
            _write_record(known.dest, installed, known.output_record)


def _write_record(folder: str, new: InstallRecord, old: InstallRecord) -> None:
    if not old.last_settings or record.encode(new) != record.encode(old):
        os.makedirs(folder, exist_ok=True)
        atomic.write(os.path.join(folder, record.COPY_NAME), record.encode(new).encode())


def _hand_out_plans(
    plan: FleetPlan, installed: InstallRecord, play: PlayHosts, finish: bool, is_partial: bool
) -> dict[str, Any]:
    """Put each host's plan where its install task finds it, and say what the admin must know and do."""
    known, state = plan.known, plan.known.state
    # The hosts that an install task of their own will come to. After the installs, those are the ones that changed.
    own_task = {
        name: report
        for name, report in known.reports.items()
        if (_has_changed(state, report) and report.host in play.batch if finish else not report.planned)
    }
    plans = {} if is_partial else _host_plans(plan, installed, own_task, play)
    waited_for = {host for each in plans.values() for host in each.waits_for if each.has_work}
    catch_up = [
        known.reports[name].host
        for name, each in plans.items()
        if each.has_work and (name not in own_task or known.reports[name].host in waited_for)
    ]
    result: dict[str, Any] = {"catch_up": sorted(catch_up, key=lambda host: host not in waited_for)}
    if not finish:
        result |= advice.tell(plan, installed, plans, play)
    for name, report in known.reports.items():
        if name in plans:
            state.put(report.host, plans[name])
        if not report.planned or report.failure:
            report.planned = True
            state.put(report.host, report)
    return result


def _has_changed(state: RunState, report: HostReport) -> bool:
    plan = state.get(HostPlan, report.host)
    return bool(plan and plan.result and plan.result["changed"])


def _host_plans(
    plan: FleetPlan, installed: InstallRecord, own_task: dict[str, HostReport], play: PlayHosts
) -> dict[str, HostPlan]:
    """The plans of this step. Hosts of earlier batches wait for the last one, but the controller is kept up to date."""
    known, text = plan.known, record.encode(installed)
    plans = {}
    for name, report in known.reports.items():
        is_due = name in own_task or not play.later or report.host in play.batch or report in known.slurm.controllers
        # The controller gets this node's new lines now, so the node must not wait for the last batch.
        is_due |= bool(plan.slurm and name in plan.host_plans and plan.slurm.waits_for(name))
        if report.inspection is None or report.failure or not is_due:
            continue
        if name in plan.host_plans:
            plans[name] = plan.host_plans[name]
            plans[name].edits += plan.host_planner.record_edit(report.inspection.now, text)
            plans[name].has_own_task = name in own_task
            plans[name].facts_dir = known.baselines.folder.path
            plans[name].waits_for = plan.slurm.waits_for(name) if plan.slurm else []
        elif name in own_task:
            cause = plan.held[name]
            plans[name] = HostPlan(
                name, error=None if cause == WAITS_FOR_LATER_BATCH else printable(f"{name}: {cause}")
            )
    return plans
