"""Say what a node has lost between two sets of facts."""

from collections.abc import Collection, Iterable
from typing import Literal

from gresgen.common.vendors import NVIDIA
from gresgen.facts.codec import cpu_set
from gresgen.facts.schema import Cpu, Facts, GpuFacts

FaultKind = Literal["gpu-lost", "link-lost", "mig-lost", "cpu-lost", "memory-lost", "driver-fault", "facts-incomplete"]
# Each GPU as it was stored, and as it is now.
GpuPairs = list[tuple[GpuFacts, GpuFacts]]
NO_NVML = "NVML answered before, and now its library is not found"
NO_CPU_TOPOLOGY = "its CPU topology is no longer known"


def lanes_up(gpu: GpuFacts) -> int:
    return sum(link.lanes for link in gpu.links or ()) + gpu.switch_lanes + gpu.cpu_lanes


def nvlink_is_disabled(facts: Facts) -> bool:
    return facts.driver is not None and facts.driver.params.get("NvLinkDisable") == "1"


def losses_between(stored: Facts, fresh: Facts, remade: Collection[str] = ()) -> dict[FaultKind, str]:
    """Describe what the node has lost, by kind. The MIG instances at the addresses in `remade` do not count."""
    losses = _gpu_losses(stored, fresh, remade)
    losses["cpu-lost"] = _lost_cpus(stored.cpu, fresh.cpu)
    losses["memory-lost"] = _lost_memory(stored.memory_mib, fresh.memory_mib)
    return {kind: text for kind, text in losses.items() if text}


def _lost_cpus(stored: Cpu | None, fresh: Cpu | None) -> str:
    if not stored or not fresh or stored == fresh:
        return ""
    cores = [[core for package in cpu.packages for core in package.cores] for cpu in (stored, fresh)]
    cores_before, cores_now = map(len, cores)
    before, now = (sum(len(cpu_set(core)) for core in each) for each in cores)
    return f"it has {now} CPUs on {cores_now} cores and had {before} on {cores_before}" if now < before else ""


def _lost_memory(before: int | None, now: int | None) -> str:
    return f"it has {now:,} MiB of memory and had {before:,}" if before and now and now < before else ""


def _gpu_losses(stored: Facts, fresh: Facts, remade: Collection[str]) -> dict[FaultKind, str]:
    by_address = {gpu.pci: gpu for gpu in fresh.gpus}
    by_uuid = {gpu.uuid: gpu for gpu in fresh.gpus if gpu.uuid}
    matches = [(old, by_uuid.get(old.uuid or "") or by_address.get(old.pci)) for old in stored.gpus]
    # A lost GPU takes its peers' links with it; that is the same fault.
    if lost := _lost_gpus(stored, fresh, [old for old, new in matches if new is None]):
        return {"gpu-lost": lost}
    pairs = [(old, new) for old, new in matches if new]
    if unknown := _lost_facts(stored, fresh, pairs):
        return {"facts-incomplete": unknown}
    return {"link-lost": _lost_links(fresh, pairs), "mig-lost": _lost_mig_devices(pairs, remade)}


def _lost_gpus(stored: Facts, fresh: Facts, unmatched: list[GpuFacts]) -> str:
    accepted = {card.pci for card in stored.unavailable if card.reason in ("lost", "no-driver")}
    lost = {f.pci: f"GPU {f.pci} is lost: {f.detail}" for f in fresh.faults if f.pci not in accepted}
    reasons = {card.pci: card.reason for card in fresh.unavailable}
    for gpu in unmatched:
        where = f"is no longer usable ({reasons[gpu.pci]})" if gpu.pci in reasons else "is gone from the bus"
        lost.setdefault(gpu.pci, f"GPU {gpu.pci} {where}")
    # When a GPU falls off the bus, the others may take over the addresses.
    before, now = (len({gpu.pci for gpu in facts.gpus}) for facts in (stored, fresh))
    return "; ".join(lost.values()) or (f"it has {now} GPUs and had {before}" if now < before else "")


def _lost_facts(stored: Facts, fresh: Facts, pairs: GpuPairs) -> str:
    if any(new.nvml_index is None and old.nvml_index is not None for old, new in pairs):
        return NO_NVML
    return NO_CPU_TOPOLOGY if stored.cpu and not fresh.cpu else ""


def _lost_links(fresh: Facts, pairs: GpuPairs) -> str:
    return _describe_states(
        (new.pci, f"has {lanes_up(new)} of its {lanes_up(old)} links up")
        for old, new in pairs
        if new.links is not None and lanes_up(new) < _lanes_to_expect(old, new, fresh)
    )


def _lost_mig_devices(pairs: GpuPairs, remade: Collection[str]) -> str:
    return _describe_states(
        (new.pci, f"is in MIG mode and has {'lost its' if old.mig_devices else 'no'} instances")
        for old, new in pairs
        if new.mig_mode and not new.mig_devices and (old.mig_devices or not old.mig_mode) and new.pci not in remade
    )


def _describe_states(states: Iterable[tuple[str, str]]) -> str:
    """Word each (address, state), naming GPUs in the same state together."""
    addresses: dict[str, list[str]] = {}
    for address, state in dict.fromkeys(states):
        addresses.setdefault(state, []).append(address)
    return "; ".join(
        f"{'each of the GPUs' if len(gpus) > 1 else 'GPU'} {', '.join(gpus)} {state}"
        for state, gpus in addresses.items()
    )


def _lanes_to_expect(old: GpuFacts, new: GpuFacts, fresh: Facts) -> int:
    """The lanes that should still be up. MIG mode turns off the NVLinks of its GPU, at both ends."""
    if new.vendor == NVIDIA.name and (new.mig_mode or nvlink_is_disabled(fresh)):
        return 0
    partitioned = {gpu.pci for gpu in fresh.gpus if gpu.mig_mode}
    return lanes_up(old) - sum(link.lanes for link in old.links or () if link.peer in partitioned)
