"""Decide whether a scheduler's daemon may start, and bring the node back once it is right.

A daemon does not start on a wrong node. The exception is slurmd under running jobs, which Slurm would end if it stayed
away. It starts as soon as the node is drained. Without a drain it would take new jobs, so it waits for the controller.
Where scontrol needs slurmd, the node is drained before slurmd stops, or after a crash as soon as it runs again.

A running slurmd is restarted, and the node resumed, only if it has had no job since we drained it. Under jobs, a
restart could give their GPUs to others. And Slurm does not tell of an Epilog that fails on a drained node.
"""

import json
import os
import sys
import time
from typing import Iterable, List, Optional

from gresgen.common.boot_conf import RECHECK_UNIT, SLURMD_UNIT
from gresgen.node.boot import check, devices, marks, systemd
from gresgen.node.boot.controller import NodeAtController, NodeIdentity
from gresgen.node.boot.marks import PENDING_DRAIN, SLURMD_HELD_BACK, SLURMD_STARTED, WAITING
from gresgen.node.boot.slurm_files import read_config
from gresgen.node.shared import slurmd
from gresgen.node.shared.scontrol import ControllerUnreachable, NeedsSlurmd, ScontrolFailed
from gresgen.node.shared.sysroot import Sysroot

# Slurm tries for up to 11 s to reach a slurmd that is down, before it gives up the launch of a job.
LAUNCH_RETRY_SECONDS = 15
# Each question to a hung driver can leave a process that never ends.
SECONDS_WHILE_DRIVER_HANGS = 600
# How long and how often the recheck tries a drain that waited for slurmd, before it turns to its usual rounds.
PENDING_DRAIN_SECONDS, PENDING_DRAIN_PAUSE_SECONDS = 60, 0.1


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, flush=True)


def _check(timeout: float, was_wrong: bool) -> Optional[check.CheckResult]:
    """No error may escape, or running jobs would lose their slurmd.

    If the check cannot run, a node that was found wrong stays so. Of any other node nothing is known, which gives None.
    """
    try:
        return check.run(timeout, fetch=True)
    except Exception as error:
        outcome = check.CheckResult()
        outcome.problems.append(f"the check could not run: {error}")
        if was_wrong:
            return outcome
        _say([f"{outcome.problems[0]}. It keeps no job off this node. Run the playbook gresgen.gpu.site again."])
        return None


def may_start(unit: str, timeout: float) -> bool:
    """Prepare and check the node, from the unit's ExecStartPre=."""
    # This ends a recheck that is under way. The new one is ordered after the daemon, whether that starts or not.
    systemd.restart_soon(RECHECK_UNIT)
    if unit == SLURMD_UNIT:
        marks.remove(PENDING_DRAIN)
    was_wrong = bool(Sysroot().names(WAITING))
    # Before the check, so that the recheck tries again if the unit's time limit cuts this start short.
    marks.touch(f"{WAITING}/{unit}")
    # Nothing says that jobs would suffer, so a check that could not run keeps none off.
    outcome = _check(timeout, was_wrong) or check.CheckResult()
    _say([*outcome.changes, *outcome.notes])
    if outcome.problems:
        _say([outcome.explain_problems()])
        if unit != SLURMD_UNIT or not _prepare_slurmd_for_running_jobs(outcome):
            _say([f"{unit} does not start, so no new job runs here. {RECHECK_UNIT} starts it once that is safe."])
            return False
        _say([f"{unit} starts, so that the running jobs can finish"])
    else:
        marks.remove(f"{WAITING}/{unit}")
    if unit == SLURMD_UNIT:
        marks.remove(SLURMD_HELD_BACK)
        marks.touch(SLURMD_STARTED)
    return True


def before_slurmd_stops(timeout: float) -> None:
    """Drain a wrong node with jobs, from slurmd's ExecStop=, if scontrol will not work before slurmd's next start."""
    running = slurmd.find_slurmd()
    if running.is_running and slurmd.has_job_steps() and read_config(running, running.conf(), {}).scontrol_needs_slurmd:
        outcome = _check(timeout, was_wrong=False)
        if outcome and outcome.problems:
            _drain_under_jobs(outcome)


def _prepare_slurmd_for_running_jobs(outcome: check.CheckResult) -> bool:
    """Returns whether slurmd may start on this wrong node."""
    if not _drain_under_jobs(outcome):
        marks.touch(SLURMD_HELD_BACK)
        return False
    if os.path.exists(SLURMD_HELD_BACK) and not os.path.exists(PENDING_DRAIN):
        # The drain came late, so the controller may have sent a job just before it.
        _say([f"slurmd waits {LAUNCH_RETRY_SECONDS} s, so that no job that was sent before the drain starts here"])
        time.sleep(LAUNCH_RETRY_SECONDS)
    _say(f"made a placeholder for {path}" for path in devices.make_placeholders(outcome.device_files))
    lines = outcome.slurm_files.gpu_lines if outcome.slurm_files else None
    if lines and lines.detector and any(gpu is None for _, gpu in outcome.pairs):
        _say(["AutoDetect finds fewer GPUs than the controller has, so a running job may fail to start a new step"])
    return True


def _identity(outcome: check.CheckResult) -> NodeIdentity:
    files = outcome.slurm_files
    return NodeIdentity(files.name, files.slurm_conf) if files else NodeIdentity(None, None)


def _drain_under_jobs(outcome: check.CheckResult) -> bool:
    """Drain the node. Returns whether slurmd should run all the same, for the sake of running jobs."""
    has_jobs = slurmd.has_job_steps()
    try:
        node = NodeAtController(_identity(outcome))
        # An allocation without a step has no process here. None outlives a boot.
        has_jobs = has_jobs or (node.shown.has_jobs and os.path.exists(SLURMD_STARTED))
        return node.drain(outcome.problems) and has_jobs
    except NeedsSlurmd as error:
        # The controller is up, and would end the jobs of a node whose slurmd stays away.
        _say([f"the node is not drained, because {error}"])
        if has_jobs:
            marks.touch(PENDING_DRAIN, json.dumps([*_identity(outcome), outcome.problems]))
        return has_jobs
    except ControllerUnreachable as error:
        # slurmd could not reach it either, also where munged is down. Once it could, it would be sent new jobs.
        _say([f"the node is not drained yet, since scontrol cannot reach the controller: {error}"])
        return False
    except ScontrolFailed as error:
        _say([f"the node cannot be drained from here: {error}. Drain it by hand, so that it gets no new jobs."])
        return has_jobs


def recheck(seconds: float, timeout: float) -> None:
    """Check again and again, until the node is right and nothing is left to do, or gresgen is removed from it."""
    said: List[str] = []
    _do_pending_drain()
    # A unit of Type=simple counts as started before its daemon runs.
    time.sleep(2)
    while os.path.exists(sys.argv[0]) and (Sysroot().names(WAITING) or systemd.state(SLURMD_UNIT) == "active"):
        outcome = _check(timeout, was_wrong=bool(Sysroot().names(WAITING)))
        if outcome is None:
            return
        _say([*outcome.changes, *([outcome.explain_problems()] if outcome.problems not in (said, []) else [])])
        said = outcome.problems
        if outcome.problems:
            _keep_drained(outcome)
        elif not _start_refused_units(outcome) and _end_drain(outcome):
            return
        time.sleep(SECONDS_WHILE_DRIVER_HANGS if outcome.driver_hangs and _slurmd_can_wait() else seconds)


def _do_pending_drain() -> None:
    """slurmd takes jobs until this is done, so it comes before any new look at the GPUs."""
    pending = Sysroot().text(PENDING_DRAIN)
    if not pending:
        return
    name, slurm_conf, problems = json.loads(pending)
    end = time.monotonic() + PENDING_DRAIN_SECONDS
    while time.monotonic() < end and systemd.state(SLURMD_UNIT) == "active":
        try:
            if NodeAtController(NodeIdentity(name, slurm_conf)).drain(problems):
                _say(["slurmd runs, and the node is drained"])
            break
        except ControllerUnreachable:
            time.sleep(PENDING_DRAIN_PAUSE_SECONDS)
        except ScontrolFailed:
            # The first round tries again, and says why.
            break
    marks.remove(PENDING_DRAIN)


def _slurmd_can_wait() -> bool:
    return systemd.state(SLURMD_UNIT) == "active" or not slurmd.has_job_steps()


def _keep_drained(outcome: check.CheckResult) -> None:
    state = systemd.state(SLURMD_UNIT)
    if state == "active" and outcome.slurm_files:
        # It has read what is wrong, and reads its files again at each `scontrol reconfigure`.
        marks.touch(f"{WAITING}/{SLURMD_UNIT}")
        devices.make_placeholders(outcome.device_files)
    if os.path.exists(f"{WAITING}/{SLURMD_UNIT}") and _drain_under_jobs(outcome) and state == "failed":
        systemd.restart_soon(SLURMD_UNIT)


def _start_refused_units(outcome: check.CheckResult) -> bool:
    """Returns whether there were any. One that the admin has stopped stays so."""
    refused = [unit for unit in Sysroot().names(WAITING) if systemd.state(unit) != "active"]
    for unit in refused:
        has_failed = systemd.state(unit) == "failed"
        # The files may no longer be those under which the jobs started.
        if has_failed and unit == SLURMD_UNIT and slurmd.has_job_steps() and not _drain_under_jobs(outcome):
            continue
        marks.remove(f"{WAITING}/{unit}")
        if has_failed:
            _say([f"the node is right again, so {unit} starts"])
            systemd.restart_soon(unit)
    return bool(refused)


def _end_drain(outcome: check.CheckResult) -> bool:
    """Take back our own drain, or say in its reason that the node is ready. Returns False to be called again."""
    if not outcome.slurm_files or systemd.state(SLURMD_UNIT) != "active":
        return True
    node = None
    try:
        node = NodeAtController(_identity(outcome))
        if node.is_drained_by_us and node.shown.is_to_reboot:
            # A resume would cancel the admin's reboot.
            return False
        if node.resumes_by_itself:
            return _restart_or_resume(node)
        if node.is_drained_by_us:
            node.drain([])
            _say(["the node is right again. It has had jobs since it was drained, so it stays drained"])
        marks.remove(f"{WAITING}/{SLURMD_UNIT}")
        return True
    except ControllerUnreachable:
        return False
    except ScontrolFailed as error:
        _say([f"the node is right, but scontrol failed: {error}. If the node stays drained, resume it by hand."])
        # The controller refuses to resume a node while its registration is invalid.
        return node is None


def _restart_or_resume(node: NodeAtController) -> bool:
    """Take the next step that brings an idle node back. Returns whether it was the last."""
    if os.path.exists(f"{WAITING}/{SLURMD_UNIT}"):
        marks.remove(f"{WAITING}/{SLURMD_UNIT}")
        _say([f"the node is right again and has no job, so {SLURMD_UNIT} starts afresh"])
        systemd.restart_soon(SLURMD_UNIT)
        return False
    # A node that registers after a boot can be set down, and one resume should undo both.
    if os.path.exists(SLURMD_STARTED) and node.shown.slurmd_started < os.stat(SLURMD_STARTED).st_mtime - 2:
        return False
    node.resume()
    _say(["the node is right again, and was resumed"])
    return True
