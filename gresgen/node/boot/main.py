"""gresgen-boot: make device files and stable links, set the GPUs' modes, and check the hardware against the map.

Exit status: 0 jobs will be bound rightly, 1 they would not, 2 the check could not run.
"""

import os
import sys
import time
from typing import Dict, List, Set, Tuple

from gresgen.common import boot_conf, gpu_map
from gresgen.common.boot_conf import BootConf
from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.node.boot import devices, health
from gresgen.node.probe import cpu
from gresgen.node.probe.main import probe_gpus
from gresgen.node.probe.result import ProbeResult
from gresgen.node.shared.deadline import DEFAULT_SECONDS, DriverCallFailed, run_with_timeout
from gresgen.node.shared.sysroot import Sysroot

# /dev is empty at each boot. The file lists the GPUs that we set to prohibited.
MODES_WERE_SET = f"{STABLE_FOLDER}/.modes-set"
ADVICE = "Repair the node, or collect, render and install again."
# The lines of "problems", "notes" and "changes".
BootOutcome = Dict[str, List[str]]


def run(
    check_only: bool,
    timeout: float,
    wait: float = 0,
    force_modes: bool = False,
    map_path: str = gpu_map.PATH,
    conf_path: str = boot_conf.PATH,
) -> BootOutcome:
    """Prepare and check the GPUs. Raises OSError or ValueError if the map or boot.conf cannot be read."""
    with open(map_path, encoding="utf-8-sig") as map_file, open(conf_path, encoding="utf-8-sig") as conf_file:
        rows, conf = gpu_map.parse(map_file.read()), BootConf(conf_file.read())
    # Drivers probe GPUs, and sites' units make MIG instances, while the boot goes on.
    end = time.monotonic() + wait
    while True:
        found, changes = _probe_with_device_files(check_only, timeout)
        pairs = health.pair(rows, found.gpus)
        problems, notes = health.compare(pairs, found.gpus, conf)
        if not problems or time.monotonic() + 2 > end:
            break
        time.sleep(2)
    # A lost GPU that is in the map is among the problems; one that is not was accepted as gone.
    problems = [fault["detail"] for fault in found.faults if fault["kind"] != "gpu-lost"] or problems
    links = health.wanted_links(pairs)
    if not check_only:
        changes += [f"linked {path}" for path in devices.make_links(links)]
    problems += devices.link_problems(links, required="links" in conf.relies_on)
    outcome = {"problems": problems, "notes": notes, "changes": changes}
    leave_modes = conf.modes_once and (check_only or (os.path.exists(MODES_WERE_SET) and not force_modes))
    if not problems and not leave_modes:
        _apply_modes(conf, {row["pci"] for row in rows}, check_only, timeout, outcome)
    return outcome


def _probe_with_device_files(check_only: bool, timeout: float) -> Tuple[ProbeResult, List[str]]:
    """Probe the GPUs, and make the device files that they lack. Also gives the changes."""
    sysroot = Sysroot()
    online = cpu.online_cpus(sysroot)
    found = probe_gpus(sysroot, online, timeout)
    made = [] if check_only else devices.make_device_files(found.gpus, found.driver["params"] if found.driver else {})
    if made and found.faults:
        # NVML could not open what was not there.
        found = probe_gpus(sysroot, online, timeout)
    return found, [f"made {path}" for path in made]


def _apply_modes(conf: BootConf, mapped: Set[str], check_only: bool, timeout: float, outcome: BootOutcome) -> None:
    """Set or check the modes of boot.conf, and add what happened to the outcome."""
    # A card that is no longer withheld would stay closed, while the scheduler offers it.
    closed = mapped.intersection((Sysroot().text(MODES_WERE_SET) or "").split())
    compute = {**dict.fromkeys(closed, "default"), **conf.compute_modes}
    if compute or conf.persistence_modes:
        # It imports pynvml, which is slow to load.
        from gresgen.node.shared.modes import set_modes

        try:
            result = run_with_timeout(timeout, lambda: set_modes(compute, conf.persistence_modes, check_only))
        except DriverCallFailed as error:
            result = {"changes": [], "skipped": [], "error": f"NVML: {error}"}
        wording = "{setting} of GPU {pci}: {before}, wanted {after}"
        outcome["notes" if check_only else "changes"] += [wording.format(**change) for change in result["changes"]]
        outcome["notes"] += result["skipped"]
        if result["error"]:
            outcome["problems"].append(f"the modes could not be set: {result['error']}")
    if not check_only and not outcome["problems"]:
        with open(MODES_WERE_SET, "w") as file:
            file.writelines(f"{gpu}\n" for gpu, mode in compute.items() if mode == "prohibited")


def main() -> None:
    import argparse

    parser = argparse.ArgumentParser("gresgen-boot", description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing; for a node health check")
    parser.add_argument(
        "--wait", type=float, default=0, metavar="SECONDS", help="wait so long for the hardware to match"
    )
    parser.add_argument("--timeout", type=float, default=DEFAULT_SECONDS, metavar="SECONDS", help="NVML's deadline")
    options = parser.parse_args()
    try:
        outcome = run(options.check, options.timeout, options.wait)
    except (OSError, ValueError) as error:
        print(f"gresgen-boot: {error}", file=sys.stderr)
        sys.exit(2)
    for line in outcome["changes"] + outcome["notes"]:
        print(line)
    if outcome["problems"]:
        sys.exit(f"gresgen-boot: jobs would not be bound rightly: {'; '.join(outcome['problems'])}. {ADVICE}")
