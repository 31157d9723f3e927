"""NVIDIA GPUs: procfs and NVML joined by PCI address."""

from typing import Any, Dict, List, Optional

from gresgen.common.pci import pci_key
from gresgen.node.probe import procfs
from gresgen.node.probe.pci import Card
from gresgen.node.probe.result import ProbeResult
from gresgen.node.shared.deadline import DriverCallFailed, run_with_timeout
from gresgen.node.shared.sysroot import Sysroot


def probe(sysroot: Sysroot, cards: Dict[str, Card], timeout: float, found: ProbeResult) -> None:
    ours = [address for address, card in cards.items() if card.vendor == "nvidia" and card.driver in (None, "nvidia")]
    if not ours and not sysroot.names(procfs.DRIVER):
        return
    # NVML goes first: its start loads the module and initialises the GPUs, which fills in procfs.
    addresses = sorted({*ours, *sysroot.addresses(f"{procfs.DRIVER}/gpus")})
    answer = _ask(found, "NVML", timeout, lambda: _read_nvml(addresses)) or {}
    driver = _ask(found, procfs.DRIVER, timeout, lambda: _read_procfs(sysroot))
    if isinstance(driver, str):
        raise ValueError(driver)
    listed = driver["gpus"] if driver else {}
    if not sysroot.is_live and not _same_machine(answer, listed):
        answer = {}
    if driver:
        found.driver = {"version": driver["version"], "params": driver["params"]}
        if answer.get("installed"):
            found.fault("driver-error", f"NVML does not start: {answer['error']}")
    seen = answer.get("gpus", {})
    for address in {*listed, *seen}:
        gpu: Dict[str, Any] = {**listed.get(address, {}), "vendor": "nvidia", "pci": address}
        failure = answer.get("failures", {}).get(address)
        if failure == "unlisted":
            # NVML leaves out both a GPU that failed to start and one that this process may not open.
            failure = "hidden" if sysroot.withholds(f"/dev/nvidia{gpu.get('minor')}") else "lost"
        if gpu.pop("excluded", False):
            found.set_aside(address, "nvidia", "excluded")
        elif failure == "lost":
            found.lose(address, "nvidia", "lost", "the driver lists it, but NVML cannot reach it")
        elif failure == "hidden" or _hides_instances(seen.get(address), gpu):
            found.hide(address, "nvidia")
        else:
            gpu.update((key, value) for key, value in seen.get(address, {}).items() if value is not None)
            if "lanes" in gpu:
                gpu.update(_count_lanes(gpu.pop("lanes"), [*listed, *seen, *cards]))
            if gpu.get("mig_devices"):
                gpu["mig_mode"] = True
            found.gpus.append(gpu)
    _add_capability_minors(sysroot, found.gpus)


def _read_nvml(addresses: List[str]) -> Dict[str, Any]:
    from gresgen.node.probe import nvml

    return nvml.read_gpus(addresses)


def _read_procfs(sysroot: Sysroot) -> Any:
    """Text in place of the driver says what is malformed, which is bad input and not a fault of the node."""
    try:
        return procfs.read_driver(sysroot)
    except ValueError as error:
        return str(error)


def _ask(found: ProbeResult, source: str, timeout: float, question: Any) -> Any:
    try:
        return run_with_timeout(timeout, question)
    except DriverCallFailed as error:
        found.fault("driver-hung", f"{source}: {error}")
        return None


def _same_machine(answer: Dict[str, Any], listed: Dict[str, Any]) -> bool:
    """Under another root, NVML may describe the machine that reads the tree and not the tree."""
    return all(
        address in listed and (not gpu["uuid"] or listed[address]["uuid"] in (None, gpu["uuid"]))
        for address, gpu in answer.get("gpus", {}).items()
    ) and (bool(answer.get("gpus")) or set(answer.get("failures", {}).values()) != {"unlisted"})


def _hides_instances(seen: Optional[Dict[str, Any]], listed: Dict[str, Any]) -> bool:
    """A job that has one MIG device can open its GPU, and NVML shows it none of the others."""
    return seen is not None and len(seen["mig_devices"]) < len(listed.get("mig_devices", []))


def _count_lanes(ends: List[Optional[str]], gpu_addresses: List[str]) -> Dict[str, Any]:
    peers = sorted({end for end in ends if end is not None and end in gpu_addresses}, key=pci_key)
    links = [{"peer": peer, "lanes": ends.count(peer)} for peer in peers]
    # Drivers that do not tell the far end's type give a switch's own address, or a placeholder.
    to_switches = sum(end != "cpu" and end not in peers for end in ends)
    return {"links": links, "switch_lanes": to_switches, "cpu_lanes": ends.count("cpu")}


def _add_capability_minors(sysroot: Sysroot, gpus: List[Dict[str, Any]]) -> None:
    partitioned = [gpu for gpu in gpus if gpu.get("mig_devices")]
    table = procfs.read_mig_minors(sysroot) if partitioned else {}
    for gpu in partitioned:
        for device in gpu["mig_devices"]:
            instance = f"gpu{gpu.get('minor')}/gi{device['gpu_instance']}"
            keys = (f"{instance}/access", f"{instance}/ci{device['compute_instance']}/access")
            device["capability_minors"] = [int(table[key]) for key in keys if key in table]
