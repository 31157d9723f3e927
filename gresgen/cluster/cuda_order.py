"""Whether Slurm's jobs get CUDA_DEVICE_ORDER, on which the order of NVIDIA's GPUs rests."""

import os
from typing import TYPE_CHECKING

from gresgen.cluster import values
from gresgen.cluster.view import ClusterView
from gresgen.common.order_scripts import sets_pci_order
from gresgen.common.vendors import NVIDIA
from gresgen.errors import GresgenError

if TYPE_CHECKING:
    from gresgen.normalize.model import Hardware

# The task prolog that the role installs.
PROLOG = "/usr/local/libexec/gresgen-task-prolog"


def has_nvidia_gpus(view: ClusterView) -> bool:
    """Whether gres.conf or the facts show NVIDIA GPUs on a node of this cluster."""
    gres_conf, version = view.gres_conf, view.newest_release.slurmd
    for _, entry, _ in filter(None, [gres_conf.autodetect, *gres_conf.lines]):
        is_detected = values.detector_of(entry.autodetect or "", version) in (NVIDIA.slurm_detector, "nvidia")
        has_flag = NVIDIA.slurm_env_flag in (entry.flags or "").lower()
        if is_detected or has_flag or any(path.startswith(NVIDIA.device_prefix) for path in entry.paths):
            return True
    classes = view.fleet.classes.items() if view.fleet else ()
    return any(kind.nvidia_gpus and not view.slurm_conf.line_of.keys().isdisjoint(names) for kind, names in classes)


def needs_variable(hardware: "Hardware") -> bool:
    """Whether the node mixes NVIDIA models, and CUDA's own order is not known to be PCI order."""
    gpus = [gpu for gpu in hardware.nvidia_gpus if not gpu.mig_mode]
    return len({gpu.model for gpu in gpus if gpu.model}) > 1 and any(gpu.cuda_index != gpu.ordinal for gpu in gpus)


def prolog_sets_order(view: ClusterView, prolog: str) -> bool | None:
    """Whether this TaskProlog sets the variable to PCI order; None if it cannot be read."""
    if prolog == PROLOG:
        return True
    path = view.opener.locate(prolog, os.path.dirname(view.slurm_sources[0].path), set())
    if path is None:
        return None
    try:
        return sets_pci_order(view.opener.read(path).text)
    except GresgenError:
        return None
