"""`make bench`, or `make bench BENCH="plays --seed 7"`. Each time is a ratio taken in this one run."""

import argparse
import compileall
import random
import tempfile
from pathlib import Path

import gresgen
from benchmarks import offline, one_change, placement, plays, rollout

GROUPS = {
    "plays": plays.plays,
    "ssh": plays.over_ssh,
    "many-hosts": plays.many_hosts,
    "one-node": plays.one_node,
    "one-change": one_change.one_change,
    "rollout": rollout.rollout,
    "commands": offline.commands,
    "lookup": offline.lookup,
    "all-differ": offline.all_differ,
    "scale": offline.scale,
    "placement": placement.placement,
    "start-up": offline.start_up,
}
# This one writes a million files.
ONLY_WHEN_ASKED = {"million-files": offline.million_files}

parser = argparse.ArgumentParser("benchmarks", description=__doc__)
parser.add_argument(
    "groups", nargs="*", metavar="GROUP", help=f"by default {', '.join(GROUPS)}; also {', '.join(ONLY_WHEN_ASKED)}"
)
parser.add_argument("--seed", type=int, default=random.randrange(10_000), help="by default a new one, so new fleets")
options = parser.parse_args()
# As pip does for an installed package. PYTHONDONTWRITEBYTECODE would otherwise have each run compile the source.
compileall.compile_dir(Path(gresgen.__file__).parent, quiet=1)
print(f"seed {options.seed}")
for name in options.groups or GROUPS:
    with tempfile.TemporaryDirectory(prefix="gresgen-bench-") as scratch:
        (GROUPS | ONLY_WHEN_ASKED)[name](Path(scratch), options.seed)
