"""Read OpenPBS's GPU counts on a host. gresgen.deploy.protocol.OpenpbsSurvey describes the result."""

import os
import re
import subprocess
from typing import Any, Dict, Optional

from gresgen.common.content import to_text
from gresgen.node.shared.deadline import DriverCallFailed, run_with_timeout
from gresgen.node.shared.sysroot import Sysroot

_COUNT = re.compile(r"(?m)[ \t]resources_available\.ngpus = ([0-9]{1,9})$")


def survey(root: str, vnode_file: str, timeout: float) -> Dict[str, Any]:
    """`vnode_file` is the path of ours, or empty if the host gets none. Under a root prefix no server is asked."""
    files = Sysroot(root or "/")
    found: Dict[str, Any] = {}
    if vnode_file and os.path.isfile(root + vnode_file):
        found["file_count"] = _count_in(files.text(vnode_file) or "")
        found["mom_has_read_file"] = _mom_started_after(root + vnode_file)
    conf = dict(re.findall(r"(?m)^(PBS_\w+)=(\S*)", files.text("/etc/pbs.conf") or ""))
    if not root and conf.get("PBS_START_SERVER") == "1":
        program = os.path.join(conf.get("PBS_EXEC", "/opt/pbs"), "bin/pbsnodes")
        try:
            found.update(run_with_timeout(timeout + 1, lambda: _ask_server(program, timeout)))
        except DriverCallFailed as error:
            found["server_error"] = str(error)
    return found


def _count_in(text: str) -> Optional[int]:
    match = _COUNT.search(text)
    return int(match.group(1)) if match else None


def _mom_started_after(vnode_file: str) -> bool:
    # A MOM writes its process id there when it starts.
    lock = os.path.join(os.path.dirname(os.path.dirname(vnode_file)), "mom.lock")
    return os.path.exists(lock) and os.stat(lock).st_mtime > os.stat(vnode_file).st_mtime


def _ask_server(program: str, timeout: float) -> Dict[str, Any]:
    try:
        done = subprocess.run([program, "-av"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, timeout=timeout)
    except subprocess.TimeoutExpired:
        return {"server_error": f"no answer within {timeout:g} s"}
    if done.returncode:
        return {"server_error": " ".join(to_text(done.stderr).split())[:200] or f"exit status {done.returncode}"}
    # Each vnode has its name on a line, its attributes below that, and then an empty line.
    vnodes = (text.strip().partition("\n") for text in to_text(done.stdout).split("\n\n"))
    return {"server_counts": {name: _count_in(attributes) for name, _, attributes in vnodes if name}}
