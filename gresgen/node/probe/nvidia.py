"""NVIDIA GPUs: procfs and NVML joined by PCI address. procfs gives the order even where NVML is not installed."""

import re
from typing import Any, Dict, List, Optional, Tuple

from gresgen.common.pci import pci_key
from gresgen.common.vendors import NVIDIA
from gresgen.node.probe.pci import BusGpu
from gresgen.node.probe.result import ProbeResult
from gresgen.node.shared.deadline import DriverCallFailed, DriverCallHung, run_with_timeout
from gresgen.node.shared.sysroot import Sysroot, parsed

DRIVER = "/proc/driver/nvidia"
# Its keys look like gpu3/gi1/ci0/access, where 3 is the GPU's minor and not its index.
MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"


def probe(sysroot: Sysroot, cards: Dict[str, BusGpu], timeout: float, found: ProbeResult) -> None:
    ours = [pci for pci, card in cards.items() if card.vendor is NVIDIA and card.driver in (None, NVIDIA.kernel_driver)]
    if not ours and not sysroot.names(DRIVER):
        return
    listed, answer = _query_driver(sysroot, ours, timeout, found)
    seen, found.mig_profiles = answer.get("gpus", {}), answer.get("mig_profiles", [])
    for address in {*listed, *seen}:
        gpu: Dict[str, Any] = {**listed.get(address, {}), "vendor": NVIDIA.name, "pci": address}
        failure = answer.get("failures", {}).get(address)
        if failure == "unlisted":
            # NVML leaves out both a GPU that failed to start and one that this process may not open.
            failure = "hidden" if sysroot.denies(f"{NVIDIA.device_prefix}{gpu.get('minor')}") else "lost"
        if gpu.pop("excluded", False):
            found.mark_unavailable(address, NVIDIA.name, "excluded")
        elif failure == "lost":
            found.mark_lost(address, NVIDIA.name, "lost", "the driver lists it, but NVML cannot reach it")
        elif failure == "hidden" or _hides_instances(seen.get(address), gpu):
            found.mark_hidden(address, NVIDIA.name)
        else:
            gpu.update((key, value) for key, value in seen.get(address, {}).items() if value is not None)
            if "lanes" in gpu:
                gpu.update(_count_lanes(gpu.pop("lanes"), [*listed, *seen, *cards]))
            if gpu.get("mig_devices"):
                gpu["mig_mode"] = True
            found.gpus.append(gpu)
    add_capability_minors(sysroot, found.gpus)


def explain_unlisted(sysroot: Sysroot, address: str, found: ProbeResult) -> None:
    if sysroot.is_live or sysroot.names(DRIVER):
        found.mark_hidden(address, NVIDIA.name)
    else:
        # A snapshot of sysfs alone: the GPU is there, and the rest is unknown.
        found.gpus.append({"vendor": NVIDIA.name, "pci": address})


def _query_driver(sysroot: Sysroot, on_bus: List[str], timeout: float, found: ProbeResult) -> Tuple[Any, Any]:
    """Ask procfs for its GPUs, and NVML for its answer. The driver's version and faults go into `found`."""
    # It imports pynvml, which is slow to load.
    from gresgen.node.probe import nvml

    # NVML goes first: its start loads the module and initialises the GPUs, which fills in procfs.
    addresses = sorted({*on_bus, *sysroot.addresses(f"{DRIVER}/gpus")})
    answer = _call_driver(found, "NVML", timeout, lambda: nvml.read_gpus(addresses))
    driver = _call_driver(found, DRIVER, timeout, lambda: _read_procfs(sysroot))
    if "malformed" in driver:
        raise ValueError(driver["malformed"])
    listed = driver.pop("gpus", {})
    if not sysroot.is_live and not _same_machine(answer, listed):
        answer = {}
    found.driver = driver or None
    if driver and answer.get("installed"):
        found.add_fault("driver-error", f"NVML does not start: {answer['error']}")
    return listed, answer


def _read_procfs(sysroot: Sysroot) -> Any:
    """Read procfs. A malformed file is bad input and no fault of the driver, so its error comes back as data."""
    try:
        return read_driver(sysroot)
    except ValueError as error:
        return {"malformed": str(error)}


def _call_driver(found: ProbeResult, source: str, timeout: float, question: Any) -> Any:
    try:
        return run_with_timeout(timeout, question)
    except DriverCallFailed as error:
        kind = "driver-hung" if isinstance(error, DriverCallHung) else "driver-error"
        found.add_fault(kind, f"NVIDIA's driver hung or failed ({source}: {error})")
        return {}


def _same_machine(answer: Dict[str, Any], listed: Dict[str, Any]) -> bool:
    """Whether NVML describes the tree. Under another root, it may describe the machine that reads the tree."""
    return all(
        address in listed and (not gpu["uuid"] or listed[address]["uuid"] in (None, gpu["uuid"]))
        for address, gpu in answer.get("gpus", {}).items()
    ) and (bool(answer.get("gpus")) or set(answer.get("failures", {}).values()) != {"unlisted"})


def _hides_instances(seen: Optional[Dict[str, Any]], listed: Dict[str, Any]) -> bool:
    """Whether NVML shows fewer MIG devices than procfs, as it does in a job that has one of them."""
    return seen is not None and len(seen["mig_devices"]) < len(listed.get("mig_devices", []))


def _count_lanes(ends: List[Optional[str]], gpu_addresses: List[str]) -> Dict[str, Any]:
    peers = sorted({end for end in ends if end is not None and end in gpu_addresses}, key=pci_key)
    links = [{"peer": peer, "lanes": ends.count(peer)} for peer in peers]
    # Drivers that do not tell the far end's type give a switch's own address, or a placeholder.
    to_switches = sum(end != "cpu" and end not in peers for end in ends)
    return {"links": links, "switch_lanes": to_switches, "cpu_lanes": ends.count("cpu")}


def add_capability_minors(sysroot: Sysroot, gpus: List[Dict[str, Any]]) -> None:
    partitioned = [gpu for gpu in gpus if gpu.get("mig_devices")]
    table = sysroot.fields(MIG_MINORS, " ") if partitioned else {}
    for gpu in partitioned:
        for device in gpu["mig_devices"]:
            instance = f"gpu{gpu.get('minor')}/gi{device['gpu_instance']}"
            keys = (f"{instance}/access", f"{instance}/ci{device['compute_instance']}/access")
            device["capability_minors"] = [int(table[key]) for key in keys if key in table]


def read_driver(sysroot: Sysroot) -> Dict[str, Any]:
    """Read the module's version, parameters and GPUs from procfs. Gives nothing if it is not loaded."""
    if not sysroot.names(DRIVER):
        return {}
    banner = sysroot.text(f"{DRIVER}/version") or ""
    version = re.search(r"\s(\d+\.\d+(?:\.\d+)?)\s", banner)
    return {
        "version": version.group(1) if version else None,
        "params": {key: value.strip('"') for key, value in sysroot.fields(f"{DRIVER}/params", ":").items()},
        "open_module": "Open Kernel Module" in banner,
        "gpus": {address: _read_gpu(sysroot, address) for address in sysroot.addresses(f"{DRIVER}/gpus")},
    }


def _read_gpu(sysroot: Sysroot, address: str) -> Dict[str, Any]:
    path = f"{DRIVER}/gpus/{address}/information"
    fields = sysroot.fields(path, ":")
    minor = parsed(path, fields["Device Minor"], int, "a minor") if "Device Minor" in fields else None
    # A GPU that no client has opened yet shows placeholders.
    model, uuid = fields.get("Model", "Unknown"), fields.get("GPU UUID", "?")
    return {
        "minor": minor,
        "model": None if model == "Unknown" else model,
        "uuid": None if "?" in uuid else uuid,
        "excluded": fields.get("GPU Excluded", fields.get("Blacklisted")) == "Yes",
        "mig_devices": _read_mig_devices(sysroot, minor),
    }


def _read_mig_devices(sysroot: Sysroot, minor: Optional[int]) -> List[Dict[str, Any]]:
    """Every instance that exists, whatever a job may see of them through NVML."""
    folder = f"{DRIVER}/capabilities/gpu{minor}/mig"
    return [
        {"gpu_instance": gpu_instance, "compute_instance": compute_instance}
        for gpu_instance in sysroot.numbered(folder, "gi")
        for compute_instance in sysroot.numbered(f"{folder}/gi{gpu_instance}", "ci")
    ]
