"""Read OpenPBS's GPU counts on a host. gresgen.protocol.OpenpbsSurvey describes the result."""

import os
import re
from typing import Any, Dict, Optional

from gresgen.common.content import to_text
from gresgen.node.shared.deadline import DriverCallFailed, run_with_timeout
from gresgen.node.shared.sysroot import Sysroot

_COUNT_IN_FILE = re.compile(r"(?m)^[ \t]*([^\s:]+)[ \t]*:[ \t]*resources_available\.ngpus[ \t]*=[ \t]*([0-9]{1,9})\b")
_RESOURCE_IN_LISTING = re.compile(r"(?m)^ +resources_available\.(host|ngpus) = (\S+)$")


def survey(root: str, vnode_file: str, timeout: float) -> Dict[str, Any]:
    """`vnode_file` is the path of ours, or empty if the host gets none. Under a root prefix no server is asked."""
    files = Sysroot(root or "/")
    found: Dict[str, Any] = {}
    if vnode_file:
        folder, ours = os.path.split(vnode_file)
        counts = {name: _counts_in(files.text(f"{folder}/{name}") or "") for name in files.names(folder)}
        if ours in counts:
            found["file_count"] = sum(counts.pop(ours).values())
            found["mom_has_read_file"] = _mom_started_after(root + vnode_file)
        found["other_files"] = {f"{folder}/{name}": each for name, each in counts.items() if each and name[0] != "."}
    conf = dict(re.findall(r"""(?m)^(PBS_\w+)=["']?([^\s"']*)""", files.text("/etc/pbs.conf") or ""))
    if not root and conf.get("PBS_START_SERVER") == "1":
        program = os.path.join(conf.get("PBS_EXEC", "/opt/pbs"), "bin/pbsnodes")
        try:
            found.update(run_with_timeout(timeout + 1, lambda: _ask_server(program, timeout)))
        except DriverCallFailed as error:
            found["server_error"] = str(error)
    return found


def _counts_in(vnode_file: str) -> Dict[str, int]:
    return {vnode: int(count) for vnode, count in _COUNT_IN_FILE.findall(vnode_file)}


def _mom_started_after(vnode_file: str) -> bool:
    # A MOM writes its process id there when it starts.
    lock = os.path.join(os.path.dirname(os.path.dirname(vnode_file)), "mom.lock")
    return os.path.exists(lock) and os.stat(lock).st_mtime > os.stat(vnode_file).st_mtime


def _ask_server(program: str, timeout: float) -> Dict[str, Any]:
    # Imported late, since only the server needs it, and it takes a twentieth of a node's time.
    import subprocess

    try:
        done = subprocess.run([program, "-av"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, timeout=timeout)
    except subprocess.TimeoutExpired:
        return {"server_error": f"no answer within {timeout:g} s"}
    except OSError as error:
        return {"server_error": f"{program}: {error.strerror}"}
    if done.returncode and b"no node list" not in done.stderr:
        return {"server_error": " ".join(to_text(done.stderr).split())[:200] or f"exit status {done.returncode}"}
    # Each vnode has its name on a line, its attributes below that, and then an empty line.
    vnodes = (text.strip().partition("\n") for text in to_text(done.stdout).split("\n\n"))
    return {"vnodes": [_vnode(name, attributes) for name, _, attributes in vnodes if name]}


def _vnode(name: str, attributes: str) -> Dict[str, Any]:
    resources = dict(_RESOURCE_IN_LISTING.findall(attributes))
    # A value such as @n1 points to another vnode's count, and adds none.
    written = resources.get("ngpus", "")
    count: Optional[int] = int(written) if re.fullmatch("[0-9]{1,9}", written) else None
    return {"name": name, "host": resources.get("host", name), "count": count}
