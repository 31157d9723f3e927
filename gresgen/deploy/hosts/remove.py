"""A removal's visits to a host: the survey, and then the change, once the fleet's step has approved it."""

from typing import Any

import msgspec

from gresgen.common.unfinished import INITRAMFS_MARK, STAGED_LIST
from gresgen.deploy.hosts.install import as_diff
from gresgen.deploy.hosts.remote import Transport, call_agent
from gresgen.deploy.hosts.run_state import HostReport, HostWork, RunState, ahead_of_own_task, carry_out_once
from gresgen.errors import GresgenError
from gresgen.plan.state import record
from gresgen.protocol import RemovalReply, RemovalSurvey
from gresgen.settings.site import Site
from gresgen.targets import boot, modprobe
from gresgen.targets.table import SCHEDULERS


class HostRemoval(HostWork):
    """What to take from one host. Nothing is done until the fleet's step has `approved` it."""

    survey: RemovalSurvey
    approved: bool = False
    # The hosts, Slurm's controllers, on which the removal must have worked first.
    waits_for: list[str] = msgspec.field(default_factory=list)
    refusal_if_busy: str | None = None


def survey_removal(transport: Transport, state: RunState, host: str) -> dict[str, Any]:
    """Ask a host what a removal would change there. It looks for every scheduler's files, whatever the settings."""
    report = state.get(HostReport, host)
    if report is None or report.inspection is None:
        raise GresgenError(f"{host} was not inspected; run gresgen.gpu.facts with `places` first")
    request = {
        "watch": report.inspection.paths.paths_to_inspect(Site(), SCHEDULERS),
        "sysroot": report.request.sysroot,
        "record": record.PATH,
        "slurm_paths": [
            path for path in report.inspection.before.slurm_paths if path in report.inspection.before.files
        ],
    }
    state.put(host, HostRemoval(call_agent(transport, "survey_removal", request, RemovalSurvey)))
    return {"changed": False}


def remove_from_host(
    transport: Transport, state: RunState, host: str, check: bool, diff: bool, rebuilds: bool = False
) -> dict[str, Any]:
    """Carry out a host's removal, once. `rebuilds` is as for install_host()."""
    removal, report = state.get(HostRemoval, host), state.get(HostReport, host)
    if not (removal and removal.approved and report):
        raise GresgenError(f"{host} has no approved removal; run the playbook gresgen.gpu.remove")

    def remove() -> dict[str, Any]:
        _check_controllers(state, removal)
        return _remove(transport, report, removal, check, diff, rebuilds)

    return carry_out_once(state, host, removal, remove)


def remove_ahead(
    transport: Transport, state: RunState, host: str, check: bool, diff: bool, rebuilds: bool = False
) -> dict[str, Any]:
    """Remove from a host in a task that runs once for all. The host's own task tells how it went."""
    return ahead_of_own_task(lambda: remove_from_host(transport, state, host, check, diff, rebuilds))


def _check_controllers(state: RunState, removal: HostRemoval) -> None:
    for host in removal.waits_for:
        if not ((theirs := state.get(HostRemoval, host)) and theirs.result):
            raise GresgenError(
                f"the removal failed on the controller {host}, so nothing was removed here. Mend what {host} reports, "
                "and run the play again"
            )


def _remove(
    transport: Transport, report: HostReport, removal: HostRemoval, check: bool, diff: bool, rebuilds: bool
) -> dict[str, Any]:
    assert report.inspection
    survey = removal.survey
    root, texts = report.inspection.paths.prefix, {edit.path: edit.text for edit in survey.edits}
    reply = RemovalReply([], [])
    changes_options = not root and modprobe.PATH in texts
    is_rebuild_pending = rebuilds and INITRAMFS_MARK in report.inspection.before.files
    if survey.edits or survey.has_links or STAGED_LIST in report.inspection.before.files:
        request = {
            "root": root,
            "edits": msgspec.to_builtins(survey.edits),
            "folders": survey.folders,
            "modes": _modes_of_present_gpus(report, survey),
            "remove_links": survey.has_links,
            "reload_units": not root and any(path.startswith(boot.UNITS) for path in texts),
            "marks_initramfs": rebuilds and changes_options,
            "timeout": report.request.timeout,
            "check": check,
            "look": msgspec.structs.asdict(report.request),
            "refusal_if_busy": removal.refusal_if_busy,
        }
        reply = call_agent(transport, "remove", request, RemovalReply)
    result: dict[str, Any] = {
        "changed": bool(reply.files or reply.actions or is_rebuild_pending),
        "files": [file.path for file in reply.files],
        "actions": reply.actions,
        "rebuild_initramfs": changes_options or is_rebuild_pending,
    }
    if diff:
        result["diff"] = [as_diff(file.path, file.before, texts[file.path]) for file in reply.files]
    return result


def _modes_of_present_gpus(report: HostReport, survey: RemovalSurvey) -> dict[str, dict[str, Any]]:
    """A GPU that is gone, or whose driver does not answer, has no mode to set."""
    present = {gpu.get("pci") for gpu in (report.observation or {}).get("gpus", ()) if gpu.get("compute_mode")}
    return {kind: {pci: modes[pci] for pci in modes.keys() & present} for kind, modes in survey.modes.items()}
