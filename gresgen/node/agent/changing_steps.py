"""The agent's steps that change a host. A play that only reads does not send them."""

import contextlib
import os
from typing import Any, Dict, List

from gresgen.common.unfinished import INITRAMFS_MARK
from gresgen.node.agent import survey
from gresgen.node.agent.file_reading import InstallError
from gresgen.node.agent.reading_steps import observe
from gresgen.node.shared.deadline import run_with_timeout

SYSTEMD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def install(request: Dict[str, Any]) -> Dict[str, Any]:
    from gresgen.node.agent import file_install, loaded_note, undo_notes

    _refuse_if_busy(request)
    _mark_initramfs(request)
    reply: Dict[str, Any] = {"actions": []}
    notes = undo_notes.edits_for_notes(request["root"], request["edits"], request["gpus"])

    def prepare(staged: Dict[str, str]) -> None:
        if request["run_boot"]:
            reply["actions"] = _prepare_gpus(request, staged)
        if request["loaded_note"]:
            # Before any file is replaced, so that a killed run has noted it too.
            loaded_note.write(request["root"], **request["loaded_note"])

    try:
        changed = file_install.apply(request["root"], notes + request["edits"], request["check"], prepare)
    except InstallError:
        if reply["actions"]:
            # The old files are back, so the links and modes must follow them again.
            with contextlib.suppress(InstallError, OSError, ValueError):
                _prepare_gpus(request, {})
        raise
    _reload_units(request)
    changed = [file for file in changed if all(file["path"] != note["path"] for note in notes)]
    reply["files"] = changed if request["diff"] else [dict(file, before="") for file in changed]
    found = survey.survey(request["look"]["watch"], request["look"]["sysroot"])
    reply.update(texts=found.pop("texts"), survey=found)
    if reply["actions"]:
        # The modes are facts too.
        reply["observation"] = observe(request["look"])
    return reply


def survey_removal(request: Dict[str, Any]) -> Dict[str, Any]:
    from gresgen.node.agent import removal

    return removal.survey_removal(request)


def remove(request: Dict[str, Any]) -> Dict[str, Any]:
    from gresgen.node.agent import loaded_note, removal

    _refuse_if_busy(request)
    _mark_initramfs(request)
    reply = removal.remove(request)
    if not request["check"]:
        loaded_note.remove(request["root"])
    # No unit is stopped: systemd would stop the scheduler's daemon, which requires ours, along with it.
    _reload_units(request)
    return reply


def rollout(request: Dict[str, Any]) -> Any:
    from gresgen.node.agent.rollout import perform

    return perform(request)


def _mark_initramfs(request: Dict[str, Any]) -> None:
    """The mark comes before the module options, so that no interruption leaves them without a rebuild."""
    if request["marks_initramfs"] and not request["check"]:
        with open(request["root"] + INITRAMFS_MARK, "w") as mark:
            mark.write("The next play of gresgen rebuilds the initramfs, and deletes this file.\n")


def _refuse_if_busy(request: Dict[str, Any]) -> None:
    if request["refusal_if_busy"]:
        from gresgen.node.agent import torque_jobs

        torque_jobs.refuse_if_busy(request["look"], request["refusal_if_busy"])


def _reload_units(request: Dict[str, Any]) -> None:
    if request["reload_units"] and not request["check"] and os.path.isdir("/run/systemd/system"):
        _run(["systemctl", "daemon-reload"], "the files are changed, but systemctl daemon-reload failed")


def _prepare_gpus(request: Dict[str, Any], staged: Dict[str, str]) -> List[str]:
    """Make the links, set the modes and check the node, before any file is replaced: gres.conf may name the links."""
    from gresgen.node.boot import check

    program = staged.get(request["run_boot"], request["run_boot"])
    _run(["/bin/sh", program, "--help"], "nothing was installed, as gresgen-boot finds no python3 on systemd's PATH")
    outcome = check.run(
        request["look"]["timeout"],
        force_modes=request["force_modes"],
        staged=staged,
        awaits_tool=request["awaits_tool"],
    )
    if outcome.problems:
        raise InstallError(f"nothing was installed: {'; '.join(outcome.problems)}")
    return outcome.changes


def _run(command: List[str], failure: str) -> None:
    import subprocess

    quiet = subprocess.DEVNULL
    if subprocess.call(command, stdin=quiet, stdout=quiet, stderr=quiet, env={"PATH": SYSTEMD_PATH}):
        raise InstallError(failure)


def set_modes(request: Dict[str, Any]) -> Dict[str, Any]:
    from gresgen.node.shared import modes

    arguments = request["compute"], request["persistence"], request["check"]
    outcome = dict(run_with_timeout(request["timeout"], lambda: modes.set_modes(*arguments)))
    outcome["stopped_by"] = outcome.pop("error")
    return outcome


STEPS = {step.__name__: step for step in (install, set_modes, survey_removal, remove, rollout)}
