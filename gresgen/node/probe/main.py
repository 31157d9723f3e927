"""Observe one node. The result follows schemas/facts.schema.json, less the node's name and the format."""

import os
import re
from typing import Any, Dict, Optional, Set

from gresgen.common.number_list import format_list
from gresgen.common.pci import pci_key
from gresgen.node.probe import amd, cpu, nvidia, pci, procfs
from gresgen.node.probe.result import ProbeResult
from gresgen.node.shared.deadline import DEFAULT_SECONDS
from gresgen.node.shared.sysroot import Sysroot

SLURM_PROGRAMS = ("slurmctld", "slurmd")
# Under sudo, PATH may lack these.
SLURM_FOLDERS = ("/usr/sbin", "/usr/local/sbin", "/opt/slurm/sbin")


def probe(root: str = "/", timeout: float = DEFAULT_SECONDS) -> Dict[str, Any]:
    """Raises ValueError if the tree under root is not what a kernel writes."""
    sysroot = Sysroot(root)
    if not sysroot.names("/sys") and not sysroot.names("/proc"):
        raise ValueError("has neither sys/ nor proc/")
    online = cpu.online_cpus(sysroot)
    found = probe_gpus(sysroot, online, timeout)
    hidden = cpu.hidden_cpus(sysroot, online)
    if hidden:
        found.fault("confined", f"a container hides CPUs {format_list(hidden)}; collect on the host")
    return {
        "cpu": cpu.read_topology(sysroot, online),
        "driver": found.driver,
        "slurm_version": _slurm_version() if sysroot.is_live else None,
        "gpus": found.gpus,
        "unavailable": found.unavailable,
        "faults": found.faults,
    }


def probe_gpus(sysroot: Sysroot, online: Set[int], timeout: float) -> ProbeResult:
    found = ProbeResult()
    cards = pci.read_cards(sysroot)
    nvidia.probe(sysroot, cards, timeout, found)
    amd.probe(sysroot, found)
    accounted = {entry["pci"] for entry in found.gpus + found.unavailable}
    if cards.keys() - accounted:
        # Read again, since NVML's start may have loaded the module.
        for address, card in pci.read_cards(sysroot).items():
            if address not in accounted:
                _explain_absence(sysroot, address, card, found)
    for gpu in found.gpus:
        gpu.update(pci.read_locality(sysroot, gpu["pci"], online))
    # The same hardware gives the same bytes. The normalizer decides the order that counts.
    found.gpus.sort(key=lambda gpu: (pci_key(gpu["pci"]), gpu.get("partition") or 0))
    found.unavailable.sort(key=lambda card: pci_key(card["pci"]))
    found.faults.sort(key=lambda fault: (fault["kind"], fault["pci"] or ""))
    return found


def _explain_absence(sysroot: Sysroot, address: str, card: pci.Card, found: ProbeResult) -> None:
    """Say why a card on the bus is not among the driver's GPUs."""
    vendor, driver = card
    if driver == "nvidia" and not sysroot.is_live and not sysroot.names(procfs.DRIVER):
        # A snapshot of sysfs alone: the GPU is there, and the rest is unknown.
        found.gpus.append({"vendor": vendor, "pci": address})
    elif driver == "nvidia" or (driver == "amdgpu" and found.amd_is_confined):
        found.hide(address, vendor)
    elif driver is None:
        found.lose(address, vendor, "no-driver", "it is on the bus, but no driver is bound to it")
    elif driver == "amdgpu":
        found.lose(address, vendor, "lost", "amdgpu is bound to it, but KFD does not list it")
    elif "vfio" in driver:
        found.set_aside(address, vendor, "vfio")
    else:
        found.set_aside(address, vendor, "nouveau" if driver == "nouveau" else "other-driver")


def _slurm_version() -> Optional[str]:
    folders = [*os.get_exec_path(), *SLURM_FOLDERS]
    candidates = (os.path.join(folder, name) for name in SLURM_PROGRAMS for folder in folders)
    program = next((path for path in candidates if os.access(path, os.X_OK)), None)
    if program is None:
        return None
    import subprocess

    try:
        said = subprocess.check_output([program, "-V"], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    version = re.search(rb"\d\d\.\d\d\.\d+", said)
    return version.group().decode() if version else None
