"""Change the files on a node. The controller decides; this only checks that it is safe, and does it."""

import os
import re
from typing import Any, Callable, Dict, List, Optional

from gresgen.common import atomic
from gresgen.common.content import digest, to_bytes, to_text
from gresgen.common.file_modes import installed_mode
from gresgen.common.ownership import backup_name
from gresgen.common.unfinished import STAGED_LIST
from gresgen.node.agent.file_reading import InstallError, read_file, resolve
from gresgen.node.agent.file_transaction import FileChangeError, FileTransaction


def apply(
    root: str, edits: List[Dict[str, Any]], check: bool, prepare: Callable[[Dict[str, str]], None]
) -> List[Dict[str, Any]]:
    """Stage every file, call prepare() with the staged names by path, and only then move them into place, in order.

    If any step fails, every file is as it was. An edit has path, text (None removes), mode (see installed_mode),
    expected (the digest that it was planned against) and backup. It may name a backup that it `restores`. Returns the
    path, the earlier text and any backup of each file that changed.
    """
    pending = [edit for edit in (_compared(root, edit) for edit in edits) if edit["differs"]]
    if not check:
        _install(root, pending, prepare)
    return [
        {"path": edit["path"], "before": to_text(edit["before"] or b""), "backup": edit.get("backup_path")}
        for edit in pending
    ]


def _compared(root: str, edit: Dict[str, Any]) -> Dict[str, Any]:
    """Add to an edit its real path, its content before and after, its final mode, and whether it changes anything."""
    path = resolve(root, edit["path"])
    before, after = read_file(path), None if edit["text"] is None else to_bytes(edit["text"])
    # On a shared file system another host may have made the same change.
    if before != after and (None if before is None else digest(before)) != edit["expected"]:
        raise InstallError(f"{path} changed while the play ran; run it again")
    present = (edit["mode"] or 0o644) if before is None else os.stat(path).st_mode & 0o7777
    mode = installed_mode(edit["mode"], present)
    return dict(edit, real=path, before=before, after=after, mode=mode, differs=before != after or mode != present)


def _install(root: str, edits: List[Dict[str, Any]], prepare: Callable[[Dict[str, str]], None]) -> None:
    transaction = FileTransaction()
    try:
        transaction.begin(root + STAGED_LIST)
        staged = {edit["path"]: _stage(root, edit, transaction) for edit in edits}
        prepare({path: name for path, name in staged.items() if name})
        transaction.commit()
    except FileChangeError as error:
        left = ", ".join(transaction.close())
        if left:
            copies = f"The earlier text is in a hidden file beside each, ending in {atomic.STAGED}."
            raise InstallError(f"{error}. These files could not be put back: {left}. {copies}") from error
        raise InstallError(f"{error}. No file on this host was changed.") from error
    except BaseException:
        transaction.close()
        raise
    transaction.close()


def _stage(root: str, edit: Dict[str, Any], transaction: FileTransaction) -> Optional[str]:
    if edit["before"] is None:
        return transaction.create(edit["real"], edit["after"], edit["mode"])
    if edit.get("restores"):
        return transaction.restore(edit["real"], edit["before"], resolve(root, edit["restores"]), edit["after"])
    if edit["backup"]:
        original = backed_up_as(root, edit["path"])
        # A killed run, or another host that shares the folder, may have made this backup already.
        same = [path for path in backups_of(original)[-1:] if read_file(path) == edit["before"]]
        edit["backup_path"] = same[0] if same else backup_name(original)
        if not same:
            transaction.back_up(edit["real"], edit["before"], edit["backup_path"])
    return transaction.replace(edit["real"], edit["before"], edit["after"], edit["mode"])


def backups_of(original: str) -> List[str]:
    """The backups that are named after a file, oldest first."""
    folder, name = os.path.split(original)
    pattern = re.compile(re.escape(name) + r"\.before-gresgen(?:\.([0-9]+))?")
    found = [match for match in map(pattern.fullmatch, os.listdir(folder)) if match]
    return [os.path.join(folder, each.group()) for each in sorted(found, key=lambda match: int(match.group(1) or 1))]


def backed_up_as(root: str, path: str) -> str:
    """The path that a file's backups are named after. OpenPBS reads all of config.d, so there it is one folder up."""
    folder, name = os.path.split(path)
    if folder.endswith("/mom_priv/config.d"):
        return os.path.join(resolve(root, os.path.dirname(folder)), name)
    return resolve(root, path)
