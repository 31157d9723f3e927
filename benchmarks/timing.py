"""Time whole processes, in turns, so that a busy moment costs both sides of a ratio alike."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

# It keeps nothing, so it is as fast as the standard parser gets.
PARSE = """
import json, os, sys
for folder in sys.argv[1:]:
    for name in os.listdir(folder):
        if not name.startswith("."):
            with open(os.path.join(folder, name), "rb") as file:
                json.loads(file.read())
"""


@dataclass
class Measure:
    seconds: float
    megabytes: float


def once(command, **options):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), **quiet, **options) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"exit status {process.returncode}: {' '.join(map(str, command))}")
    return Measure(time.perf_counter() - start, usage.ru_maxrss / 1024)


def parse(*folders):
    return once([sys.executable, "-c", PARSE, *folders])


def in_turns(rounds, **runs):
    """The median of each run, a function that gives a Measure."""
    taken = [{name: run() for name, run in runs.items()} for _ in range(rounds)]
    return {
        name: Measure(statistics.median(turn[name].seconds for turn in taken), taken[0][name].megabytes)
        for name in runs
    }


def report(work, measure, baseline, target=None, scale=1):
    ratio = measure.seconds / baseline.seconds / scale
    verdict = "" if target is None else f"  target {target}: {'met' if ratio <= target else 'MISSED'}"
    memory = f", {measure.megabytes:.0f} MB" if measure.megabytes else ""
    sizes = f"{measure.seconds:.2f} s against {baseline.seconds:.3f} s{memory}"
    print(f"{work:<52} {ratio:6.2f}  ({sizes}){verdict}", flush=True)


def report_memory(work, measure, target):
    verdict = "met" if measure.megabytes <= target else "MISSED"
    print(f"{work:<52} {measure.megabytes:6.0f} MB  target {target}: {verdict}", flush=True)
