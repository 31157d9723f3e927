"""Decide whether fresh facts may replace the stored ones. A fault never becomes the baseline by itself."""

from collections import defaultdict
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from gresgen.errors import printable
from gresgen.facts import store
from gresgen.facts.schema import Facts, GpuFacts
from gresgen.util.files import StrPath

FaultKind = Literal["gpu-lost", "link-lost", "mig-lost", "driver-fault", "facts-incomplete"]


class BaselineDecision(Struct, frozen=True):
    """`facts` is the node's baseline from now on; it is the stored one where there are faults."""

    facts: Facts | None
    changed: bool
    # One text for each kind, so that a link with two ends, or a driver with eight GPUs, is one fault.
    faults: dict[FaultKind, str] = field(default_factory=dict)
    acceptable: bool = True

    def report(self, node: str, accept_with: str) -> str:
        kept = "its stored facts stay as they were" if self.facts else "no facts were stored"
        advice = f"Repair it, or accept the change with {accept_with}" if self.acceptable else "Mend that and run again"
        return printable(f"{node}: {'; '.join(self.faults.values()).rstrip('.')}. So {kept}. {advice}.")


def evaluate(stored: Facts | None, fresh: Facts, accept: bool = False) -> BaselineDecision:
    # These leave the picture incomplete, so nobody can accept them.
    blinding = [fault for fault in fresh.faults if fault.kind != "gpu-lost"]
    if blinding:
        details = (f"GPU {fault.pci}: {fault.detail}" if fault.pci else fault.detail for fault in blinding)
        broken = any(fault.kind.startswith("driver") for fault in blinding)
        kind: FaultKind = "driver-fault" if broken else "facts-incomplete"
        return BaselineDecision(stored, False, {kind: "; ".join(details)}, acceptable=False)
    losses = {} if accept else _losses(stored, fresh)
    if losses:
        return BaselineDecision(stored, False, losses)
    # Such a node stays in the schedulers' files, with no GPUs.
    had_gpus = not fresh.gpus and (fresh.had_gpus or bool(stored and (stored.gpus or stored.had_gpus)))
    facts = replace(fresh, faults=(), had_gpus=had_gpus)
    return BaselineDecision(facts, facts != stored)


def record(folder: StrPath, fresh: Facts, accept: bool = False) -> BaselineDecision:
    """Store the facts unless they show a fault."""
    with store.locked(folder):
        verdict = evaluate(store.read_node(folder, fresh.node), fresh, accept)
        if verdict.facts and verdict.changed:
            store.write(folder, verdict.facts)
    return verdict


def lanes_up(gpu: GpuFacts) -> int:
    return sum(link.lanes for link in gpu.links or ()) + gpu.switch_lanes + gpu.cpu_lanes


def nvlink_is_disabled(facts: Facts) -> bool:
    return facts.driver is not None and facts.driver.params.get("NvLinkDisable") == "1"


def _losses(stored: Facts | None, fresh: Facts) -> dict[FaultKind, str]:
    accepted = {card.pci for card in stored.unavailable if card.reason in ("lost", "no-driver")} if stored else ()
    lost = {f.pci: f"GPU {f.pci} is lost: {f.detail}" for f in fresh.faults if f.pci not in accepted}
    if stored is None:
        return {"gpu-lost": "; ".join(lost.values())} if lost else {}
    by_address = {gpu.pci: gpu for gpu in fresh.gpus}
    by_uuid = {gpu.uuid: gpu for gpu in fresh.gpus if gpu.uuid}
    reasons = {card.pci: card.reason for card in fresh.unavailable}
    pairs = [(old, by_uuid.get(old.uuid or "") or by_address.get(old.pci)) for old in stored.gpus]
    for old, new in pairs:
        if new is None:
            where = f"is no longer usable ({reasons[old.pci]})" if old.pci in reasons else "is gone from the bus"
            lost.setdefault(old.pci, f"GPU {old.pci} {where}")
    if lost:
        # Its peers' links went with it; that is the same fault.
        return {"gpu-lost": "; ".join(lost.values())}
    before, now = (len({gpu.pci for gpu in facts.gpus}) for facts in (stored, fresh))
    if now < before:
        # A GPU fell off the bus and the others took over the addresses.
        return {"gpu-lost": f"it has {now} GPUs and had {before}"}
    if any(new and new.nvml_index is None and old.nvml_index is not None for old, new in pairs):
        return {"facts-incomplete": "NVML answered before, and now its library is not found"}
    if stored.cpu and not fresh.cpu:
        return {"facts-incomplete": "its CPU topology is no longer known"}
    # GPUs in the same state are named together.
    states: defaultdict[tuple[FaultKind, str], dict[str, None]] = defaultdict(dict)
    for old, new in pairs:
        if new and new.links is not None and lanes_up(new) < _lanes_to_expect(old, new, fresh):
            states["link-lost", f"has {lanes_up(new)} of its {lanes_up(old)} links up"][new.pci] = None
        if new and new.mig_mode and not new.mig_devices and (old.mig_devices or not old.mig_mode):
            state = "has lost its instances" if old.mig_devices else "has no instances"
            states["mig-lost", f"is in MIG mode and {state}"][new.pci] = None
    losses: dict[FaultKind, str] = {}
    for (kind, state), addresses in states.items():
        text = f"{'each of the GPUs' if len(addresses) > 1 else 'GPU'} {', '.join(addresses)} {state}"
        losses[kind] = f"{losses[kind]}; {text}" if kind in losses else text
    return losses


def _lanes_to_expect(old: GpuFacts, new: GpuFacts, fresh: Facts) -> int:
    """MIG mode turns off the NVLinks of its GPU, at both ends."""
    if new.vendor == "nvidia" and (new.mig_mode or nvlink_is_disabled(fresh)):
        return 0
    partitioned = {gpu.pci for gpu in fresh.gpus if gpu.mig_mode}
    return lanes_up(old) - sum(link.lanes for link in old.links or () if link.peer in partitioned)
