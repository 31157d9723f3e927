"""Observe one node. The result follows schemas/facts.schema.json, less the node's name and the format."""

import importlib
from typing import Any, Dict, Set

from gresgen.common.number_list import format_list
from gresgen.common.pci import pci_key
from gresgen.common.vendors import VENDORS
from gresgen.node.probe import cpu, memory, nic, pci, slurm, slurm_plugins
from gresgen.node.probe.result import ProbeResult
from gresgen.node.shared.deadline import DEFAULT_SECONDS
from gresgen.node.shared.sysroot import Sysroot


def probe(root: str = "/", timeout: float = DEFAULT_SECONDS) -> Dict[str, Any]:
    """Read the node's CPUs, memory, GPUs and NICs. Raises ValueError if the tree is not what a kernel writes."""
    sysroot = Sysroot(root)
    if not sysroot.names("/sys") and not sysroot.names("/proc"):
        raise ValueError("has neither sys/ nor proc/; name the folder that holds both")
    online = cpu.online_cpus(sysroot)
    found = probe_gpus(sysroot, online, timeout)
    hidden = cpu.hidden_cpus(sysroot, online)
    if hidden:
        found.add_fault("confined", f"a container hides CPUs {format_list(hidden)}; collect on the host")
    if len({gpu.get("model") for gpu in found.gpus}) > 1:
        # Most nodes have one model, and need not compile it.
        from gresgen.node.probe.cuda_order import add_cuda_indexes

        add_cuda_indexes(found, timeout)
    return {
        "cpu": cpu.read_topology(sysroot, online),
        "memory_mib": memory.read_memory(sysroot),
        "driver": found.driver,
        "slurm_version": slurm.read_version(sysroot),
        "slurm_lacks": slurm_plugins.lacking_detectors(sysroot, {gpu["vendor"] for gpu in found.gpus}),
        "network": nic.read_network(sysroot, found.gpus),
        "gpus": found.gpus,
        "mig_profiles": found.mig_profiles or None,
        "unavailable": found.unavailable,
        "faults": found.faults,
    }


def probe_gpus(sysroot: Sysroot, online: Set[int], timeout: float) -> ProbeResult:
    """Call each vendor's probe(), and its explain_unlisted() for a card that its driver holds and does not list."""
    found = ProbeResult()
    cards = pci.read_cards(sysroot)
    modules = {name: importlib.import_module(f"gresgen.node.probe.{name}") for name in VENDORS}
    for module in modules.values():
        module.probe(sysroot, cards, timeout, found)
    accounted = {entry["pci"] for entry in found.gpus + found.unavailable}
    if cards.keys() - accounted:
        # Read again, since NVML's start may have loaded the module.
        for address, card in pci.read_cards(sysroot).items():
            vendor, driver = card.vendor, card.driver
            if address in accounted:
                continue
            if driver == vendor.kernel_driver:
                modules[vendor.name].explain_unlisted(sysroot, address, found)
            elif driver is None:
                found.mark_lost(address, vendor.name, "no-driver", "it is on the bus, but no driver is bound to it")
            else:
                reason = next((name for name in ("vfio", "nouveau") if name in driver), "other-driver")
                found.mark_unavailable(address, vendor.name, reason)
    for gpu in found.gpus:
        gpu.update(pci.read_locality(sysroot, gpu["pci"], online))
    # The same hardware gives the same bytes. The normalizer decides the order that counts.
    found.gpus.sort(key=lambda gpu: (pci_key(gpu["pci"]), gpu.get("partition") or 0))
    found.unavailable.sort(key=lambda card: pci_key(card["pci"]))
    found.faults.sort(key=lambda fault: (fault["kind"], fault["pci"] or ""))
    return found
