"""What an install notes so that it can be undone.

The host's notes name the files and folders that we made, and the GPUs' earlier modes. The notes on a file that we merge
into stand beside that file, since hosts may share it.
"""

import json
import os
from typing import Any, Dict, List, Optional

from gresgen.common import boot_conf, gpu_map
from gresgen.common.content import digest, to_text
from gresgen.node.agent.file_reading import InstallError, read_file, resolve

HOST_NOTES = "/etc/gresgen/undo.json"
MERGE_NOTES_ENDING = ".gresgen-undo"
MODE_KINDS = {"compute_mode": "compute_modes", "persistence_mode": "persistence_modes"}


def merge_notes_path(root: str, path: str) -> str:
    folder, name = os.path.split(without_root(root, resolve(root, path)))
    return os.path.join(folder, f".{name}{MERGE_NOTES_ENDING}")


def without_root(root: str, real_path: str) -> str:
    return real_path[len(os.path.realpath(root)) :] if root else real_path


def read_text(root: str, path: str) -> Optional[str]:
    content = read_file(resolve(root, path))
    return None if content is None else to_text(content)


def read_host_notes(root: str) -> Dict[str, Any]:
    """The host's notes. They are not complete if a release that kept none has installed here."""
    empty: Dict[str, Any] = {"files": [], "folders": [], "compute_mode": {}, "persistence_mode": {}}
    return _read(root, HOST_NOTES, dict(empty, is_complete=not os.path.exists(root + gpu_map.PATH)))


def read_merges(root: str, path: str) -> List[List[Any]]:
    """The text before and after each of our edits of a site's file, oldest first."""
    return list(_read(root, merge_notes_path(root, path), {"merges": []})["merges"])


def _read(root: str, path: str, empty: Dict[str, Any]) -> Dict[str, Any]:
    text = read_text(root, path)
    try:
        stored = empty if text is None else json.loads(text)
        return {key: type(value)(stored[key]) for key, value in empty.items()}
    except (ValueError, TypeError, KeyError) as error:
        raise InstallError(f"{path} is damaged; restore it, or delete it and lose what it notes") from error


def edit_for(root: str, path: str, text: Optional[str], mode: Optional[int] = None) -> Dict[str, Any]:
    """An edit for file_install.apply, against the file as it is now."""
    present = read_file(resolve(root, path))
    expected = None if present is None else digest(present)
    return {"path": path, "text": text, "expected": expected, "mode": mode, "backup": False}


def edits_for_notes(root: str, edits: List[Dict[str, Any]], gpus: List[Dict[str, Any]]) -> List[Dict[str, Any]]:
    """The edits that note how to undo these. `gpus` are as they were observed before."""
    written = [edit for edit in edits if edit["text"] is not None]
    if not written:
        return []
    notes = read_host_notes(root)
    paths = [edit["path"] for edit in written]
    missing = [folder for path in [HOST_NOTES, *paths] for folder in _missing_folders(root, path)]
    notes["files"], notes["folders"] = sorted({*notes["files"], *paths}), sorted({*notes["folders"], *missing})
    for edit in written:
        if edit["path"] == boot_conf.PATH:
            _note_modes(notes, installed_boot_conf(root), boot_conf.BootConf(edit["text"]), gpus)
    # Only a site's own file has no mode of ours.
    merges = [_note_merge(root, edit) for edit in written if edit["mode"] is None]
    return [edit_for(root, HOST_NOTES, _encode(notes), 0o644), *filter(None, merges)]


def installed_boot_conf(root: str) -> boot_conf.BootConf:
    """A boot.conf that cannot be read has set no modes."""
    try:
        return boot_conf.BootConf(read_text(root, boot_conf.PATH) or "")
    except ValueError:
        return boot_conf.BootConf("")


def _encode(notes: Dict[str, Any]) -> str:
    about = "Written by gresgen, so that the playbook gresgen.gpu.remove can undo the install."
    return json.dumps(dict(notes, about=about), indent=1, sort_keys=True) + "\n"


def _missing_folders(root: str, path: str) -> List[str]:
    folder = os.path.dirname(path)
    return [] if folder == "/" or os.path.lexists(root + folder) else [folder, *_missing_folders(root, folder)]


def _note_modes(
    notes: Dict[str, Any], installed: boot_conf.BootConf, new: boot_conf.BootConf, gpus: List[Dict[str, Any]]
) -> None:
    """Note each mode that we are about to set for the first time."""
    for kind, attribute in MODE_KINDS.items():
        first_set = getattr(new, attribute).keys() - getattr(installed, attribute).keys()
        for gpu in gpus:
            if gpu["pci"] in first_set and gpu.get(kind) is not None:
                notes[kind].setdefault(gpu["pci"], gpu[kind])


def _note_merge(root: str, edit: Dict[str, Any]) -> Optional[Dict[str, Any]]:
    merges = read_merges(root, edit["path"])
    before, after = read_text(root, edit["path"]), edit["text"]
    # On a shared file system another host may have made the same change.
    if before == after or merges[-1:] == [[before, after]]:
        return None
    if merges and merges[-1][1] == before:
        before = merges.pop()[0]
    real = resolve(root, edit["path"])
    # It holds the file's text, so it is no more readable than that.
    mode = os.stat(real).st_mode & 0o644 if os.path.exists(real) else 0o644
    return edit_for(root, merge_notes_path(root, edit["path"]), _encode({"merges": [*merges, [before, after]]}), mode)
