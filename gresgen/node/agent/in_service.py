"""Find out whether jobs can run under a host's slurmd. gresgen.protocol.ServiceSurvey describes the result."""

import os
import pwd
from typing import Any, Dict, List, Optional

from gresgen.common.hostlist_syntax import expand
from gresgen.node.shared import slurmd
from gresgen.node.shared.scontrol import ControllerUnreachable, ScontrolFailed, SlurmClient
from gresgen.node.shared.slurm_host import processes_named, runs_as
from gresgen.node.shared.slurm_reader import SlurmReader, values_of
from gresgen.node.shared.sysroot import Sysroot

# A controller that is down must not stall a play for long.
SECONDS = 20


def survey(slurm_folder: str) -> Dict[str, Any]:
    """A controller's host asks for every node. Another asks for itself, and only if that is still open."""
    found = slurmd.find_slurmd()
    runs_slurmctld, has_steps = bool(slurmctld_processes(slurm_folder)), slurmd.has_job_steps()
    reply: Dict[str, Any] = {"runs_slurmctld": runs_slurmctld, "has_job_steps": has_steps}
    try:
        if runs_slurmctld:
            client = client_on_controller(slurm_folder, SECONDS)
            reply.update(nodes=node_states(client), partitions=client.partition_states())
        elif found.is_running and not has_steps:
            name = found.options.get("-N") or os.uname().nodename.partition(".")[0]
            reply["nodes"] = [vars(SlurmClient(found, None, SECONDS).node(name))]
    except (ControllerUnreachable, ScontrolFailed) as error:
        reply["error"] = str(error)
    return reply


def slurmctld_processes(slurm_folder: str) -> List[str]:
    """Their folders under /proc. slurmctld runs as SlurmUser, and any other user can give a process that name."""
    sysroot = Sysroot()
    named = list(processes_named(sysroot, "slurmctld"))
    users = values_of(SlurmReader(slurm_folder, sysroot.text).lines("slurm.conf"), "slurmuser") if named else []
    try:
        uid = int(users[-1]) if users[-1].isdecimal() else pwd.getpwnam(users[-1]).pw_uid
    except (IndexError, KeyError):
        uid = 0
    return [folder for folder in named if runs_as(sysroot, folder, uid)]


def client_on_controller(slurm_folder: str, seconds: float) -> SlurmClient:
    path = f"{slurm_folder}/slurm.conf"
    slurm_conf: Optional[str] = path if os.path.isfile(path) else None
    return SlurmClient(slurmd.find_slurmd(), slurm_conf, seconds)


def node_states(client: SlurmClient) -> List[Dict[str, Any]]:
    """A node whose jobs are all suspended is shown as idle, and they keep their GPUs."""
    # Asked before and after, since a job can be suspended or go on in between.
    suspended = _with_suspended_jobs(client)
    nodes = client.nodes()
    if any(node.is_drained and not node.has_jobs for node in nodes):
        suspended += _with_suspended_jobs(client)
    names = set(suspended)
    return [dict(vars(node), has_jobs=node.has_jobs or node.name in names) for node in nodes]


def _with_suspended_jobs(client: SlurmClient) -> List[str]:
    listed = client.run("squeue", "--all", "--noheader", "--states=SUSPENDED", "--format=%N")
    return [name for hosts in listed.split() for name in expand(hosts)]
