"""What each kind of change does to jobs, and what it takes to put it right."""

from typing import Literal, get_args

from msgspec import Struct

# Actions and kinds both stand worst first.
DriftAction = Literal["repair", "reboot", "drain", "render", "none"]
ACTIONS: tuple[DriftAction, ...] = get_args(DriftAction)
NO_EFFECT = "No effect."
ACTION_NAMES: dict[DriftAction, str] = {"drain": "drain and restart", "render": "render again", "none": "no action"}
# In advice, {accept} stands for the way to accept a loss, which differs between the command and a play.
_OR_ACCEPT = "If the loss is meant to stay, accept it with {accept}."
_INSTALL = "run gresgen.gpu.site to install new files"
_INSTALL_AND_RESUME = f"{_INSTALL}, restart the scheduler's daemons, and resume the node."
_DRAIN_STEPS = f"Drain the node and wait until it is idle. Then {_INSTALL_AND_RESUME}"
_RESTART_STEPS = f"First {_INSTALL}. Then restart the scheduler's daemons. No drain is needed."
ADVICE: dict[DriftAction, str] = {
    "repair": f"Drain the node and repair it. {_OR_ACCEPT}",
    "reboot": f"First {_INSTALL}. Then drain the node and reboot it, so that the driver loads with your options.",
    "drain": _DRAIN_STEPS,
    "render": f"No drain is needed. Just {_INSTALL}.",
    "none": "Nothing.",
}

# For drift that takes a render and that no file shows.
UNDO_OR_STORE = "If the change was not meant, undo it. Otherwise store the new facts."


class KindInfo(Struct, frozen=True):
    title: str
    # What it does to jobs, where it matters.
    effect: str
    # The action that it always needs, and the one that it needs if a scheduler's files change.
    minimum_action: DriftAction = "none"
    with_scheduler_files: DriftAction = "drain"
    # In place of the action's usual advice, where the drift matters.
    advice: str | None = None


CHANGE_KINDS: dict[str, KindInfo] = {
    "gpu-lost": KindInfo(
        "GPU lost", "Jobs that are given this GPU fail. The GPUs after it now have other numbers.", "repair"
    ),
    "driver-fault": KindInfo(
        "Driver fault",
        "No job can start on a GPU of the node.",
        "repair",
        advice="Drain the node and reboot it. If the fault stays, install a driver module that was built for this "
        "kernel, and libraries of the same version.",
    ),
    "link-lost": KindInfo("GPU link lost", "Jobs on several GPUs run slower, with no error.", "repair"),
    "fabric-degraded": KindInfo(
        "NVLink fabric degraded",
        "Jobs on several nodes of the rack run slower, or fail.",
        "repair",
        advice="Drain the node. Check the tray's links and the rack's fabric manager.",
    ),
    "mig-lost": KindInfo(
        "MIG instances lost",
        "The scheduler offers instances that do not exist, and jobs that are given one fail.",
        "repair",
        advice=f"Drain the node and make the instances again. {_OR_ACCEPT}",
    ),
    "cpu-lost": KindInfo(
        "CPUs lost",
        "The scheduler counts CPUs that are gone. It can drain the node, or bind jobs far from their GPU.",
        "repair",
        advice=f"Drain the node and bring the CPUs back online. {_OR_ACCEPT}",
    ),
    "memory-lost": KindInfo(
        "Memory lost",
        "The scheduler counts memory that is gone. It can drain the node, or let jobs run out of memory.",
        "repair",
    ),
    "facts-incomplete": KindInfo(
        "Facts incomplete",
        "The effect is unknown, because the new facts describe only a part of the node.",
        "repair",
        advice="Collect the facts again on the host, outside any job or container. NVIDIA's GPUs need NVML installed.",
    ),
    "nic-lost": KindInfo(
        "NIC lost",
        "Jobs on several nodes that use this NIC fail or run slower. Its GPUs stay paired with it.",
        "repair",
        advice=f"Repair the NIC or its link. {_OR_ACCEPT} Its GPUs then get other NICs.",
    ),
    "refused": KindInfo(
        "No right configuration",
        "Jobs run under the old files, which no longer describe the node. No new files can be made for it.",
        "repair",
        advice="Change the node or the settings as the message says.",
    ),
    "minors": KindInfo(
        "Minors renumbered",
        "The device files now lead to other cards. Where the scheduler goes by them, jobs get the wrong GPU.",
    ),
    "order": KindInfo("GPU order changed", "A job's GPU number now names another card.", "drain"),
    "gpu-added": KindInfo(
        "GPU added", "The scheduler does not offer this GPU, and it can shift the other GPUs' numbers.", "drain"
    ),
    "gpu-moved": KindInfo("GPU moved", "Numbers, cores and UUIDs in the files can belong to another card.", "render"),
    "gpu-replaced": KindInfo("GPU replaced", "The files name a card that is no longer there.", "render"),
    "partitions": KindInfo("Partitions changed", "The scheduler counts other devices than the node has.", "drain"),
    "mig-layout": KindInfo(
        "MIG layout changed",
        "The scheduler drains the node, or gives jobs instances that are gone.",
        "drain",
        advice=f"Drain the node. If a reboot undid your layout, make it again. Then {_INSTALL_AND_RESUME}",
    ),
    "mig-profile": KindInfo(
        "MIG profile renamed", "The profile is part of the Type, so jobs that ask for the old name get no GPU.", "drain"
    ),
    "withholding": KindInfo(
        "Other GPUs are withheld",
        "With new files, jobs get a card that was kept from them, or lose one.",
        "drain",
        advice=f"First check that `withhold` in the settings names the right cards. {_DRAIN_STEPS}",
    ),
    "cpus": KindInfo(
        "CPU topology changed",
        "The core numbers in the files are wrong now. Jobs run far from their GPU, or the node is drained.",
        "render",
    ),
    "memory-added": KindInfo(
        "Memory added",
        "The scheduler does not offer the new memory to jobs.",
        with_scheduler_files="render",
        advice=_RESTART_STEPS,
    ),
    "locality": KindInfo(
        "Locality changed",
        "Jobs are bound to cores far from their GPU.",
        "render",
        with_scheduler_files="render",
        advice=_RESTART_STEPS,
    ),
    "model": KindInfo(
        "Model renamed",
        "The Type changes with the name, so jobs that ask for the old Type get no GPU.",
        advice="To keep the old Type, name it under `types` in the settings. Otherwise drain the node, "
        f"{_INSTALL_AND_RESUME}",
    ),
    "memory": KindInfo("GPU memory size changed", "The counts that follow from the memory size are wrong now."),
    "module-option": KindInfo(
        "Module option changed", "Jobs run under other driver options than before.", with_scheduler_files="render"
    ),
    "compute-mode": KindInfo(
        "Compute mode changed",
        "Processes are refused a GPU that they could share, or share one that they had alone.",
        with_scheduler_files="render",
        advice="Run gresgen.gpu.site. It sets the compute_mode of your settings. If they have none, it stores the "
        "new mode.",
    ),
    "links": KindInfo("GPU links changed", "The scheduler picks sets of GPUs by the old links.", "none", "render"),
    "nic-renamed": KindInfo(
        "NIC renamed", "Scripts that use the old name, as in NCCL_IB_HCA, no longer find the NIC.", "render"
    ),
    "nics": KindInfo("NICs changed", "The GPU map gives tasks NICs that are no longer their nearest."),
    "cuda-order": KindInfo(
        "CUDA's default order changed", "Jobs without CUDA_DEVICE_ORDER=PCI_BUS_ID reach other cards.", "render"
    ),
    "tray-moved": KindInfo(
        "Tray moved",
        "The scheduler can give one job nodes that share no NVLink.",
        advice="Run gresgen.gpu.site, or correct your own topology file. Then restart the controller.",
    ),
    "fabric-recovered": KindInfo("NVLink fabric recovered", NO_EFFECT),
    "node-gone": KindInfo(
        "Node gone",
        "The scheduler still lists the node.",
        with_scheduler_files="render",
        advice=f"If the node left for good, run `gresgen retire`. Then {_INSTALL}, and restart the controller.",
    ),
    "node-added": KindInfo(
        "Node added",
        "The scheduler does not know the node's GPUs, so no job gets them.",
        with_scheduler_files="render",
        advice=f"First {_INSTALL}. Then restart the controller. No drain is needed.",
    ),
    "stale-files": KindInfo(
        "Installed files are stale",
        "Jobs run under files that do not follow from today's facts and settings.",
        "render",
        advice="Run gresgen.gpu.site, which says whether a drain is needed.",
    ),
    "slurm": KindInfo("Slurm changed", "This release needs other lines, and can drain a node that has the old ones."),
    "persistence-mode": KindInfo(
        "Persistence mode changed",
        "With the mode off, jobs start slower and idle GPUs forget their compute mode.",
        advice="Run gresgen.gpu.site, which sets the persistence_mode of the settings.",
    ),
    "unavailable": KindInfo("Unusable cards changed", "The files that list these cards are out of date."),
    "details": KindInfo("Other facts changed", "The files were made from the old values."),
    "driver": KindInfo("Driver changed", "This driver needs other files.", with_scheduler_files="render"),
}
