"""Look for Torque's MOM and its running jobs on a host."""

import glob
import os
from typing import Any, Dict

from gresgen.common.content import to_text
from gresgen.node.agent.file_reading import InstallError, read_file

# A MOM keeps the first on each node of a job, and the second on a GPU job's first node.
JOB_FILES = ("/mom_priv/jobs/*.JB", "/aux/*gpu")
JOB_CGROUPS = "/sys/fs/cgroup/devices/torque/*/"


def survey(watch: Dict[str, Any], sysroot: str) -> Dict[str, Any]:
    """Whether jobs run, and what gives them their GPU numbers. gresgen.protocol.TorqueSurvey describes it."""
    contents = ((path, read_file(watch["root"] + path)) for path in watch["torque"]["numbering_paths"])
    texts = {path: to_text(content) for path, content in contents if content is not None}
    return {"has_jobs": _has_jobs(watch, sysroot), "texts": texts, "mom": _mom(watch, sysroot)}


def refuse_if_busy(look: Dict[str, Any], refusal: str) -> None:
    """Stop a change that was planned for an idle host, if a job has started since."""
    if _has_jobs(look["watch"], look["sysroot"]):
        raise InstallError(refusal)


def _has_jobs(watch: Dict[str, Any], sysroot: str) -> bool:
    """Whether a job runs here that can reach another job's GPU. Under a devices cgroup none can."""
    home = glob.escape(watch["root"] + watch["torque"]["home"])
    runs = any(glob.glob(home + pattern) for pattern in JOB_FILES)
    return runs and not glob.glob(glob.escape(sysroot.rstrip("/")) + JOB_CGROUPS)


def _mom(watch: Dict[str, Any], sysroot: str) -> str:
    """Whether a MOM runs, and whether it started after the last change of its config."""
    lock, config = (f"{watch['root']}{watch['torque']['home']}/mom_priv/{name}" for name in ("mom.lock", "config"))
    # At its start a MOM writes its process id there, with a line end and a zero byte.
    pid = to_text(read_file(lock) or b"").partition("\n")[0]
    if not (pid.isdigit() and os.path.isdir(os.path.join(sysroot, "proc", pid))):
        return "stopped"
    is_older = os.path.exists(config) and os.path.getmtime(config) > os.path.getmtime(lock)
    return "older than config" if is_older else "current"
