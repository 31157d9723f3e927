"""A play's second visit to a host, made only if its plan has work."""

import functools
from typing import Any

import msgspec

from gresgen.common.unfinished import INITRAMFS_MARK, STAGED_LIST
from gresgen.deploy.hosts.collect import keep_texts
from gresgen.deploy.hosts.loaded_note import note_for
from gresgen.deploy.hosts.remote import Transport, call_agent
from gresgen.deploy.hosts.run_state import (
    HostInstall,
    HostReport,
    Inspection,
    RunState,
    ahead_of_own_task,
    carry_out_once,
)
from gresgen.errors import GresgenError
from gresgen.facts import baseline, store
from gresgen.node.agent.undo_notes import HOST_NOTES, MERGE_NOTES_ENDING
from gresgen.plan.state import record
from gresgen.protocol import InstallReply

# Our programs and notes, whose text tells an admin nothing. In an output folder, nodes/NAME stands before each path.
_SHOWN_IN_ONE_LINE = ("/gresgen-boot", "/gresgen-bind", record.PATH, HOST_NOTES, MERGE_NOTES_ENDING)


def install_host(
    transport: Transport, state: RunState, host: str, check: bool, diff: bool, rebuilds: bool = False
) -> dict[str, Any]:
    """Carry out a host's plan, once. Returns the result of gresgen.gpu.install.

    `rebuilds` says that the role's handler rebuilds the initramfs when the result asks for that.
    """
    work, report = state.get(HostInstall, host), state.get(HostReport, host)
    if work is None or report is None or report.inspection is None:
        raise GresgenError(f"{host} has no plan; run gresgen.gpu.facts with `places`, and then gresgen.gpu.render")
    inspection = report.inspection
    result: dict[str, Any] = {"changed": False, "files": [], "backups": [], "actions": []}
    result |= {f"{need}_required": need in work.plan.needs for need in ("drain", "restart", "reboot")}
    result["changed"] = rebuilds and INITRAMFS_MARK in inspection.before.files
    result["rebuild_initramfs"] = work.plan.rebuild_initramfs or result["changed"]
    if not _needs_visit(work, inspection):
        return result

    def install() -> dict[str, Any]:
        _check_controllers(state, work)
        done = _install(transport, state, report, inspection, work, check, diff, rebuilds)
        return result | done | {"changed": result["changed"] or done["changed"]}

    return carry_out_once(state, host, work, install)


def _needs_visit(work: HostInstall, inspection: Inspection) -> bool:
    return bool(work.plan.has_work or work.error or STAGED_LIST in (inspection.after or inspection.before).files)


def needs_install_task(work: HostInstall | None, report: HostReport) -> bool:
    """Whether install_host() would change the host, fail it, or ask for a new initramfs."""
    if work is None or report.inspection is None:
        return True
    rebuilds = work.plan.rebuild_initramfs or INITRAMFS_MARK in report.inspection.before.files
    return rebuilds or _needs_visit(work, report.inspection)


def install_ahead(
    transport: Transport, state: RunState, host: str, check: bool, diff: bool, rebuilds: bool = False
) -> dict[str, Any]:
    """Install on a host from a task that runs once for all. The host's own task, if one comes, tells the result."""
    work = state.get(HostInstall, host)
    install = functools.partial(install_host, transport, state, host, check, diff, rebuilds)
    return ahead_of_own_task(install) if work and work.has_own_task else install()


def _check_controllers(state: RunState, work: HostInstall) -> None:
    for host in work.plan.waits_for:
        if (theirs := state.get(HostInstall, host)) and theirs.error:
            raise GresgenError(
                f"{work.node}: its Slurm lines change, and the controller {host} did not get them, so nothing was "
                f"installed here. Mend what {host} reports, and run the play again"
            )


def _install(
    transport: Transport,
    state: RunState,
    report: HostReport,
    inspection: Inspection,
    work: HostInstall,
    check: bool,
    diff: bool,
    rebuilds: bool,
) -> dict[str, Any]:
    plan = work.plan
    texts = {edit.path: edit.new_digest and state.text(edit.new_digest) for edit in plan.edits}
    request = {
        "root": inspection.paths.prefix,
        "edits": [msgspec.structs.asdict(edit) | {"text": texts[edit.path]} for edit in plan.edits],
        "loaded_note": note_for(state, inspection, plan.edits, work.is_loaded),
        "gpus": (report.observation or {}).get("gpus", []),
        "check": check,
        "diff": diff,
        "look": msgspec.structs.asdict(report.request),
        "refusal_if_busy": plan.refusal_if_busy,
        "run_boot": plan.run_boot,
        "force_modes": plan.force_modes,
        "awaits_tool": plan.awaits_tool,
        "reload_units": plan.reload_units,
        "marks_initramfs": rebuilds and plan.rebuild_initramfs,
    }
    reply = call_agent(transport, "install", request, InstallReply)
    if not check:
        keep_texts(transport, state, inspection.paths.prefix, reply.survey, reply.texts)
        inspection.after, report.observation = reply.survey, reply.observation or report.observation
        state.put(report.host, report)
    if work.facts_to_store and not check:
        with store.locked(work.facts_dir):
            store.write(work.facts_dir, work.facts_to_store)
    if reply.observation:
        baseline.record(work.facts_dir, report.facts(work.node))
    result: dict[str, Any] = {
        "changed": bool(reply.files or reply.actions or (check and plan.run_boot)),
        "files": [file.path for file in reply.files],
        "backups": [file.backup for file in reply.files if file.backup],
        "actions": reply.actions,
    }
    if diff:
        result["diff"] = [as_diff(file.path, file.before, texts.get(file.path)) for file in reply.files]
    return result


def as_diff(path: str, before: str | None, after: str | None) -> dict[str, str]:
    """One file's change in the form that Ansible's --diff prints. Files that only gresgen reads get one line."""
    sides = {"before": before or "", "after": after or ""}
    if path.endswith(_SHOWN_IN_ONE_LINE):
        return {"prepared": f"{path} is {'written' if after else 'removed'}\n"}
    readable = {side: text.encode("utf-8", "replace").decode() for side, text in sides.items()}
    return {"before_header": path, "after_header": path, **readable}
