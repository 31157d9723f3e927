"""gresgen-boot: make device files and stable links, set the GPUs' modes, and check the hardware against the map.

Exit status: 0 jobs will be bound rightly, 1 they would not, 2 the check could not run.
"""

import os
import sys
import time
from typing import Any, Dict, List, Tuple

from gresgen.common import boot_conf, gpu_map
from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.node.boot import devices, health, modes
from gresgen.node.probe import cpu
from gresgen.node.probe.main import probe_gpus
from gresgen.node.probe.result import ProbeResult
from gresgen.node.shared.deadline import DEFAULT_SECONDS, DriverCallFailed, run_with_timeout
from gresgen.node.shared.sysroot import Sysroot

# /dev is empty at each boot. The file lists the GPUs that we set to prohibited.
MODES_WERE_SET = f"{STABLE_FOLDER}/.modes-set"
ADVICE = "Repair the node, or collect, render and install again."


def run(
    check_only: bool,
    timeout: float,
    wait: float = 0,
    force_modes: bool = False,
    map_path: str = gpu_map.PATH,
    conf_path: str = boot_conf.PATH,
) -> Dict[str, List[str]]:
    """{'problems', 'notes', 'changes'}. Raises OSError or ValueError if its files cannot be read."""
    with open(map_path, encoding="utf-8-sig") as file:
        rows = gpu_map.parse(file.read())
    with open(conf_path, encoding="utf-8-sig") as file:
        conf = boot_conf.BootConf(file.read())
    # Drivers probe GPUs, and sites' units make MIG instances, while the boot goes on.
    end = time.monotonic() + wait
    while True:
        found, changes = _look(check_only, timeout)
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
    present = devices.read_links()
    for path, device in links.items():
        if not os.path.exists(device):
            problems.append(f"{device} does not exist")
        elif present.get(path) != device and (present or "links" in conf.relies_on):
            problems.append(f"{path} does not lead to {device}; run gresgen-boot")
    if not problems and not (conf.modes_once and (check_only or (os.path.exists(MODES_WERE_SET) and not force_modes))):
        # A card that is no longer withheld would stay closed, while the scheduler offers it.
        for address in {row["pci"] for row in rows}.intersection((Sysroot().text(MODES_WERE_SET) or "").split()):
            conf.compute_modes.setdefault(address, "default")
        outcome = _set_modes(conf, check_only, timeout)
        said = [f"{c['setting']} of GPU {c['pci']}: {c['before']}, wanted {c['after']}" for c in outcome["changes"]]
        (notes if check_only else changes).extend(said)
        notes += outcome["skipped"]
        if outcome["error"]:
            problems.append(f"the modes could not be set: {outcome['error']}")
        elif not check_only:
            with open(MODES_WERE_SET, "w") as file:
                file.writelines(f"{gpu}\n" for gpu, mode in conf.compute_modes.items() if mode == "prohibited")
    return {"problems": problems, "notes": notes, "changes": changes}


def _look(check_only: bool, timeout: float) -> Tuple[ProbeResult, List[str]]:
    sysroot = Sysroot()
    online = cpu.online_cpus(sysroot)
    found = probe_gpus(sysroot, online, timeout)
    made = [] if check_only else devices.make_device_files(found.gpus, found.driver["params"] if found.driver else {})
    if made and found.faults:
        # NVML could not open what was not there.
        found = probe_gpus(sysroot, online, timeout)
    return found, [f"made {path}" for path in made]


def _set_modes(conf: boot_conf.BootConf, check_only: bool, timeout: float) -> Dict[str, Any]:
    if not conf.compute_modes and not conf.persistence_modes:
        return {"changes": [], "skipped": [], "error": None}
    try:
        return dict(
            run_with_timeout(timeout, lambda: modes.set_modes(conf.compute_modes, conf.persistence_modes, check_only))
        )
    except DriverCallFailed as error:
        return {"changes": [], "skipped": [], "error": f"NVML: {error}"}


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
