"""What lookup('gresgen.gpu.slurm') gives.

Ansible imports and evaluates it anew for each host and task, in a process of its own. So only the process that
works the data out imports the rest of gresgen.
"""

import fcntl
import json
import os
from pathlib import Path
from typing import Any

from gresgen.common import atomic
from gresgen.common.content import digest
from gresgen.errors import GresgenError
from gresgen.settings.default_file import settings_path


def look_up_slurm(scratch: str, facts_dir: str, settings: Any) -> Any:
    """The first process keeps the data in the run's `scratch` folder, until the facts or the settings change."""
    folder = os.path.abspath(facts_dir)
    if not os.path.isdir(folder):
        raise GresgenError(f"{folder}: there is no such folder. Set gresgen_facts_dir, or run gresgen.gpu.collect")
    # gresgen renames each file into its place, which changes the folder's time.
    inputs = [folder, settings or settings_path(None)]
    times = [os.stat(path).st_mtime_ns for path in inputs if isinstance(path, str) and os.path.exists(path)]
    kept = Path(scratch, f"gresgen-lookup-{digest(json.dumps([inputs, times]).encode())}")
    with open(f"{kept}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kept.exists():
            atomic.write(str(kept), _worked_out(folder, settings))
    return json.loads(kept.read_bytes())


def _worked_out(folder: str, settings: Any) -> bytes:
    import msgspec

    from gresgen.deploy.options import site_from
    from gresgen.deploy.records.without_hosts import slurm_data

    return msgspec.json.encode(slurm_data(folder, site_from(settings)))
