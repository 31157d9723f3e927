"""Whether the node's Slurm has the plugins through which AutoDetect finds its GPUs."""

import os
from typing import List, Set

from gresgen.common.vendors import AMD, NVIDIA
from gresgen.node.probe.slurm import programs
from gresgen.node.shared.sysroot import Sysroot

# Every Slurm has this one, so a folder without it tells nothing.
_ALWAYS_BUILT = "gpu_generic.so"


def lacking_detectors(sysroot: Sysroot, vendors: Set[str]) -> List[str]:
    """The detectors of these vendors that surely have no plugin. Empty if Slurm's plugins are not found."""
    wanted = [vendor.slurm_detector for vendor in (NVIDIA, AMD) if vendor.name in vendors]
    if not (wanted and sysroot.is_live):
        return []
    program = next(filter(os.path.isfile, programs(sysroot)), None)
    lacking = _lacking(sysroot, wanted, _usual_folders(sysroot, program)) if program else []
    # PluginDir can add a plugin that was built apart.
    configured = _configured_folders(sysroot) if lacking else []
    return _lacking(sysroot, wanted, configured) if configured else lacking


def _lacking(sysroot: Sysroot, detectors: List[str], folders: List[str]) -> List[str]:
    files = {name for folder in folders for name in sysroot.names(folder)}
    return [each for each in detectors if _ALWAYS_BUILT in files and f"gpu_{each}.so" not in files]


def _usual_folders(sysroot: Sysroot, program: str) -> List[str]:
    """Where a build from source, an RPM or a Debian package has the plugins of this program."""
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(program)))
    libraries = ["lib", "lib64", *(f"lib/{name}" for name in sysroot.names(f"{prefix}/lib") if "-linux-" in name)]
    return [f"{prefix}/{library}/{name}" for library in libraries for name in ("slurm", "slurm-wlm")]


def _configured_folders(sysroot: Sysroot) -> List[str]:
    # Most nodes need not compile these.
    from gresgen.node.shared.slurm_reader import SlurmReader, values_of
    from gresgen.node.shared.slurmd import find_slurmd

    path = find_slurmd().conf()
    values = values_of(SlurmReader(os.path.dirname(path), sysroot.text).lines(path), "plugindir") if path else []
    return values[-1].split(":") if values else []
