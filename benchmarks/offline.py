"""The commands, against a process that only parses the same JSON."""

import shutil
import sys

from benchmarks import fleets
from benchmarks.timing import in_turns, once, report
from tests.bind.nodes import PROGRAM, install
from tests.sim import catalog
from tests.support import GRESGEN

# It keeps nothing, so it is as fast as the standard parser gets.
PARSE = """
import json, os, sys
for folder in sys.argv[1:]:
    for name in os.listdir(folder):
        with open(os.path.join(folder, name), "rb") as file:
            json.loads(file.read())
"""
COMMANDS = ("render", "lint --facts", "diff", "show")


def _measure(scratch, kinds, count, seed, rounds, **options):
    old = fleets.write_fleet(scratch / "old", kinds, count, seed, **options)
    new = fleets.write_fleet(scratch / "new", kinds, count, seed, driver="580.65.06", **options)

    def render():
        shutil.rmtree(scratch / "out", ignore_errors=True)
        return once([GRESGEN, "render", old, "-o", scratch / "out", "--only", "slurm"])

    runs = {
        "parse": lambda: once([sys.executable, "-c", PARSE, old]),
        "parse both": lambda: once([sys.executable, "-c", PARSE, old, new]),
        "render": render,
        "lint --facts": lambda: once([GRESGEN, "lint", scratch / "out/slurm", "--facts", old]),
        "diff": lambda: once([GRESGEN, "diff", old, new]),
        "show": lambda: once([GRESGEN, "show", old]),
    }
    return in_turns(rounds, **runs)


def _against_parsing(title, taken, target):
    for command in COMMANDS:
        report(f"{command}, {title}", taken[command], taken["parse both" if command == "diff" else "parse"], target)


def commands(scratch, seed):
    kinds = fleets.kinds(seed)
    taken = _measure(scratch / "racks", kinds, 10_000, seed, 5)
    _against_parsing("10,000 nodes", taken, 4)
    every_file = [GRESGEN, "render", scratch / "racks/old", "-o", scratch / "every-file"]
    first = once(every_file)
    report("render with per-node files, first write", first, taken["parse"])
    report("  the same, against cp -r of its output", first, once(["cp", "-a", every_file[-1], scratch / "copy"]))
    report("render with per-node files, nothing to change", once(every_file), taken["parse"])
    _against_parsing(
        "every node differs", _measure(scratch / "odd", kinds, 10_000, seed, 3, every_node_differs=True), None
    )


def scale(scratch, seed):
    kinds = fleets.kinds(seed)
    small, large = (_measure(scratch / str(count), kinds, count, seed, 3) for count in (10_000, 100_000))
    for command in COMMANDS:
        report(f"{command}, 100,000 nodes against 10,000", large[command], small[command], 12)


def start_up(scratch, seed):
    (scratch / "gres.conf").write_text("".join(f"Name=gpu Type=a100 File=/dev/nvidia{n}\n" for n in range(4)))
    bare, lint = [sys.executable, "-c", "pass"], [GRESGEN, "lint", scratch / "gres.conf"]
    taken = in_turns(21, bare=lambda: once(bare), lint=lambda: once(lint))
    report("lint on one small file, against bare Python", taken["lint"], taken["bare"], 15)
    _bind_start_up(scratch / "node")


def _bind_start_up(root):
    """One task of eight. The baseline is the system's Python, which is the one that gresgen-bind runs on."""
    install(catalog.with_nics(catalog.switched()), root)
    env = {"PATH": "/usr/bin:/bin", "MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "8"}
    bare, bind = ["python3", "-c", "pass"], [root / PROGRAM, f"--sysroot={root}", "true"]
    taken = in_turns(21, bare=lambda: once(bare, env=env), bind=lambda: once(bind, env=env))
    report("gresgen-bind, against bare Python", taken["bind"], taken["bare"], 4)
