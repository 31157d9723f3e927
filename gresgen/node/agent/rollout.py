"""What a rollout does on hosts: drain and resume nodes from a controller, and restart the daemons."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from typing import Any, Callable, Dict, List, Optional

from gresgen.common import atomic
from gresgen.common.unfinished import STOPPED_MARK, TASKS_MARK
from gresgen.node.agent import in_service, loaded_note
from gresgen.node.agent.file_reading import InstallError
from gresgen.node.agent.mig_parted import split_cards
from gresgen.node.shared import slurmd
from gresgen.node.shared.scontrol import ControllerUnreachable, ScontrolFailed, SlurmClient
from gresgen.node.shared.slurm_host import booted_at
from gresgen.node.shared.sysroot import Sysroot

# It says that slurmctld must restart, whatever the age of its files. A boot settles that too.
RESTART_IS_OWED = "/run/gresgen-slurmctld-restart"
RESTART_SECONDS, ANSWER_SECONDS, PID_FILE_SECONDS = 600, 180, 30
# Just after a restart or a reconfigure, the controller answers a resume with an error, though it may carry it out.
REFUSAL_SECONDS = 20
STOP_ATTEMPTS, STOP_SECONDS = 6, 5
PAUSE_SECONDS = 0.05


def perform(request: Dict[str, Any]) -> Any:
    steps: Dict[str, Callable[..., Any]] = {
        "update_nodes": update_nodes,
        "restart_slurmctld": restart_slurmctld,
        "stop_slurmd": stop_slurmd,
        "split_cards": split_cards,
        "restart_slurmd": restart_slurmd,
        "note_loaded": loaded_note.write,
        "mark_tasks": mark_tasks,
    }
    return steps[request["step"]](**request["arguments"])


def update_nodes(slurm_folder: str, updates: List[Dict[str, Any]]) -> List[Dict[str, Any]]:
    """Drain or resume these nodes, and return the state of all. It waits for a controller that is restarting."""
    client, began = in_service.client_on_controller(slurm_folder, ANSWER_SECONDS), time.monotonic()
    while True:
        try:
            for update in updates:
                _update(client, **update)
            return in_service.node_states(client)
        except (ControllerUnreachable, ScontrolFailed) as error:
            if time.monotonic() - began > (REFUSAL_SECONDS if isinstance(error, ScontrolFailed) else ANSWER_SECONDS):
                raise InstallError(f"Slurm's controller cannot be asked: {error}") from error
            time.sleep(1)


def _update(client: SlurmClient, node: str, seen_reason: str, reason: Optional[str]) -> None:
    """Without a `reason`, resume the node. One whose reason has changed since it was seen is someone else's."""
    shown = client.node(node)
    if shown.reason != seen_reason or shown.is_to_reboot:
        return
    if reason:
        client.drain(node, reason)
    else:
        client.resume(node)


def restart_slurmctld(slurm_folder: str, command: str, paths: List[str], owe_restart: bool, settle: bool) -> bool:
    """Restart it if one of these files is newer than it is, and return whether that was done.

    `owe_restart` leaves a mark, and a call with `settle` restarts it for that mark too.
    """
    if owe_restart:
        atomic.write(RESTART_IS_OWED, b"")
    started, is_owed = _slurmctld_started_at(slurm_folder), settle and os.path.exists(RESTART_IS_OWED)
    # A standby that the site keeps stopped stays so.
    if started is None or not (is_owed or any(os.path.exists(p) and os.stat(p).st_ctime > started for p in paths)):
        return False
    _run(command)
    if not _wait_for(lambda: (_slurmctld_started_at(slurm_folder) or 0) > started + PAUSE_SECONDS, PID_FILE_SECONDS):
        raise InstallError(f"no new slurmctld runs after `{command}`")
    if is_owed:
        os.unlink(RESTART_IS_OWED)
    return True


def _slurmctld_started_at(slurm_folder: str) -> Optional[float]:
    sysroot = Sysroot()
    stats = (sysroot.text(f"{folder}/stat") for folder in in_service.slurmctld_processes(slurm_folder))
    fields = [stat.rpartition(")")[2].split() for stat in stats if stat]
    ticks = [int(each[19]) for each in fields if each[0] != "Z"]
    return booted_at() + min(ticks) / os.sysconf("SC_CLK_TCK") if ticks else None


def stop_slurmd() -> None:
    """A signal serves whatever has started slurmd."""
    _check_is_idle()
    atomic.write(STOPPED_MARK, b"")
    # A daemon that is reconfiguring can miss the signal.
    for _ in range(STOP_ATTEMPTS):
        for folder, _command in list(slurmd.running_slurmds(Sysroot())):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(os.path.basename(folder)), signal.SIGTERM)
        if _wait_for(lambda: not any(slurmd.running_slurmds(Sysroot())), STOP_SECONDS):
            return


def _check_is_idle() -> None:
    if slurmd.has_job_steps():
        raise InstallError("a job still has a process here, so slurmd was not restarted")


def restart_slurmd(command: str, must_be_idle: bool) -> int:
    """Return the time of the restart on this host's clock, by which slurmd tells the controller of its start."""
    if must_be_idle:
        _check_is_idle()
    before, now = slurmd.last_reading(Sysroot()), int(time.time())

    def new_reading() -> Optional[slurmd.Reading]:
        reading = slurmd.last_reading(Sysroot())
        return None if reading and before and reading.name == before.name else reading

    _run(command)
    # slurmd writes its pid file once it has read its files.
    _wait_for(lambda: getattr(new_reading(), "is_by_pid_file", False), PID_FILE_SECONDS)
    if new_reading() is None:
        raise InstallError(f"no new slurmd runs after `{command}`")
    atomic.discard(STOPPED_MARK)
    return now


def mark_tasks(text: str) -> None:
    os.makedirs(os.path.dirname(TASKS_MARK), exist_ok=True)
    atomic.write(TASKS_MARK, text.encode())


def _run(command: str) -> None:
    # A daemon that the command starts would hold a pipe open. In its own session, it outlives a killed play.
    with tempfile.TemporaryFile() as output:
        try:
            status = subprocess.call(
                ["/bin/sh", "-c", command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=RESTART_SECONDS,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired as error:
            raise InstallError(f"`{command}` did not end within {RESTART_SECONDS} s") from error
        output.seek(0)
        if status:
            said = " ".join(output.read().decode("utf-8", "replace").split())[-300:]
            raise InstallError(f"`{command}` failed: {said or status}")


def _wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    end = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > end:
            return False
        time.sleep(PAUSE_SECONDS)
    return True
