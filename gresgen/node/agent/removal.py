"""Find what gresgen has put on a host, and take it away. The controller judges the result between the two steps."""

import contextlib
import os
import re
from typing import Any, Dict, List, Optional

from gresgen.common.content import to_bytes
from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.common.ownership import is_ours
from gresgen.common.unfinished import TASKS_MARK
from gresgen.node.agent import file_install, survey, torque_jobs, undo_notes
from gresgen.node.agent.file_reading import InstallError, resolve
from gresgen.node.agent.shared_folders import may_be_shared
from gresgen.node.agent.undo_notes import HOST_NOTES, edit_for, read_text
from gresgen.node.agent.unmerge import SiteEditedOurLines, unmerge
from gresgen.node.shared import slurmd
from gresgen.node.shared.deadline import DriverCallFailed, run_with_timeout
from gresgen.node.shared.sysroot import Sysroot

# No site has these folders but for us, so they go even where no install noted them.
_OUR_FOLDER = re.compile(r"/etc/gresgen|/etc/systemd/system/[^/]+\.d")
ATTEMPTS = 3


def survey_removal(request: Dict[str, Any]) -> Dict[str, Any]:
    """What a removal would do. gresgen.protocol.RemovalSurvey describes the result."""
    watch = request["watch"]
    root, notes = watch["root"], undo_notes.read_host_notes(watch["root"])
    merged = [path for pattern in watch["merged"] for path in survey.paths_named(root, pattern)]
    edits: List[Dict[str, Any]] = []
    # Each unit goes before the files that it needs.
    for path in dict.fromkeys([*reversed(watch["managed"]), *merged, *notes["files"]]):
        edits += _undo_file(root, path, watch["unmarked_shapes"])
    records = (TASKS_MARK, request["record"], HOST_NOTES)
    edits += [edit_for(root, path, None) for path in records if os.path.exists(root + path)]
    paths = [edit["path"] for edit in edits]
    folders = {*notes["folders"], *filter(_OUR_FOLDER.fullmatch, map(os.path.dirname, [*paths, HOST_NOTES]))}
    slurm_texts = survey.slurm_texts_after(watch, {edit["path"]: edit["text"] for edit in edits})
    return {
        "edits": edits,
        "folders": sorted(folders, reverse=True),
        "modes": {} if root else _earlier_modes(notes),
        "has_links": not root and os.path.isdir(STABLE_FOLDER),
        "not_noted": [] if notes["is_complete"] else [path for path in merged if os.path.exists(root + path)],
        "notes_path": HOST_NOTES,
        "included": {path: text for path, text in slurm_texts.items() if text and path not in request["slurm_paths"]},
        "changed_since_slurmd": _changed_since_slurmd(root, request["sysroot"], request["slurm_paths"]),
        "may_share_slurm_files": may_be_shared(root, f"{watch['slurm_folder']}/gres.conf"),
        "torque": torque_jobs.survey(watch, request["sysroot"]),
    }


def _undo_file(root: str, path: str, unmarked_shapes: List[str]) -> List[Dict[str, Any]]:
    text, merges = read_text(root, path), undo_notes.read_merges(root, path)
    if merges:
        notes_path = undo_notes.merge_notes_path(root, path)
        try:
            for before, after in reversed(merges):
                text = unmerge(before, after, text)
        except SiteEditedOurLines as error:
            raise InstallError(
                f"{path} was edited where gresgen wrote {str(error)[:200]!r}, so nothing was removed from this host. "
                f"{notes_path} has the text before and after gresgen's edit. Undo that edit by hand, delete "
                "that file, and run again"
            ) from error
        return [edit_for(root, path, text), edit_for(root, notes_path, None)]
    if text is None or not is_ours(to_bytes(text), unmarked_shapes):
        return []
    backups = _backups(root, path)
    if not backups:
        return [dict(edit_for(root, path, None), is_program=bool(os.stat(root + path).st_mode & 0o100))]
    earlier = read_text(root, backups[-1])
    copies = [edit_for(root, backup, None) for backup in backups if read_text(root, backup) == earlier]
    return [dict(edit_for(root, path, earlier), restores=backups[-1]), *copies]


def _backups(root: str, path: str) -> List[str]:
    """The backups of the files that ours replaced, oldest first."""
    found = file_install.backups_of(file_install.backed_up_as(root, path)) or file_install.backups_of(
        resolve(root, path)
    )
    return [undo_notes.without_root(root, backup) for backup in found]


def _earlier_modes(notes: Dict[str, Any]) -> Dict[str, Dict[str, Any]]:
    """The modes to go back to. A compute mode that no install noted goes back to the driver's default."""
    compute = dict.fromkeys(undo_notes.installed_boot_conf("").compute_modes, "default")
    return {"compute": {**compute, **notes["compute_mode"]}, "persistence": notes["persistence_mode"]}


def _changed_since_slurmd(root: str, sysroot: str, paths: List[str]) -> Optional[List[str]]:
    """The files that changed after the running slurmd last read them; None if none runs."""
    reading = slurmd.last_reading(Sysroot(root or sysroot))
    return None if reading is None else [path for path in paths if reading.is_before(root + path)]


def remove(request: Dict[str, Any]) -> Dict[str, Any]:
    """Set the modes back and change the files, all or nothing. Then take the links and the empty folders away."""
    root, check = request["root"], request["check"]
    changes = _set_modes(request["modes"], request["timeout"], check)
    try:
        files = _change_files(root, request["edits"], check)
    except (InstallError, OSError):
        with contextlib.suppress(InstallError):
            _set_modes(_modes_before(changes), request["timeout"], check)
        raise
    actions = ["{setting} of GPU {pci}: {before} becomes {after}".format(**change) for change in changes]
    if request["remove_links"]:
        actions.append(f"removed {STABLE_FOLDER}")
    if not check:
        if request["remove_links"]:
            _remove_links()
        for folder in request["folders"]:
            _remove_if_empty(root + folder)
    return {"files": files, "actions": actions}


def _remove_links() -> None:
    for name in Sysroot().names(STABLE_FOLDER):
        os.unlink(f"{STABLE_FOLDER}/{name}")
    _remove_if_empty(STABLE_FOLDER)


def _remove_if_empty(folder: str) -> None:
    """A folder that the site has put files into stays."""
    with contextlib.suppress(OSError):
        os.rmdir(folder)


def _change_files(root: str, edits: List[Dict[str, Any]], check: bool) -> List[Dict[str, Any]]:
    for _ in range(ATTEMPTS - 1):
        # On a shared file system, another host may be removing the same files at this moment.
        with contextlib.suppress(InstallError, FileNotFoundError):
            return file_install.apply(root, edits, check, lambda staged: None)
    return file_install.apply(root, edits, check, lambda staged: None)


def _set_modes(wanted: Dict[str, Dict[str, Any]], timeout: float, check: bool) -> List[Dict[str, Any]]:
    if not any(wanted.values()):
        return []
    from gresgen.node.shared.modes import set_modes

    try:
        outcome = run_with_timeout(timeout, lambda: set_modes(wanted["compute"], wanted["persistence"], check))
    except DriverCallFailed as error:
        outcome = {"changes": [], "error": f"NVML: {error}"}
    if outcome["error"]:
        if outcome["changes"]:
            _set_modes(_modes_before(outcome["changes"]), timeout, check)
        raise InstallError(f"nothing was removed, as the GPUs' modes could not be set back: {outcome['error']}")
    return list(outcome["changes"])


def _modes_before(changes: List[Dict[str, Any]]) -> Dict[str, Dict[str, Any]]:
    return {
        kind: {change["pci"]: change["before"] for change in changes if change["setting"] == f"{kind}_mode"}
        for kind in ("compute", "persistence")
    }
