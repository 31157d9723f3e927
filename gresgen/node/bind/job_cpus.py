"""The CPUs that the tasks on this node may share out. A launcher may have pinned this task to only some of them."""

import os
from typing import Dict, List, Optional, Set

from gresgen.common.number_list import parse_list
from gresgen.node.bind.launcher import SLURM_RANK, Task, number
from gresgen.node.shared.sysroot import Sysroot

CPUS = "/sys/devices/system/cpu"
# A launcher sets one of these when the user has named each task's CPUs.
_USER_PIN_VARIABLES = (
    "OMPI_MCA_hwloc_base_cpu_list",
    "OMPI_MCA_hwloc_base_cpu_set",
    "OMPI_MCA_orte_rankfile",
    "I_MPI_PIN_PROCESSOR_LIST",
    "JSM_NAMESPACE_LOCAL_RANK",
)


def user_chose_cpus(env: Dict[str, str], task: Task) -> bool:
    if task.rank_variable != SLURM_RANK:
        return any(name in env for name in _USER_PIN_VARIABLES)
    masks = slurm_masks(env)
    if masks:
        # Something such as taskset ran between Slurm and this program.
        return os.sched_getaffinity(0) != masks[task.rank % len(masks)]
    return env.get("SLURM_CPU_BIND_TYPE", "").endswith(("map_cpu:", "mask_cpu:", "_ldom:"))


def job_cpus(sysroot: Sysroot, env: Dict[str, str], task: Task) -> Optional[Set[int]]:
    """None where the job has only part of the node, and nothing tells which part."""
    online, masks = set(sysroot.cpus(f"{CPUS}/online")), slurm_masks(env)
    cpus = _allowed_cpus(task, online, bool(masks))
    if env.get("LSB_BIND_CPU_LIST"):
        return cpus & set(parse_list(env["LSB_BIND_CPU_LIST"])) or None
    if "SLURM_JOB_ID" not in env:
        return cpus
    # Without ConstrainCores the cpuset has other jobs' CPUs too, and so more than Slurm counts.
    fits = len(cpus) <= (number(env, "SLURM_CPUS_ON_NODE") or 0)
    if masks and (not fits or "SLURM_THREADS_PER_CORE" in env or env.get("SLURM_HINT") == "nomultithread"):
        return cpus & {cpu for mask in masks for cpu in mask} or None
    return cpus if fits or cpus != online else None


def _allowed_cpus(task: Task, online: Set[int], slurm_has_pinned: bool) -> Set[int]:
    """The CPUs that the task could run on before its launcher pinned it."""
    if task.rank_variable is None or (task.rank_variable == SLURM_RANK and not slurm_has_pinned):
        return os.sched_getaffinity(0)
    if task.rank_variable == SLURM_RANK or task.launcher_pid is None:
        return _within_cpuset(online)
    return _within_cpuset(os.sched_getaffinity(task.launcher_pid))


def cores_of(sysroot: Sysroot, cpus: Set[int]) -> List[Set[int]]:
    """Group CPUs by their core."""
    cores, left = [], set(cpus)
    for cpu in sorted(cpus):
        if cpu in left:
            cores.append(left.intersection([cpu, *sysroot.cpus(f"{CPUS}/cpu{cpu}/topology/thread_siblings_list")]))
            left -= cores[-1]
    return cores


def socket_of(sysroot: Sysroot, cpu: int) -> Set[int]:
    folder = f"{CPUS}/cpu{cpu}/topology"
    return set(sysroot.cpus(f"{folder}/core_siblings_list", f"{folder}/core_siblings"))


def slurm_masks(env: Dict[str, str]) -> List[Set[int]]:
    """The CPUs that Slurm chose for each task of this node."""
    if not env.get("SLURM_CPU_BIND_TYPE", "").endswith("mask_cpu:"):
        return []
    masks = [int(word, 16) for word in env.get("SLURM_CPU_BIND_LIST", "").split(",") if word]
    return [{cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1} for mask in masks]


def _within_cpuset(cpus: Set[int]) -> Set[int]:
    """Ask the kernel for these CPUs, and see which it grants. That works under every layout of cgroups."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus | before)
    granted = os.sched_getaffinity(0)
    os.sched_setaffinity(0, before)
    return granted & cpus or before
