"""Whether Slurm's jobs get CUDA_DEVICE_ORDER, on which the order of NVIDIA's GPUs rests."""

from typing import TYPE_CHECKING

from gresgen.cluster.view import ClusterView
from gresgen.common import gres_flags
from gresgen.common.order_scripts import has_mixed_models
from gresgen.common.vendors import NVIDIA
from gresgen.errors import printable

if TYPE_CHECKING:
    from gresgen.normalize.model import Hardware

WHY_PROLOG_IS_NEEDED = (
    "it mixes GPU models, its jobs are not confined, and no TaskProlog sets CUDA_DEVICE_ORDER. CUDA then counts the "
    "fastest model first, so with lines in PCI order a job could get the wrong card"
)


def has_nvidia_gpus(view: ClusterView) -> bool:
    """Whether gres.conf shows NVIDIA GPUs."""
    gres_conf, version = view.gres_conf, view.newest_release.slurmd
    for _, entry, _ in filter(None, [gres_conf.autodetect, *gres_conf.lines]):
        is_detected = gres_flags.detector_of(entry.autodetect or "", version) in (NVIDIA.slurm_detector, "nvidia")
        has_flag = NVIDIA.slurm_env_flag in (entry.flags or "").lower()
        if is_detected or has_flag or any(path.startswith(NVIDIA.device_prefix) for path in entry.paths):
            return True
    return False


def needs_variable(hardware: "Hardware") -> bool:
    """Whether the node mixes NVIDIA models, and CUDA's own order is not known to be PCI order."""
    gpus = [gpu for gpu in hardware.nvidia_gpus if not gpu.mig_mode]
    return has_mixed_models(gpus) and any(gpu.cuda_index != gpu.ordinal for gpu in gpus)


def how_to_name_prolog(ours: str, sites_prolog: str | None) -> str:
    """The steps that make the variable and the lines in PCI order reach jobs at the same restart."""
    if sites_prolog:
        edit = f"Set slurm.task_prolog: {printable(sites_prolog)}, so that your prolog still runs. Change the line in"
    else:
        edit = "Add this line to"
    return (
        f"Drain the nodes with mixed models, and wait until they are idle. {edit} every copy of slurm.conf: "
        f"`TaskProlog={ours}`. Run gresgen.gpu.site on every node, until it holds none back. Only then restart or "
        "reconfigure Slurm"
    )
