"""Prepare the GPUs, and find out whether jobs will be bound rightly."""

import os
import time
from typing import Dict, List, Optional, Tuple

from gresgen.common import boot_conf, gpu_map
from gresgen.common.boot_conf import BootConf
from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.node.boot import configless, devices, health, image
from gresgen.node.boot.binding import device_files, judge_node
from gresgen.node.boot.slurm_files import SlurmdConfig, read_config
from gresgen.node.probe import cpu
from gresgen.node.probe.main import probe_gpus
from gresgen.node.probe.result import ProbeResult
from gresgen.node.shared.deadline import DriverCallFailed, run_with_timeout
from gresgen.node.shared.slurmd import find_slurmd
from gresgen.node.shared.sysroot import Sysroot

# /dev is empty at each boot. The file lists the GPUs that we set to prohibited.
MODES_WERE_SET = f"{STABLE_FOLDER}/.modes-set"
ADVICE = "Repair the node. If you meant this change, run the playbook gresgen.gpu.site again."


class CheckResult:
    def __init__(self) -> None:
        # Why jobs would be bound wrongly, what differs without doing harm, and what this run changed.
        self.problems: List[str] = []
        self.notes: List[str] = []
        self.changes: List[str] = []
        self.driver_hangs = False
        # False if only the audit can tell whether jobs suffer.
        self.is_sure = True
        self.gpus: List[health.ProbedGpu] = []
        self.pairs: health.PairedRows = []
        # By a GPU's index: its links that are up and that should be, and Slurm's indexes of it.
        self.links: Dict[str, Tuple[int, int]] = {}
        self.slurm_indexes: Dict[str, str] = {}
        # On a Slurm node: its files, and the device files without which slurmd exits.
        self.slurm_files: Optional[SlurmdConfig] = None
        self.device_files: List[str] = []

    def explain_problems(self) -> str:
        return f"jobs would not be bound rightly: {'; '.join(self.problems)}. {ADVICE}"


def run(
    timeout: float,
    check_only: bool = False,
    wait: float = 0,
    force_modes: bool = False,
    fetch: bool = False,
    staged: Optional[Dict[str, str]] = None,
    awaits_tool: bool = False,
) -> CheckResult:
    """Raises OSError or ValueError if a file cannot be read.

    `fetch` asks the controller for a configless node's files. `staged` gives the files that are about to be installed,
    by the paths that they will have. They are judged in place of the present ones. With `awaits_tool`, the site's own
    tool has yet to write Slurm's files, so those are not judged.
    """
    outcome = CheckResult()
    if staged is None and not image.pick_own_files(check_only, fetch):
        return outcome
    rows, conf = gpu_map.parse(_read(gpu_map.PATH, staged)), BootConf(_read(boot_conf.PATH, staged))
    _check_hardware(rows, conf, timeout, check_only, wait, outcome)
    if conf.slurm and not awaits_tool:
        # slurmd -G may ask the driver too, and two waits would outlast the time that systemd gives a start.
        _check_slurm(conf, fetch and not outcome.driver_hangs, staged, outcome)
    force_modes = force_modes and _modes_change(conf)
    leave_modes = conf.modes_once and (check_only or (os.path.exists(MODES_WERE_SET) and not force_modes))
    if not outcome.problems and not leave_modes:
        _apply_modes(conf, check_only, timeout, outcome)
    return outcome


def _read(path: str, staged: Optional[Dict[str, str]] = None) -> str:
    with open((staged or {}).get(path, path), encoding="utf-8-sig") as file:
        return file.read()


def _check_hardware(
    rows: List[health.MapRow], conf: BootConf, timeout: float, check_only: bool, wait: float, outcome: CheckResult
) -> None:
    # Drivers probe GPUs, and sites' units make MIG instances, while the boot goes on.
    end = time.monotonic() + wait
    while True:
        found = _probe_with_device_files(check_only, timeout, outcome)
        outcome.gpus, outcome.pairs = found.gpus, health.pair(rows, found.gpus)
        problems, outcome.notes = health.compare(outcome.pairs, found.gpus, conf)
        awaits_instances = any(health.has_other_instances(*pair, conf) for pair in health.present(outcome.pairs))
        if not (problems or awaits_instances) or time.monotonic() + 2 > end:
            break
        time.sleep(2)
    # A lost GPU that is in the map is among the problems; one that is not was accepted as gone.
    outcome.problems = [fault["detail"] for fault in found.faults if fault["kind"] != "gpu-lost"] or problems
    outcome.driver_hangs = any(fault["kind"] == "driver-hung" for fault in found.faults)
    links = health.wanted_links(outcome.pairs)
    if not check_only:
        outcome.changes += [f"linked {path}" for path in devices.make_links(links)]
    outcome.problems += devices.link_problems(links, required="links" in conf.relies_on)
    outcome.links = health.count_links(outcome.pairs, conf, found.driver["params"] if found.driver else {})
    for row, gpu in health.present(outcome.pairs):
        up, expected = outcome.links.get(row["index"], (0, 0))
        if up < expected:
            outcome.notes.append(f"GPU {row['index']} at {gpu['pci']} has {up} of its {expected} links up")


def _probe_with_device_files(check_only: bool, timeout: float, outcome: CheckResult) -> ProbeResult:
    """Probe the GPUs, and make the device files that they lack."""
    sysroot = Sysroot()
    online = cpu.online_cpus(sysroot)
    found = probe_gpus(sysroot, online, timeout)
    made = [] if check_only else devices.make_device_files(found.gpus, found.driver["params"] if found.driver else {})
    outcome.changes += [f"made {path}" for path in made]
    # NVML could not open what was not there.
    return probe_gpus(sysroot, online, timeout) if made and found.faults else found


def _check_slurm(conf: BootConf, fetch: bool, staged: Optional[Dict[str, str]], outcome: CheckResult) -> None:
    slurmd = find_slurmd()
    if staged is not None:
        # During an install, what the controller sent is out of date.
        slurm_conf = slurmd.own_conf()
    else:
        slurm_conf = configless.current_conf(slurmd) if fetch else slurmd.conf()
    by_real_path = {os.path.realpath(path): name for path, name in (staged or {}).items()}
    files = outcome.slurm_files = read_config(slurmd, slurm_conf, by_real_path)
    outcome.device_files = device_files(conf, files)
    if outcome.problems:
        return
    if not files.gpu_lines:
        lacking = f"{slurm_conf} has no node {files.name}" if slurm_conf else "there is no slurm.conf here yet"
        outcome.notes.append(f"{lacking}, so the check judged the gres.conf lines that gresgen wrote")
    sysroot = Sysroot()
    topology = cpu.read_topology(sysroot, cpu.online_cpus(sysroot))
    verdict = judge_node(outcome.gpus, outcome.pairs, topology, conf, files)
    outcome.problems, outcome.slurm_indexes = verdict.problems, verdict.slurm_indexes
    outcome.notes += verdict.notes
    outcome.is_sure = verdict.is_sure


def _modes_change(conf: BootConf) -> bool:
    """Whether the installed boot.conf asks for other modes than this one."""
    try:
        installed = BootConf(_read(boot_conf.PATH))
    except (OSError, ValueError):
        return True
    return (installed.compute_modes, installed.persistence_modes) != (conf.compute_modes, conf.persistence_modes)


def _apply_modes(conf: BootConf, check_only: bool, timeout: float, outcome: CheckResult) -> None:
    """Set or check the modes of boot.conf, and add what happened to the outcome."""
    now_at = {row["pci"]: gpu["pci"] for row, gpu in health.present(outcome.pairs)}
    # A card that is no longer withheld would stay closed, while the scheduler offers it.
    closed = set(now_at.values()).intersection((Sysroot().text(MODES_WERE_SET) or "").split())
    compute = dict.fromkeys(closed, "default")
    compute.update((now_at.get(mapped, mapped), mode) for mapped, mode in conf.compute_modes.items())
    persistence = {now_at.get(mapped, mapped): mode for mapped, mode in conf.persistence_modes.items()}
    if compute or persistence:
        # It imports pynvml, which is slow to load.
        from gresgen.node.shared.modes import set_modes

        try:
            result = run_with_timeout(timeout, lambda: set_modes(compute, persistence, check_only))
        except DriverCallFailed as error:
            result = {"changes": [], "skipped": [], "error": f"NVML: {error}"}
        wording = "{setting} of GPU {pci}: {before}, wanted {after}"
        (outcome.notes if check_only else outcome.changes).extend(wording.format(**each) for each in result["changes"])
        outcome.notes += result["skipped"]
        if result["error"]:
            outcome.problems.append(f"the modes could not be set: {result['error']}")
    if not check_only and not outcome.problems:
        with open(MODES_WERE_SET, "w") as file:
            file.writelines(f"{gpu}\n" for gpu, mode in compute.items() if mode == "prohibited")
