"""Look at and change the files on a node. The controller decides; this only checks that it is safe, and does it."""

import glob
import os
import re
import time
from typing import Any, Callable, Dict, List, Optional

from gresgen.common import atomic
from gresgen.common.content import digest, to_bytes, to_text
from gresgen.common.ownership import backup_name, is_ours

MAX_BYTES = 256 << 20


class InstallError(Exception):
    pass


def _resolve(root: str, path: str) -> str:
    """Follows links, so that a file kept on a shared file system stays there."""
    resolved = os.path.realpath(root + path)
    if root and not resolved.startswith(os.path.join(os.path.realpath(root), "")):
        raise InstallError(f"{root}{path} leads out of {root}, to {resolved}")
    return resolved


def _read(path: str) -> Optional[bytes]:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise InstallError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None


def survey_own(root: str, paths: List[str], unmarked_shapes: List[str]) -> Dict[str, Dict[str, Any]]:
    """The state of each of these files that exists."""
    booted = time.time() - time.clock_gettime(7)  # CLOCK_BOOTTIME, which Python 3.6 does not name
    states = {}
    for path in paths:
        content = _read(root + path)
        if content is not None:
            status = os.stat(root + path)
            states[path] = {
                "digest": digest(content),
                "ours": is_ours(content, unmarked_shapes),
                "mode": status.st_mode & 0o7777,
                "since_boot": status.st_mtime > booted,
                "node_lines": node_line_digests(content),
            }
    return states


def node_line_digests(content: bytes) -> Dict[str, str]:
    """For a Slurm file, a digest of what it says of the GRES of each NodeName= list."""
    lines: Dict[bytes, List[bytes]] = {}
    for nodes, rest in re.findall(rb'(?im)^[ \t]*NodeName[ \t]*=[ \t]*"?([^\s"#\\]+)(.*)', content):
        is_node_line = b" Name=" not in rest and b" AutoDetect=" not in rest
        lines.setdefault(nodes, []).append(rest.partition(b" Gres=")[2] if is_node_line else rest)
    return {to_text(nodes): digest(b"\n".join(rests))[:16] for nodes, rests in lines.items()}


def survey_shared(root: str, patterns: List[str]) -> Dict[str, Dict[str, Optional[str]]]:
    """For each pattern, the text of each file that it names. None is a file missing from a folder that exists."""
    found: Dict[str, Dict[str, Optional[str]]] = {}
    for pattern in patterns:
        # A * stands for an LSF cluster's name, and so not for a backup's ending.
        form = re.escape(pattern).replace(r"\*", r"[\w-]+")
        paths = [path[len(root) :] for path in glob.glob(glob.escape(root) + pattern)] if "*" in pattern else [pattern]
        found[pattern] = {}
        for path in paths:
            if re.fullmatch(form, path) and os.path.isdir(os.path.dirname(root + path)):
                content = _read(root + path)
                found[pattern][path] = None if content is None else to_text(content)
    return found


def apply(
    root: str, edits: List[Dict[str, Any]], check: bool, prepare: Callable[[Dict[str, str]], None]
) -> List[Dict[str, Any]]:
    """Stage every file, call prepare() with the staged names by path, and only then move them into place, in order.

    An edit has path, text (None removes), mode (None keeps the site's), expected (the digest that it was planned
    against) and backup. Returns the path, the earlier text and any backup of each file that changed.
    """
    pending: List[Dict[str, Any]] = []
    try:
        for edit in edits:
            path = _resolve(root, edit["path"])
            before, after = _read(path), None if edit["text"] is None else to_bytes(edit["text"])
            # On a shared file system another host may have made the same change.
            if before != after and (None if before is None else digest(before)) != edit["expected"]:
                raise InstallError(f"{path} changed while the play ran; run it again")
            if before != after or (edit["mode"] and after and os.stat(path).st_mode & 0o7777 != edit["mode"]):
                pending.append(dict(edit, real=path, before=before, staged=None))
                if after is not None and not check:
                    pending[-1]["staged"] = _stage(path, after, edit["mode"], before is not None)
        if not check:
            prepare({edit["path"]: edit["staged"] for edit in pending if edit["staged"]})
            _commit(pending)
    finally:
        for edit in pending:
            if edit["staged"]:
                atomic.discard(edit["staged"])
    return [
        {"path": edit["path"], "before": to_text(edit["before"] or b""), "backup": edit.get("backup_path")}
        for edit in pending
    ]


def _stage(path: str, content: bytes, mode: Optional[int], exists: bool) -> str:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if not exists:
        return atomic.stage(path, content, mode or 0o644)
    status = os.stat(path)
    return atomic.stage(path, content, mode or status.st_mode & 0o7777, (status.st_uid, status.st_gid))


def _commit(edits: List[Dict[str, Any]]) -> None:
    for edit in edits:
        if edit["backup"] and edit["before"] is not None:
            edit["backup_path"] = backup_name(edit["real"])
            atomic.write(edit["backup_path"], edit["before"], os.stat(edit["real"]).st_mode & 0o777)
        if edit["staged"]:
            os.replace(edit["staged"], edit["real"])
        else:
            os.unlink(edit["real"])
