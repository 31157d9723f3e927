"""The node's CPUs and GPUs, as far as a job can see them."""

from typing import Any, Dict, List, Set

from gresgen.common.vendors import NVIDIA
from gresgen.node.probe import cpu, nvidia, nvml, pci
from gresgen.node.probe.main import probe_gpus
from gresgen.node.shared.deadline import DEFAULT_SECONDS, run_with_timeout
from gresgen.node.shared.sysroot import Sysroot


def describe_hardware(timeout: float = DEFAULT_SECONDS) -> Dict[str, Any]:
    """The `cpu`, `gpus` and `unavailable` of the facts. Confinement leaves gaps, which other jobs can fill."""
    sysroot = Sysroot()
    online = cpu.online_cpus(sysroot)
    found = probe_gpus(sysroot, online, timeout)
    hidden = {card["pci"] for card in found.unavailable if (card["vendor"], card["reason"]) == (NVIDIA.name, "hidden")}
    gpus = found.gpus + (_hidden_nvidia_gpus(sysroot, hidden, online, timeout) if hidden else [])
    for gpu in gpus:
        # In a confined job, NVML counts only that job's cards.
        gpu.pop("nvml_index", None)
    return {"cpu": cpu.read_topology(sysroot, online), "gpus": gpus, "unavailable": found.unavailable}


def _hidden_nvidia_gpus(sysroot: Sysroot, hidden: Set[str], online: Set[int], timeout: float) -> List[Dict[str, Any]]:
    """procfs lists the cards and MIG instances that the job may not open. NVML describes the job's own instance."""
    listed = run_with_timeout(timeout, lambda: nvidia.read_driver(sysroot)).get("gpus", {})
    gpus: List[Dict[str, Any]] = [
        dict(gpu, vendor=NVIDIA.name, pci=address, **pci.read_locality(sysroot, address, online))
        for address, gpu in listed.items()
        if address in hidden and not gpu.pop("excluded")
    ]
    partitioned = [gpu for gpu in gpus if gpu["mig_devices"]]
    seen = run_with_timeout(timeout, lambda: nvml.read_gpus([])).get("gpus", {}) if partitioned else {}
    for gpu in partitioned:
        gpu["mig_mode"] = True
        for instance in gpu["mig_devices"]:
            for described in seen.get(gpu["pci"], {}).get("mig_devices", []):
                if all(described[key] == value for key, value in instance.items()):
                    instance.update(described)
    nvidia.add_capability_minors(sysroot, gpus)
    return gpus
