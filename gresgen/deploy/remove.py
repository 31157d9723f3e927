"""The remove playbook's steps: survey each host, judge the result for the fleet, and then change each host."""

import contextlib
import os
from typing import Any

import msgspec

from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.deploy import record, torque_jobs
from gresgen.deploy.advice import ADVICE
from gresgen.deploy.host_plan import needs_restart
from gresgen.deploy.host_work import ahead_of_own_task, carry_out_once
from gresgen.deploy.install import as_diff
from gresgen.deploy.known_fleet import KnownFleet
from gresgen.deploy.options import Consent, PlayHosts
from gresgen.deploy.plan_text import by_cause, describe_changes
from gresgen.deploy.protocol import RemovalReply, RemovalSurvey
from gresgen.deploy.remote import Transport, call_agent
from gresgen.deploy.removal_review import RemovalReview, names_path
from gresgen.deploy.run_state import HostReport, HostWork, RunState
from gresgen.errors import GresgenError, printable
from gresgen.facts import baseline
from gresgen.facts.schema import Facts
from gresgen.normalize.fleet import normalize
from gresgen.normalize.model import Node
from gresgen.targets import boot, modprobe, torque
from gresgen.targets.slurm.task_prolog import PROLOG
from gresgen.targets.table import SCHEDULERS

MAX_REFUSALS = 10
_MISBOUND = "the earlier files may bind jobs wrongly. After the removal, gresgen.gpu.audit tells whether they do"


class HostRemoval(HostWork):
    """What to take from one host. Nothing is done until the fleet's step has `approved` it."""

    survey: RemovalSurvey
    approved: bool = False


def survey_removal(transport: Transport, state: RunState, host: str) -> dict[str, Any]:
    """Ask a host what a removal would change there. It looks for every scheduler's files, whatever the settings."""
    report = state.get(HostReport, host)
    if report is None or report.inspection is None:
        raise GresgenError(f"{host} was not inspected; run gresgen.gpu.facts with `places` first")
    request = {
        "watch": report.inspection.paths.paths_to_inspect(SCHEDULERS),
        "sysroot": report.request.sysroot,
        "record": record.PATH,
        "slurm_paths": [path for path in report.inspection.before.slurm_paths if path in report.inspection.now.files],
    }
    state.put(host, HostRemoval(call_agent(transport, "survey_removal", request, RemovalSurvey)))
    return {"changed": False}


def plan_removal(state: RunState, options: dict[str, Any], play: PlayHosts, check: bool) -> dict[str, Any]:
    """Approve the removal on all hosts, or raise GresgenError with each line that stands against it."""
    reports = [report for report in state.reports() if report.observation and report.inspection]
    known = KnownFleet(state, reports, options["settings"], options["facts_dir"])
    removals = {name: each for name, report in known.reports.items() if (each := state.get(HostRemoval, report.host))}
    fleet = normalize(_best_facts(known).values(), known.site)
    review = RemovalReview(known, fleet, {name: each.survey for name, each in removals.items()}, play)
    review.refuse_unless_allowed(Consent.from_options(options))
    if refusals := review.describe_refusals():
        said = ". ".join(refusals[:MAX_REFUSALS])
        raise GresgenError(printable(f"Nothing was removed, on any host. {said}."))
    controllers = [report.host for report in known.slurm.controllers if report.node in removals]
    warnings = by_cause(dict.fromkeys(review.nodes_to_drain, ADVICE["drain"]))
    warnings += by_cause(dict.fromkeys(review.misbound, _MISBOUND))
    advice: dict[str, dict[str, str]] = {}
    for name, removal in removals.items():
        report = known.reports[name]
        kept = _keep_what_slurmd_uses(known, report, removal.survey)
        kept += _spare_torque_jobs(fleet.nodes.get(name), report, removal)
        for text in [] if removal.error else [*kept, *_advice(removal.survey)]:
            advice.setdefault(text, {})[name] = text
        removal.approved, removal.waits_for = True, [] if report.host in controllers else controllers
        state.put(report.host, removal)
    has_work = any(removal.survey.edits and not removal.error for removal in removals.values())
    return {
        "changed": has_work and _forget_install([options["facts_dir"], options["dest"]], check),
        "first": controllers,
        "plan": describe_changes(review.changes),
        "warnings": [*warnings, *(line for causes in advice.values() for line in by_cause(causes))],
    }


def _best_facts(known: KnownFleet) -> dict[str, Facts]:
    """Each node's hardware as it is now. A node with a fault is judged by its baseline."""
    facts = dict(known.baselines.facts)
    for name, report in known.reports.items():
        with contextlib.suppress(GresgenError):
            if sound := baseline.evaluate(known.baseline_of(name), report.facts()).facts:
                facts[name] = sound
    return facts


def _keep_what_slurmd_uses(known: KnownFleet, report: HostReport, survey: RemovalSurvey) -> list[str]:
    """Leave the prolog and the links for a slurmd that may have read files which name them. Return the advice."""
    copy = known.slurm.copy_on(report)
    if survey.changed_since_slurmd is None:
        return []

    def may_name(path: str, in_slurm_conf: bool) -> bool:
        if copy is None:
            return True
        view = copy.installed
        sources = [each for each in view.sources if (each in view.slurm_sources) == in_slurm_conf]
        return any(each.path in (survey.changed_since_slurmd or ()) or names_path(each.text, path) for each in sources)

    kept = []
    if any(edit.path == PROLOG for edit in survey.edits) and may_name(PROLOG, in_slurm_conf=True):
        # The notes stay with it, since they name its folder.
        survey.edits = [edit for edit in survey.edits if edit.path not in (PROLOG, survey.notes_path)]
        kept.append(PROLOG)
    if survey.has_links and may_name(STABLE_FOLDER, in_slurm_conf=False):
        survey.has_links = False
        kept.append(STABLE_FOLDER)
    return [
        f"the running slurmd may still need {path} for its jobs, so that stays. After you have restarted "
        "slurmd, run the play again to remove it"
        for path in kept
    ]


def _spare_torque_jobs(node: Node | None, report: HostReport, removal: HostRemoval) -> list[str]:
    """Refuse to renumber the GPUs under running jobs, and leave them the wrapper of pbsdsh. Return the advice."""
    assert report.inspection
    survey, advice = removal.survey, []
    changed = {edit.path: edit.text for edit in survey.edits}
    change = node and torque_jobs.JobFilesChange(node.hardware, report.inspection.paths, survey.torque, changed)
    # Without facts, nothing shows that the hook leaves the numbers alone.
    if change.renumbers() if change else torque.HOOK in changed:
        removal.refusal_if_busy = torque_jobs.BUSY
        removal.error = f"{report.node}: {torque_jobs.BUSY}" if survey.torque.has_jobs else None
    if change and change.renumbers_at_restart():
        advice.append(torque_jobs.RESTART_WHILE_IDLE)
    if survey.torque.has_jobs and torque.PBSDSH in changed:
        # The notes stay with it, since they name its folder.
        survey.edits = [edit for edit in survey.edits if edit.path not in (torque.PBSDSH, survey.notes_path)]
        advice.append(torque_jobs.WRAPPER_STAYS)
    return advice


def _advice(survey: RemovalSurvey) -> list[str]:
    paths = {edit.path for edit in survey.edits}
    advice = []
    backups = {edit.restores for edit in survey.edits}
    if needs_restart(paths - backups - {survey.notes_path}):
        advice.append(ADVICE["restart"])
    if modprobe.PATH in paths:
        advice.append("reboot them once they are idle. Until then, the driver keeps the options that gresgen set")
    if f"{boot.UNITS}/{boot.MPS_UNIT}" in paths:
        advice.append(f"jobs may be using MPS, so {boot.MPS_UNIT} runs on until you stop it or reboot")
    if paths:
        advice += [
            f"gresgen 0.1.0 kept no copy of {path}. If it merged lines into that file, take them out by hand"
            for path in survey.not_noted
        ]
    return advice


def _forget_install(folders: list[str | None], check: bool) -> bool:
    """Delete the copies of the record, and return whether there was one. Hosts that keep gresgen have their own."""
    paths = [path for folder in folders if folder and os.path.exists(path := os.path.join(folder, record.COPY_NAME))]
    for path in [] if check else paths:
        os.unlink(path)
    return bool(paths)


def remove_from_host(transport: Transport, state: RunState, host: str, check: bool, diff: bool) -> dict[str, Any]:
    """Carry out a host's removal, once."""
    removal, report = state.get(HostRemoval, host), state.get(HostReport, host)
    if not (removal and removal.approved and report):
        raise GresgenError(f"{host} has no approved removal; run the playbook gresgen.gpu.remove")

    def remove() -> dict[str, Any]:
        _check_controllers(state, removal)
        return _remove(transport, report, removal, check, diff)

    return carry_out_once(state, host, removal, remove)


def remove_ahead(transport: Transport, state: RunState, host: str, check: bool, diff: bool) -> dict[str, Any]:
    """Remove from a host in a task that runs once for all. The host's own task tells how it went."""
    return ahead_of_own_task(lambda: remove_from_host(transport, state, host, check, diff))


def _check_controllers(state: RunState, removal: HostRemoval) -> None:
    for host in removal.waits_for:
        if not ((theirs := state.get(HostRemoval, host)) and theirs.result):
            raise GresgenError(
                f"the removal failed on the controller {host}, so nothing was removed here. Mend what {host} reports, "
                "and run the play again"
            )


def _remove(transport: Transport, report: HostReport, removal: HostRemoval, check: bool, diff: bool) -> dict[str, Any]:
    assert report.inspection
    survey = removal.survey
    root, texts = report.inspection.paths.prefix, {edit.path: edit.text for edit in survey.edits}
    reply = RemovalReply([], [])
    if survey.edits or survey.has_links:
        request = {
            "root": root,
            "edits": msgspec.to_builtins(survey.edits),
            "folders": survey.folders,
            "modes": _modes_of_present_gpus(report, survey),
            "remove_links": survey.has_links,
            "reload_units": not root and any(path.startswith(boot.UNITS) for path in texts),
            "timeout": report.request.timeout,
            "check": check,
            "look": msgspec.structs.asdict(report.request),
            "refusal_if_busy": removal.refusal_if_busy,
        }
        reply = call_agent(transport, "remove", request, RemovalReply)
    result: dict[str, Any] = {
        "changed": bool(reply.files or reply.actions),
        "files": [file.path for file in reply.files],
        "actions": reply.actions,
        "rebuild_initramfs": not root and modprobe.PATH in texts,
    }
    if diff:
        result["diff"] = [as_diff(file.path, file.before, texts[file.path]) for file in reply.files]
    return result


def _modes_of_present_gpus(report: HostReport, survey: RemovalSurvey) -> dict[str, dict[str, Any]]:
    """A GPU that is gone, or whose driver does not answer, has no mode to set."""
    present = {gpu.get("pci") for gpu in (report.observation or {}).get("gpus", ()) if gpu.get("compute_mode")}
    return {kind: {pci: modes[pci] for pci in modes.keys() & present} for kind, modes in survey.modes.items()}
