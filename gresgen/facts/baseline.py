"""Decide whether fresh facts may replace the stored ones. A fault never becomes the baseline by itself."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from gresgen.common import memory
from gresgen.common.vendors import NVIDIA
from gresgen.errors import printable
from gresgen.facts import store
from gresgen.facts.codec import cpu_set
from gresgen.facts.cuda_order import with_stored_cuda_order
from gresgen.facts.fabric import with_stored_fabric
from gresgen.facts.network import with_stored_nics
from gresgen.facts.schema import Cpu, Facts, GpuFacts, empty_facts
from gresgen.util.files import StrPath

FaultKind = Literal["gpu-lost", "link-lost", "mig-lost", "cpu-lost", "memory-lost", "driver-fault", "facts-incomplete"]
# Each GPU as it was stored, and as it is now.
GpuPairs = list[tuple[GpuFacts, GpuFacts]]
_EFFECTS: dict[FaultKind, str] = {
    "gpu-lost": "A job that is given a lost GPU fails",
    "link-lost": "Jobs on several GPUs run slower",
    "mig-lost": "No job can use a GPU in that state",
    "cpu-lost": "The scheduler can drain the node, or bind jobs far from their GPU",
    "memory-lost": "The scheduler can drain the node, or let jobs run out of memory",
    "driver-fault": "Jobs may fail to start on its GPUs",
    "facts-incomplete": "It is not known whether its jobs are bound rightly",
}
_NO_NVML = "NVML answered before, and now its library is not found"
_NO_CPU_TOPOLOGY = "its CPU topology is no longer known"
# Here the hardware has lost nothing, so accepting would only store poorer facts.
_REMEDIES = {
    _NO_NVML: "Install the driver's library libnvidia-ml.so.1 on the node, and collect its facts again",
    _NO_CPU_TOPOLOGY: "Collect its facts on the node itself, outside any container",
}


class BaselineDecision(Struct, frozen=True):
    """What becomes of a node's facts. `facts` is its baseline from now on: the stored one, if there are faults."""

    facts: Facts | None
    changed: bool
    # One text for each kind, so that a link with two ends, or a driver with eight GPUs, is one fault.
    faults: dict[FaultKind, str] = field(default_factory=dict)
    acceptable: bool = True
    # The NICs that are down or gone. They are no fault, and `facts` has them as they were.
    nic_losses: tuple[str, ...] = ()

    def nic_warning(self, accept_with: str) -> str:
        effect = "The GPUs keep their NICs, so jobs that use such a NIC fail or run slower"
        advice = f"Repair it. If the loss is meant, pair the GPUs anew with {accept_with}"
        return printable(f"{'; '.join(self.nic_losses)}. {effect}. {advice}")

    def report(self, node: str, accept_with: str) -> str:
        kept = "its stored facts stay as they were" if self.facts else "no facts were stored"
        advice = f"Repair it, or accept the change with {accept_with}" if self.acceptable else "Mend that and run again"
        advice = _REMEDIES.get(self.faults.get("facts-incomplete", ""), advice)
        effects = ". ".join(_EFFECTS[kind] for kind in self.faults)
        return printable(f"{node}: {'; '.join(self.faults.values()).rstrip('.')}. So {kept}. {effects}. {advice}.")


def evaluate(stored: Facts | None, fresh: Facts, accept: bool = False) -> BaselineDecision:
    """Decide whether the fresh facts become the baseline. With `accept`, lost hardware does not prevent that."""
    if incomplete := _why_incomplete(fresh):
        return BaselineDecision(stored, False, incomplete, acceptable=False)
    if stored:
        fresh = _with_stored_values(stored, fresh, accept)
    losses = {} if accept else _losses(stored or empty_facts(fresh.node), fresh)
    if losses:
        return BaselineDecision(stored, False, losses)
    # Such a node stays in the schedulers' files, with no GPUs.
    had_gpus = not fresh.gpus and (fresh.had_gpus or bool(stored and (stored.gpus or stored.had_gpus)))
    network, nic_losses = with_stored_nics(stored.network if stored and not accept else None, fresh.network)
    facts = replace(fresh, faults=(), had_gpus=had_gpus, network=network)
    return BaselineDecision(facts, facts != stored, nic_losses=tuple(nic_losses))


def _why_incomplete(fresh: Facts) -> dict[FaultKind, str]:
    """Describe the faults that leave the picture incomplete. Nobody can accept them."""
    faults = [fault for fault in fresh.faults if fault.kind != "gpu-lost"]
    if not faults:
        return {}
    details = (f"GPU {fault.pci}: {fault.detail}" if fault.pci else fault.detail for fault in faults)
    is_drivers = any(fault.kind.startswith("driver") for fault in faults)
    return {"driver-fault" if is_drivers else "facts-incomplete": "; ".join(details)}


def _with_stored_values(stored: Facts, fresh: Facts, accept: bool) -> Facts:
    """Keep the stored values that this reading does not know, or gives only a little differently."""
    if fresh.memory_mib or not accept:
        fresh = with_stored_memory(stored, fresh)
    if not accept:
        fresh = with_stored_cuda_order(stored, fresh)
    return with_stored_fabric(stored, fresh)


def record(folder: StrPath, fresh: Facts, accept: bool = False) -> BaselineDecision:
    """Store the facts unless they show a fault."""
    with store.locked(folder):
        decision = evaluate(store.read_node(folder, fresh.node), fresh, accept)
        if decision.facts and decision.changed:
            store.write(folder, decision.facts)
    return decision


def with_stored_memory(stored: Facts, fresh: Facts) -> Facts:
    """Keep the stored memory where the fresh figure is unknown, or differs only as it may between two boots."""
    before, now = stored.memory_mib, fresh.memory_mib
    if before and before != now and (now is None or memory.is_same_size(before, now)):
        return replace(fresh, memory_mib=before)
    return fresh


def lanes_up(gpu: GpuFacts) -> int:
    return sum(link.lanes for link in gpu.links or ()) + gpu.switch_lanes + gpu.cpu_lanes


def nvlink_is_disabled(facts: Facts) -> bool:
    return facts.driver is not None and facts.driver.params.get("NvLinkDisable") == "1"


def _losses(stored: Facts, fresh: Facts) -> dict[FaultKind, str]:
    """Describe what the node has lost, by kind."""
    losses = _gpu_losses(stored, fresh)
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


def _gpu_losses(stored: Facts, fresh: Facts) -> dict[FaultKind, str]:
    by_address = {gpu.pci: gpu for gpu in fresh.gpus}
    by_uuid = {gpu.uuid: gpu for gpu in fresh.gpus if gpu.uuid}
    matches = [(old, by_uuid.get(old.uuid or "") or by_address.get(old.pci)) for old in stored.gpus]
    # A lost GPU takes its peers' links with it; that is the same fault.
    if lost := _lost_gpus(stored, fresh, [old for old, new in matches if new is None]):
        return {"gpu-lost": lost}
    pairs = [(old, new) for old, new in matches if new]
    if unknown := _lost_facts(stored, fresh, pairs):
        return {"facts-incomplete": unknown}
    return {"link-lost": _lost_links(fresh, pairs), "mig-lost": _lost_mig_devices(pairs)}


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
        return _NO_NVML
    return _NO_CPU_TOPOLOGY if stored.cpu and not fresh.cpu else ""


def _lost_links(fresh: Facts, pairs: GpuPairs) -> str:
    return _describe_states(
        (new.pci, f"has {lanes_up(new)} of its {lanes_up(old)} links up")
        for old, new in pairs
        if new.links is not None and lanes_up(new) < _lanes_to_expect(old, new, fresh)
    )


def _lost_mig_devices(pairs: GpuPairs) -> str:
    return _describe_states(
        (new.pci, f"is in MIG mode and has {'lost its' if old.mig_devices else 'no'} instances")
        for old, new in pairs
        if new.mig_mode and not new.mig_devices and (old.mig_devices or not old.mig_mode)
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
