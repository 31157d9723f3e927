"""Whether Slurm's jobs get CUDA_DEVICE_ORDER, on which the order of NVIDIA's GPUs rests."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from gresgen.cluster.slurm_conf import SlurmConf
from gresgen.cluster.view import ClusterView
from gresgen.common import gres_flags
from gresgen.common.order_scripts import PROLOG as PROLOG
from gresgen.common.order_scripts import has_mixed_models as has_mixed_models
from gresgen.common.vendors import NVIDIA
from gresgen.errors import printable

if TYPE_CHECKING:
    from gresgen.normalize.model import Hardware

WHY_PROLOG_IS_NEEDED = (
    "it mixes GPU models, its jobs are not confined, and no TaskProlog sets CUDA_DEVICE_ORDER. CUDA then counts the "
    "fastest model first, so with lines in PCI order a job could get the wrong card"
)


def has_nvidia_gpus(view: ClusterView) -> bool:
    """Whether gres.conf or the facts show NVIDIA GPUs on a node of this cluster."""
    gres_conf, version = view.gres_conf, view.newest_release.slurmd
    for _, entry, _ in filter(None, [gres_conf.autodetect, *gres_conf.lines]):
        is_detected = gres_flags.detector_of(entry.autodetect or "", version) in (NVIDIA.slurm_detector, "nvidia")
        has_flag = NVIDIA.slurm_env_flag in (entry.flags or "").lower()
        if is_detected or has_flag or any(path.startswith(NVIDIA.device_prefix) for path in entry.paths):
            return True
    classes = view.fleet.classes.items() if view.fleet else ()
    return any(kind.nvidia_gpus and not view.slurm_conf.line_of.keys().isdisjoint(names) for kind, names in classes)


def needs_variable(hardware: "Hardware") -> bool:
    """Whether the node mixes NVIDIA models, and CUDA's own order is not known to be PCI order."""
    gpus = [gpu for gpu in hardware.nvidia_gpus if not gpu.mig_mode]
    return has_mixed_models(gpus) and any(gpu.cuda_index != gpu.ordinal for gpu in gpus)


def decides_card(hardware: "Hardware", conf: SlurmConf) -> bool:
    """Whether, under gresgen's lines, the variable decides which card a job with one GPU gets on this node."""
    settings, confined = hardware.settings.slurm, conf.confines_jobs()
    is_confined = settings.is_constrained if confined is None else confined
    gets_uuids = "env_uuid" in (settings.flags or ()) and settings.cross_check
    return needs_variable(hardware) and not is_confined and not gets_uuids


def how_to_name_prolog(sites_prolog: str | None) -> str:
    """The steps that make the variable and the lines in PCI order reach jobs at the same restart."""
    if sites_prolog:
        edit = (
            f"Set slurm.task_prolog: {printable(sites_prolog)}, so that your prolog still runs. Then change the line in"
        )
    else:
        edit = "Add this line to"
    return (
        f"{edit} every copy of slurm.conf: `TaskProlog={PROLOG}`. Run gresgen.gpu.site on every node, until it holds "
        "none back. Drain the nodes with mixed models and wait until they are idle. Only then restart or reconfigure "
        "Slurm"
    )


def nodes_without_prolog(view: ClusterView, names: Iterable[str]) -> list[str]:
    """Those of these nodes whose jobs need the variable, if the files show no TaskProlog that sets it."""
    conf, fleet = view.slurm_conf, view.fleet
    if fleet is None or view.prolog_sets_order:
        return []
    deciding = {hardware for hardware in fleet.classes if decides_card(hardware, conf)}
    return [name for name in names if fleet.nodes[name].hardware in deciding]
