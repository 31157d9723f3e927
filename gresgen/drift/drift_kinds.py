"""What each kind of change does to jobs, and what it takes to put it right."""

from typing import Literal, get_args

from msgspec import Struct

# Actions and kinds both stand worst first.
DriftAction = Literal["repair", "reboot", "drain", "render", "restart", "none"]
ACTIONS: tuple[DriftAction, ...] = get_args(DriftAction)
NO_EFFECT = "No effect."
ACTION_NAMES: dict[DriftAction, str] = {"drain": "drain and restart", "render": "render again", "none": "no action"}
# In advice, {accept} stands for the way to accept a loss, which differs between the command and a play.
_OR_ACCEPT = "If the loss is meant to stay, accept it with {accept}."
_INSTALL = "run gresgen.gpu.site to install new files"
_INSTALL_AND_RESUME = f"{_INSTALL}, restart the scheduler's daemons, and resume the node."
_DRAIN_STEPS = f"Drain the node and wait until it is idle. Then {_INSTALL_AND_RESUME}"
RESTART_STEPS = f"First {_INSTALL}. Then restart the scheduler's daemons. No drain is needed."
ADVICE: dict[DriftAction, str] = {
    "repair": f"Drain the node and repair it. {_OR_ACCEPT}",
    "reboot": f"First {_INSTALL}. Then drain the node and reboot it, so that the driver loads with your options.",
    "drain": _DRAIN_STEPS,
    "render": f"No drain is needed. Just {_INSTALL}.",
    "restart": "No drain is needed. Run gresgen.gpu.rollout, or restart slurmctld, slurmd, and slurmctld again.",
    "none": "Nothing.",
}

# A rollout serves only Slurm.
DRAIN_AND_LOAD = "Run gresgen.gpu.rollout. It drains the node, restarts the daemons once it is idle, and resumes it."
LOAD = "Run gresgen.gpu.rollout. It installs the new files and restarts the daemons. No drain is needed."
# For files that only an image brings.
BOOT_WITH_TREE = "Put image/rootfs from the output folder into the image. Then drain the node and reboot it."
# For drift that takes a render and that no file shows.
UNDO_OR_STORE = "If the change was not meant, undo it. Otherwise store the new facts."


class DriftKind(Struct, frozen=True):
    title: str
    # What it does to jobs, where it matters.
    effect: str
    minimum_action: DriftAction = "none"
    # The action if a file of Torque, LSF or OpenPBS changes. For Slurm's files, the plan's comparison tells.
    under_other_schedulers: DriftAction = "drain"
    # In place of the action's usual advice, where the drift matters.
    advice: str | None = None


DRIFT_KINDS: dict[str, DriftKind] = {
    "gpu-lost": DriftKind(
        "GPU lost", "Jobs that are given this GPU fail. The GPUs after it now have other numbers.", "repair"
    ),
    "driver-fault": DriftKind(
        "Driver fault",
        "No job can start on a GPU of the node.",
        "repair",
        advice="Drain the node and reboot it. If the fault stays, install a driver module that was built for this "
        "kernel, and libraries of the same version.",
    ),
    "link-lost": DriftKind("GPU link lost", "Jobs on several GPUs run slower, with no error.", "repair"),
    "fabric-degraded": DriftKind(
        "NVLink fabric degraded",
        "Jobs on several nodes of the rack run slower, or fail.",
        "repair",
        advice="Drain the node. Check the tray's links and the rack's fabric manager.",
    ),
    "mig-lost": DriftKind(
        "MIG instances lost",
        "The scheduler offers instances that do not exist, and jobs that are given one fail.",
        "repair",
        advice=f"Drain the node and make the instances again. {_OR_ACCEPT}",
    ),
    "cpu-lost": DriftKind(
        "CPUs lost",
        "The scheduler counts CPUs that are gone. It can drain the node, or bind jobs far from their GPU.",
        "repair",
        advice=f"Drain the node and bring the CPUs back online. {_OR_ACCEPT}",
    ),
    "memory-lost": DriftKind(
        "Memory lost",
        "The scheduler counts memory that is gone. It can drain the node, or let jobs run out of memory.",
        "repair",
    ),
    "facts-incomplete": DriftKind(
        "Facts incomplete",
        "The effect is unknown, because the new facts describe only a part of the node.",
        "repair",
        advice="Collect the facts again on the host, outside any job or container. NVIDIA's GPUs need NVML installed.",
    ),
    "nic-lost": DriftKind(
        "NIC lost",
        "Jobs on several nodes that use this NIC fail or run slower. Its GPUs stay paired with it.",
        "repair",
        advice=f"Repair the NIC or its link. {_OR_ACCEPT} Its GPUs then get other NICs.",
    ),
    "refused": DriftKind(
        "No right configuration",
        "Jobs run under the old files, which no longer describe the node. No new files can be made for it.",
        "repair",
        advice="Change the node or the settings as the message says.",
    ),
    "held-back": DriftKind(
        "A play would hold the node back",
        "It gets no new files until the cause is mended. The cause may also stop Slurm at its next restart.",
        "repair",
        advice="Take the step that the message names. Until then, gresgen.gpu.site refuses the node.",
    ),
    "minors": DriftKind(
        "Minors renumbered",
        "The device files now lead to other cards. Where the scheduler goes by them, jobs get the wrong GPU.",
    ),
    "order": DriftKind("GPU order changed", "A job's GPU number now names another card.", "drain"),
    "gpu-added": DriftKind(
        "GPU added", "The scheduler does not offer this GPU, and it can shift the other GPUs' numbers.", "drain"
    ),
    "gpu-moved": DriftKind("GPU moved", "Numbers, cores and UUIDs in the files can belong to another card.", "render"),
    "gpu-replaced": DriftKind("GPU replaced", "The files name a card that is no longer there.", "render"),
    "partitions": DriftKind("Partitions changed", "The scheduler counts other devices than the node has.", "drain"),
    "mig-not-as-declared": DriftKind(
        "MIG layout not as declared",
        "Jobs cannot get the instances that the settings declare.",
        "drain",
        advice="Run gresgen.gpu.rollout. It drains the node, splits its cards once it is idle, and resumes it.",
    ),
    "mig-remade": DriftKind("Instances of a declared MIG layout changed", "The installed files describe other cards."),
    "mig-layout": DriftKind(
        "MIG layout changed",
        "The scheduler drains the node, or gives jobs instances that are gone.",
        "drain",
        advice=f"Drain the node. If a reboot undid your layout, make it again. Then {_INSTALL_AND_RESUME}",
    ),
    "mig-profile": DriftKind(
        "MIG profile renamed", "The profile is part of the Type, so jobs that ask for the old name get no GPU.", "drain"
    ),
    "withholding": DriftKind(
        "Other GPUs are withheld",
        "With new files, jobs get a card that was kept from them, or lose one.",
        "drain",
        advice=f"First check that `withhold` in the settings names the right cards. {_DRAIN_STEPS}",
    ),
    "cpus": DriftKind(
        "CPU topology changed",
        "The core numbers in the files are wrong now. Jobs run far from their GPU, or the node is drained.",
        "render",
    ),
    "memory-added": DriftKind(
        "Memory added",
        "The scheduler does not offer the new memory to jobs.",
        under_other_schedulers="render",
    ),
    "locality": DriftKind(
        "Locality changed",
        "Jobs are bound to cores far from their GPU.",
        "render",
        under_other_schedulers="render",
    ),
    "model": DriftKind(
        "Model renamed",
        "The Type changes with the name, so jobs that ask for the old Type get no GPU.",
        advice="To keep the old Type, name it under `types` in the settings. Otherwise drain the node, "
        f"{_INSTALL_AND_RESUME}",
    ),
    "memory": DriftKind("GPU memory size changed", "The counts that follow from the memory size are wrong now."),
    "module-option": DriftKind(
        "Module option changed", "Jobs run under other driver options than before.", under_other_schedulers="render"
    ),
    "compute-mode": DriftKind(
        "Compute mode changed",
        "Processes are refused a GPU that they could share, or share one that they had alone.",
        under_other_schedulers="render",
        advice="Run gresgen.gpu.site. It sets the compute_mode of your settings. If they have none, it stores the "
        "new mode.",
    ),
    "links": DriftKind("GPU links changed", "The scheduler picks sets of GPUs by the old links.", "none", "render"),
    "nic-renamed": DriftKind(
        "NIC renamed", "Scripts that use the old name, as in NCCL_IB_HCA, no longer find the NIC.", "render"
    ),
    "nics": DriftKind("NICs changed", "The GPU map gives tasks NICs that are no longer their nearest."),
    "cuda-order": DriftKind(
        "CUDA's default order changed", "Jobs without CUDA_DEVICE_ORDER=PCI_BUS_ID reach other cards.", "render"
    ),
    "tray-moved": DriftKind(
        "Tray moved",
        "The scheduler can give one job nodes that share no NVLink.",
        advice="Run gresgen.gpu.site, or correct your own topology file. Then restart the controller.",
    ),
    "fabric-recovered": DriftKind("NVLink fabric recovered", NO_EFFECT),
    "node-gone": DriftKind(
        "Node gone",
        "The scheduler still lists the node.",
        under_other_schedulers="render",
        advice=f"If the node left for good, run `gresgen retire`. Then {_INSTALL}, and restart all daemons.",
    ),
    "node-added": DriftKind(
        "Node added",
        "The scheduler does not know the node's GPUs, so no job gets them.",
        under_other_schedulers="render",
        advice=f"First {_INSTALL}. Then restart all daemons. No drain is needed.",
    ),
    "stale-files": DriftKind(
        "Installed files are stale",
        "Jobs run under files that do not follow from today's facts and settings.",
        "render",
        advice="Run gresgen.gpu.site, which says whether a drain is needed.",
    ),
    "older-tree": DriftKind(
        "Not booted with today's tree", "Every job fails, since its TaskProlog is missing.", "reboot"
    ),
    "not-loaded": DriftKind("Lines installed, not yet loaded", "Jobs still run under the earlier lines.", "restart"),
    "perhaps-not-loaded": DriftKind(
        "Lines installed, perhaps not yet loaded", "Not known, since nothing tells what the lines said before.", "drain"
    ),
    "slurm": DriftKind("Slurm changed", "This release needs other lines, and can drain a node that has the old ones."),
    "persistence-mode": DriftKind(
        "Persistence mode changed",
        "With the mode off, jobs start slower and idle GPUs forget their compute mode.",
        advice="Run gresgen.gpu.site, which sets the persistence_mode of the settings.",
    ),
    "unavailable": DriftKind("Unusable cards changed", "The files that list these cards are out of date."),
    "details": DriftKind("Other facts changed", "The files were made from the old values."),
    "driver": DriftKind("Driver changed", "This driver needs other files.", under_other_schedulers="render"),
}
