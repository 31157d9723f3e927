"""Decide whether fresh facts may replace the stored ones. A fault never becomes the baseline by itself."""

from collections.abc import Collection

from msgspec import Struct, field
from msgspec.structs import replace

from gresgen.common import memory
from gresgen.errors import printable
from gresgen.facts import accepted, store
from gresgen.facts.cuda_order import with_stored_cuda_order
from gresgen.facts.fabric import with_stored_fabric
from gresgen.facts.losses import NO_CPU_TOPOLOGY, NO_NVML, FaultKind, losses_between
from gresgen.facts.network import with_stored_nics
from gresgen.facts.schema import Facts, empty_facts
from gresgen.util.files import StrPath

_EFFECTS: dict[FaultKind, str] = {
    "gpu-lost": "A job that is given a lost GPU fails",
    "link-lost": "Jobs on several GPUs run slower",
    "mig-lost": "No job can use a GPU in that state",
    "cpu-lost": "The scheduler can drain the node, or bind jobs far from their GPU",
    "memory-lost": "The scheduler can drain the node, or let jobs run out of memory",
    "driver-fault": "Jobs may fail to start on its GPUs",
    "facts-incomplete": "It is not known whether its jobs are bound rightly",
}
# Here the hardware has lost nothing, so accepting would only store poorer facts.
_REMEDIES = {
    NO_NVML: "Install the driver's library libnvidia-ml.so.1 on the node, and collect its facts again",
    NO_CPU_TOPOLOGY: "Collect its facts on the node itself, outside any container",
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


def evaluate(
    stored: Facts | None, fresh: Facts, accept: bool = False, remade: Collection[str] = ()
) -> BaselineDecision:
    """Decide whether the fresh facts become the baseline. With `accept`, lost hardware does not prevent that.

    Neither do lost MIG instances, on the cards whose addresses are in `remade`.
    """
    if incomplete := _why_incomplete(fresh):
        return BaselineDecision(stored, False, incomplete, acceptable=False)
    if stored:
        fresh = _with_stored_values(stored, fresh, accept)
    losses = {} if accept else losses_between(stored or empty_facts(fresh.node), fresh, remade)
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
    if stored.mig_profiles and not fresh.mig_profiles:
        # Only root can read them.
        fresh = replace(fresh, mig_profiles=stored.mig_profiles)
    return with_stored_fabric(stored, fresh)


def record(folder: StrPath, fresh: Facts, accept: bool = False) -> BaselineDecision:
    """Store the facts unless they show a fault."""
    with store.locked(folder):
        stored = store.read_node(folder, fresh.node)
        decision = evaluate(stored, fresh, accept)
        if decision.facts and decision.changed:
            accepted.remember(folder, stored, decision.facts)
            store.write(folder, decision.facts)
    return decision


def with_stored_memory(stored: Facts, fresh: Facts) -> Facts:
    """Keep the stored memory where the fresh figure is unknown, or differs only as it may between two boots."""
    before, now = stored.memory_mib, fresh.memory_mib
    if before and before != now and (now is None or memory.is_same_size(before, now)):
        return replace(fresh, memory_mib=before)
    return fresh
