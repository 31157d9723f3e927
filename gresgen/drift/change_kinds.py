"""What each kind of change does to jobs, and what it takes to put it right."""

from typing import Literal, get_args

from msgspec import Struct

# Actions and kinds both stand worst first.
DriftAction = Literal["repair", "reboot", "drain", "render", "none"]
ACTIONS: tuple[DriftAction, ...] = get_args(DriftAction)
NO_EFFECT = "No effect."
ACTION_NAMES: dict[DriftAction, str] = {"drain": "drain and restart", "render": "render again", "none": "no action"}
ADVICE: dict[DriftAction, str] = {
    "repair": "Drain and repair, or accept the change (gresgen collect --accept).",
    "reboot": "Install the rendered files, drain, and reboot so that the driver loads anew.",
    "drain": "Drain, wait until idle, render and install, restart the scheduler's daemons, resume.",
    "render": "Render again and install the files. No drain is needed.",
    "none": "Nothing.",
}

# For drift that takes a render and that no file shows.
UNDO_OR_STORE = "Undo it if it was not meant. Otherwise store the new facts."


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
        "GPU lost", "Jobs that are given it fail, and the GPUs after it answer to other numbers.", "repair"
    ),
    "driver-fault": KindInfo(
        "Driver fault",
        "No job can start on a GPU of the node.",
        "repair",
        advice="Drain, and reboot. If the fault stays, install a module for this kernel, and libraries of its version.",
    ),
    "link-lost": KindInfo("GPU link lost", "Jobs on several GPUs run slower, with no error.", "repair"),
    "fabric-degraded": KindInfo(
        "NVLink fabric degraded",
        "Jobs on several nodes of the rack run slower, or fail.",
        "repair",
        advice="Drain, and check the tray's links and the rack's fabric manager. The node keeps its block.",
    ),
    "mig-lost": KindInfo(
        "MIG instances lost",
        "The node offers instances that do not exist.",
        "repair",
        advice="Drain and make the instances again, or accept the change (gresgen collect --accept).",
    ),
    "cpu-lost": KindInfo(
        "CPUs lost",
        "Slurm drains the node when slurmd next starts, or jobs bind far from their GPU.",
        "repair",
        advice="Drain and bring the CPUs back online, or accept the change (gresgen collect --accept).",
    ),
    "memory-lost": KindInfo(
        "Memory lost", "Slurm drains a node that has less than its RealMemory, or jobs run out of memory.", "repair"
    ),
    "facts-incomplete": KindInfo(
        "Facts incomplete",
        "Unknown: the collector saw only a part of the node.",
        "repair",
        advice="Collect again on the host, outside any job or container, with NVML installed.",
    ),
    "nic-lost": KindInfo(
        "NIC lost",
        "Jobs on several nodes that use it fail or run slower. Its GPUs stay paired with it.",
        "repair",
        advice="Repair the NIC or its link, or accept the change to pair the GPUs anew (gresgen collect --accept).",
    ),
    "refused": KindInfo(
        "No right configuration",
        "The old files stay, and no longer describe the node. Nothing renders until this is settled.",
        "repair",
        advice="Change the node or the settings as the message says.",
    ),
    "minors": KindInfo("Minors renumbered", "A job can be confined to one GPU and be told to use another."),
    "order": KindInfo("GPU order changed", "A GPU's number now names another card.", "drain"),
    "gpu-added": KindInfo(
        "GPU added", "The scheduler does not offer it, and it can shift the others' numbers.", "drain"
    ),
    "gpu-moved": KindInfo("GPU moved", "Numbers, cores and UUIDs in the files can belong to another card.", "render"),
    "gpu-replaced": KindInfo("GPU replaced", "The files name a card that is no longer there.", "render"),
    "partitions": KindInfo("Partitions changed", "The scheduler counts other devices than the node has.", "drain"),
    "mig-layout": KindInfo(
        "MIG layout changed",
        "Slurm drains the node, or hands out instances that are gone.",
        "drain",
        advice="Drain. If a reboot undid your layout, make it again. Then render and install, restart, resume.",
    ),
    "mig-profile": KindInfo(
        "MIG profile renamed", "The profile is part of the Type: requests for the old name get no GPU.", "drain"
    ),
    "withholding": KindInfo(
        "Other GPUs are withheld",
        "After the next render, jobs get a card that was kept from them, or lose one.",
        "drain",
        advice="Check `withhold` in the settings first. Then drain, render and install, restart, resume.",
    ),
    "cpus": KindInfo(
        "CPU topology changed", "Core numbers are off: jobs bind far from their GPU, or the node drains.", "render"
    ),
    "memory-added": KindInfo(
        "Memory added",
        "The scheduler does not offer it.",
        with_scheduler_files="render",
        advice="Render again, install the files and restart the scheduler's daemons. No drain is needed.",
    ),
    "locality": KindInfo("Locality changed", "Jobs are bound to cores far from their GPU.", "render"),
    "model": KindInfo(
        "Model renamed",
        "The Type changes with it, and requests for the old one get no GPU. `types` in the settings pins it.",
    ),
    "memory": KindInfo("GPU memory size changed", "Counts that follow from the memory size are off."),
    "module-option": KindInfo(
        "Module option changed",
        "The driver behaves otherwise; without NVLink, jobs on several GPUs run slower.",
        with_scheduler_files="render",
    ),
    "compute-mode": KindInfo(
        "Compute mode changed",
        "Processes are refused a GPU that they could share, or share one that they had alone.",
        with_scheduler_files="render",
        advice="Run the site playbook: it sets the compute_mode of the settings, or without one stores the new mode.",
    ),
    "links": KindInfo("GPU links changed", "The scheduler picks sets of GPUs by the old links.", "none", "render"),
    "nic-renamed": KindInfo(
        "NIC renamed", "Scripts and variables such as NCCL_IB_HCA that have the old name miss it.", "render"
    ),
    "nics": KindInfo("NICs changed", "The GPU map gives tasks other NICs than their nearest."),
    "cuda-order": KindInfo(
        "CUDA's default order changed", "Jobs without CUDA_DEVICE_ORDER=PCI_BUS_ID reach other cards.", "render"
    ),
    "tray-moved": KindInfo(
        "Tray moved",
        "Slurm can give one job nodes that share no NVLink.",
        advice="Run the site playbook, or correct your own topology file. Then restart the controller.",
    ),
    "fabric-recovered": KindInfo("NVLink fabric recovered", NO_EFFECT),
    "node-gone": KindInfo(
        "Node gone",
        "The scheduler still lists it.",
        with_scheduler_files="render",
        advice="If it left for good, retire it (gresgen retire), render again and restart the controller.",
    ),
    "node-added": KindInfo(
        "Node added",
        "The scheduler does not know its GPUs.",
        with_scheduler_files="render",
        advice="Render again, install the files and restart the controller. No drain is needed.",
    ),
    "stale-files": KindInfo(
        "Installed files are stale",
        "Jobs run under other files than the facts and settings give.",
        "render",
        advice="Run the site playbook, which says whether a drain is needed.",
    ),
    "slurm": KindInfo("Slurm changed", "This release needs other lines, and can drain a node that has the old ones."),
    "persistence-mode": KindInfo(
        "Persistence mode changed",
        "With it off, jobs start slower and idle GPUs forget their compute mode.",
        advice="Run the site playbook, which sets the persistence_mode of the settings.",
    ),
    "unavailable": KindInfo("Unusable cards changed", "The files that list them are out of date."),
    "details": KindInfo("Other facts changed", "The files were made from the old values."),
    "driver": KindInfo("Driver changed", "This driver needs other files.", with_scheduler_files="render"),
}
