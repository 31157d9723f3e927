"""What lookup('gresgen.gpu.slurm') gives. Ansible evaluates it anew for each host and task, in a process of its own."""

import json
import os
from typing import Any

import msgspec

from gresgen.common.content import digest
from gresgen.deploy.hosts.run_state import RunState
from gresgen.deploy.options import site_from
from gresgen.deploy.records.without_hosts import slurm_data
from gresgen.errors import GresgenError


def look_up_slurm(state: RunState, facts_dir: str, settings: Any) -> Any:
    """The first process works the data out, and the others read it until the facts or the settings change."""
    site, folder = site_from(settings), os.path.abspath(facts_dir)
    if not os.path.isdir(folder):
        raise GresgenError(f"{folder}: there is no such folder. Set gresgen_facts_dir, or run gresgen.gpu.collect")
    # gresgen renames each file into its place, which changes the folder's time.
    inputs = [folder, os.stat(folder).st_mtime_ns, site.data, site.templates]
    text = state.made_once(digest(json.dumps(inputs).encode()), lambda: msgspec.json.encode(slurm_data(folder, site)))
    return msgspec.json.decode(text)
