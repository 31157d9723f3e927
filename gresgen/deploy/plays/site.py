"""The one step for the whole fleet of a play that installs: plan, store the facts, and hand each host its plan."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from gresgen import output
from gresgen.common.content import digest, to_bytes, to_text
from gresgen.deploy.hosts.install import as_diff, needs_install_task
from gresgen.deploy.hosts.run_state import HostInstall, HostReport, RunState
from gresgen.deploy.options import consent_from
from gresgen.deploy.read_fleet import read_fleet
from gresgen.deploy.records import approved_lines, folders, output_folder
from gresgen.errors import GresgenError
from gresgen.facts import accepted, store
from gresgen.facts.schema import Facts
from gresgen.output import OutputChange
from gresgen.plan.causes import InstallCause
from gresgen.plan.consent import check_settings_are_current, check_settings_are_given
from gresgen.plan.in_service import needs_to_be_drained
from gresgen.plan.install import advice, new_record
from gresgen.plan.install.fleet import FleetPlan, plan_fleet
from gresgen.plan.install.host_files import HostPlan
from gresgen.plan.install.missing_nodes import check_controller_gets_nodes
from gresgen.plan.state import record
from gresgen.plan.state.host import Host, PlayHosts
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.record import InstallRecord
from gresgen.plan.wording import nodes_by_code, point_to_refusals
from gresgen.protocol import Edit
from gresgen.util.hostlist import fold


def prepare_install(
    state: RunState, options: dict[str, Any], play: PlayHosts, check: bool, diff: bool
) -> dict[str, Any]:
    """Return the result of gresgen.gpu.render.

    With the option `finish`, it plans again after the installs: it takes back the lines of hosts that failed, and names
    the task prolog if every node now has it.
    """
    if options["finish"] and check:
        return {"changed": False, "catch_up": []}
    facts_dir, reports = os.path.abspath(options["facts_dir"]), _reports_in_play(state, play)
    # Held to the end, so that of two runs at once the later one plans with the facts of both.
    with store.locked(facts_dir) if reports and not check else contextlib.nullcontext():
        known = read_fleet(state, reports, play, options["settings"], facts_dir, options["dest"] or None)
        plan = plan_install(known, options, check)
        installed, changes = new_record.record_of_fleet(plan), output_folder.changes(plan)
        if not check:
            store_plan(plan, changes, installed)
    installs = {} if options["only"] else host_installs(state, plan, installed, options["finish"])
    _hand_out(state, known, reports, installs)
    result = _result(plan, changes, diff) | {"catch_up": _hosts_to_install_first(known, installs)}
    work_of = {known.hosts[name].name: work for name, work in installs.items()}
    result["has_work"] = any(needs_install_task(work_of.get(report.host), report) for report in reports)
    result["refusals"] = advice.refusals(plan, installs.keys() if options["finish"] else None)
    if not options["finish"]:
        told = advice.advise(plan, installed, installs.keys())
        result |= {"plan": told.plan, "warnings": told.warnings, "dangers": told.dangers}
        result |= {need: fold(nodes) for need, nodes in told.needs.items()}
    if check and (result["changed"] or any(each.plan.has_work for each in installs.values())):
        result["warnings"].append(advice.ONLY_A_CHECK)
    return result


def _result(plan: FleetPlan, changes: list[OutputChange], diff: bool) -> dict[str, Any]:
    stored = _facts_to_store(plan)
    result: dict[str, Any] = {
        "changed": bool(changes or approved_lines.to_store(plan))
        or any(_is_news(plan.known, facts) for facts in stored),
        "stored": fold(facts.node for facts in stored),
        "held": fold(plan.holds),
        "holds": nodes_by_code(plan.holds),
        "files": [change.path for change in changes],
    }
    if diff:
        result["diff"] = [as_diff(c.path, to_text(c.before or b""), c.after.text if c.after else "") for c in changes]
    return result


def _reports_in_play(state: RunState, play: PlayHosts) -> list[HostReport]:
    """The reports of this play's hosts, and any that no step has dealt with yet. Notes which installs have failed."""
    in_play = play.earlier | play.batch
    reports = [each for each in state.reports() if each.observation and (each.host in in_play or not each.planned)]
    for report in reports:
        install = state.get(HostInstall, report.host) if report.planned else None
        if install and (install.error or (install.plan.has_work and install.result is None)):
            report.failure = install.error or "its install did not end"
    return reports


def plan_install(
    known: KnownFleet, options: dict[str, Any], check: bool, is_in_service: Callable[[str], bool] | None = None
) -> FleetPlan:
    """A rollout gives its own `is_in_service`, which gresgen_allow does not lift."""
    consent = consent_from(options)
    is_in_service = is_in_service or needs_to_be_drained(known, consent)
    if known.hosts:
        check_settings_are_given(known, consent)
        check_settings_are_current(known, consent)
        check_controller_gets_nodes(known)
    elif not known.baselines.facts:
        raise GresgenError(
            f"{known.baselines.folder.path}: holds no facts, and this run has collected none, so nothing was written. "
            "Check the folder's name, or run gresgen.gpu.facts on the nodes first"
        )
    return plan_fleet(known, consent, only=options["only"], assume_installed=check, is_in_service=is_in_service)


def _facts_to_store(plan: FleetPlan) -> list[Facts]:
    """The fresh facts that the folder lacks. A held node's are left out, or a later run would give it their lines."""
    return [facts for name, facts in plan.fresh.items() if plan.known.baselines.folder.facts.get(name) != facts]


def _is_news(known: KnownFleet, facts: Facts) -> bool:
    """Whether facts tell more than the installed record did. Filling an empty folder changes nothing."""
    baselines = known.baselines
    shared = record.shared_facts(facts, baselines.named_uuids)
    return facts.node not in baselines.from_record or baselines.entries[facts.node].facts != shared


def _awaits_install(plan: FleetPlan, name: str) -> bool:
    """Whether a node's new facts change other hosts' files, so that they are stored only once the node has its own.

    Otherwise a failed install would leave facts that a later run takes to the controller, and never to the node.
    """
    known, host_plan = plan.known, plan.hosts.by_node.get(name)
    if known.output_folder or not (host_plan and host_plan.edits) or known.hosts[name].was_changed:
        return False
    before, now = known.baselines.facts.get(name), plan.fresh[name]
    return before is not None and record.shared_facts(before, ()) != record.shared_facts(now, ())


def store_plan(plan: FleetPlan, changes: list[OutputChange], installed: InstallRecord) -> None:
    known, folder, stored = plan.known, plan.known.baselines.folder, _facts_to_store(plan)
    waiting = {facts.node for facts in stored if _awaits_install(plan, facts.node)}
    for facts in stored:
        accepted.remember(folder.path, known.baseline_of(facts.node), facts)
        if facts.node not in waiting:
            store.write(folder.path, facts)
    for former in known.names_given_up(plan.holds) & folder.facts.keys():
        store.retire(folder.path, former)
    approved_lines.store(plan)
    output.apply(changes, known.output_folder or "")
    if plan.attempt.active:
        folders.write_record_copy(folder.path, new_record.record_for_folder(plan, installed, waiting), folder.record)
        if known.output_folder:
            folders.write_record_copy(known.output_folder, installed, known.output_record)


def host_installs(state: RunState, plan: FleetPlan, installed: InstallRecord, finish: bool) -> dict[str, HostInstall]:
    """The work of this step. Hosts of earlier batches wait for the last one, but the controller is kept up to date."""
    known = plan.known
    records = new_record.records_for_hosts(plan, installed, plan.hosts.by_node)
    installs = {}
    for name, host in known.inspected.items():
        has_own_task, host_plan = _has_own_task(state, host, known.play, finish), plan.hosts.by_node.get(name)
        if host_plan and (has_own_task or _is_due(host, host_plan, known.play)):
            for key in filter(None, (edit.new_digest for edit in host_plan.edits)):
                state.keep_text(plan.hosts.texts[key])
            installs[name] = HostInstall(
                name,
                replace(host_plan, edits=host_plan.edits + _record_edits(state, host, records[name])),
                known.baselines.folder.path,
                facts_to_store=plan.fresh[name] if _awaits_install(plan, name) else None,
                has_own_task=has_own_task,
                is_loaded=not (host.owes or host.was_changed),
            )
        elif name in plan.holds and has_own_task and not host.failure:
            holds = plan.holds[name]
            only_waits = all(hold.cause is InstallCause.LATER_BATCH for hold in holds)
            installs[name] = HostInstall(name, HostPlan(), error=None if only_waits else point_to_refusals(name, holds))
    return installs


def _has_own_task(state: RunState, host: Host, play: PlayHosts, finish: bool) -> bool:
    """Whether an install task on the host itself will come. After the installs, it comes to those that changed."""
    if not finish:
        return not host.was_planned
    install = state.get(HostInstall, host.name)
    return bool(install and install.result and install.result["changed"]) and host.name in play.batch


def _is_due(host: Host, plan: HostPlan, play: PlayHosts) -> bool:
    # The controller gets this node's new lines now, so a node that waits for it must not wait for the last batch too.
    return not play.later or host.name in play.batch or host.slurm.is_controller or bool(plan.waits_for)


def _record_edits(state: RunState, host: Host, text: str) -> tuple[Edit, ...]:
    """The edit that brings a host's record up to date. A damaged record is replaced too."""
    expected = host.now.files[record.PATH].digest if record.PATH in host.now.files else None
    return () if expected == digest(to_bytes(text)) else (Edit(record.PATH, state.keep_text(text), expected, 0o644),)


def _hand_out(state: RunState, known: KnownFleet, reports: list[HostReport], installs: dict[str, HostInstall]) -> None:
    """Put each host's work where its install task finds it."""
    node_of = {host.name: name for name, host in known.hosts.items()}
    for report in reports:
        if node_of[report.host] in installs:
            state.put(report.host, installs[node_of[report.host]])
        if not report.planned or report.failure:
            state.put(report.host, replace(report, node=node_of[report.host], planned=True))


def _hosts_to_install_first(known: KnownFleet, installs: dict[str, HostInstall]) -> list[str]:
    """The controllers that other hosts wait for, and then the hosts to which no task of their own will come."""
    with_work = {known.hosts[name].name: each for name, each in installs.items() if each.plan.has_work}
    waited_for = {host for each in with_work.values() for host in each.plan.waits_for}
    first = [host for host, each in with_work.items() if host in waited_for or not each.has_own_task]
    return sorted(first, key=lambda host: host not in waited_for)
