"""Find out which of Slurm's files the running slurmd has read. gresgen.protocol.SlurmdSurvey describes the result."""

import contextlib
import json
import re
from typing import Any, Callable, Dict, Iterable, Optional

from gresgen.node.shared import slurmd
from gresgen.node.shared.slurm_host import CONFIGLESS_CACHE
from gresgen.node.shared.sysroot import Sysroot

# It has the index, and a copy of each file that the index names, under its digest.
FOLDER = "/etc/gresgen/loaded"
INDEX = f"{FOLDER}/index.json"


def survey(root: str, sysroot: str, paths: Iterable[str], look_at: Callable[[str], object]) -> Optional[Dict[str, Any]]:
    """`paths` are Slurm's files. look_at() takes each copy into the survey."""
    reading = slurmd.last_reading(Sysroot(root or sysroot))
    if reading is None:
        return None
    # A configless slurmd writes its files after it has started, so its start does not date them.
    dated = (path for path in paths if reading.is_by_pid_file or not path.startswith(CONFIGLESS_CACHE))
    found = {"reading": reading.name, "changed_since": [path for path in dated if reading.is_before(root + path)]}
    # A note that is damaged, or about an earlier slurmd, tells nothing.
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        note = json.loads(Sysroot(root or "/").text(INDEX) or "")
        digests = {digest for files in note["replaced"] for digest in files.values()}
        is_of_process = note["reading"].split()[:2] == reading.name.split()[:2]
        if is_of_process and all(re.fullmatch("[0-9a-f]{64}", digest) for digest in digests):
            for digest in sorted(digests):
                look_at(f"{FOLDER}/{digest}")
            noted = {"replaced": list(note["replaced"]), "is_sure": note["is_sure"] is True}
            return dict(found, was_reconfigured=note["reading"] != reading.name, **noted)
    return found
