"""Tell the changes that the admin asked for from those that nobody did."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from msgspec import Struct

from gresgen.cluster.changes import ChangeKind, OfferChange
from gresgen.deploy import record
from gresgen.deploy.options import Consent
from gresgen.deploy.record import InstallRecord
from gresgen.errors import GresgenError
from gresgen.facts import baseline
from gresgen.facts.schema import Facts
from gresgen.normalize.fleet import normalize
from gresgen.normalize.model import Fleet

Changes = Mapping[str, list[OfferChange]]

# What a message says of a node that gets nothing in this run.
HELD_BACK = "it is held back, and nothing changes for its jobs"
ADOPT_FINDS_SETTINGS = "The playbook gresgen.gpu.adopt works out such settings from your files"
# The step that keeps what users have, for each kind of change.
HOW_TO_KEEP: dict[ChangeKind, str] = {
    "nodes": "keep slurm in the setting `targets`",
    "types": "pin the old name with the setting `types`",
    "gpus": "repair the node if it lost a GPU, or name a card that jobs must not get in the setting `withhold`",
    "gres": "describe that resource in the setting slurm.gres, slurm.shards, slurm.mps or slurm.flags",
    "cpus": "put the old CPUs and ThreadsPerCore into the setting slurm.node_parameters",
    "memory": "put the old RealMemory into the setting slurm.node_parameters",
    "parameters": "put the old parameters into the setting slurm.node_parameters",
    "partitions": "move the partition's line to slurm.conf, and keep any Features by which it picks its nodes",
    "accounting": "set slurm.cross_check: true, which keeps AutoDetect for NVIDIA's GPUs",
    "cores": "set slurm.cores: false",
}
# The part of the facts that a change of each kind follows from.
_HARDWARE: dict[ChangeKind, Callable[[Facts], object]] = {
    **dict.fromkeys(("gpus", "gres"), lambda facts: sum(len(gpu.mig_devices) or 1 for gpu in facts.gpus)),
    "cpus": lambda facts: facts.cpu,
    "memory": lambda facts: facts.memory_mib,
}


class InstalledFrom(Struct, frozen=True):
    """What a node's installed lines were made from, as far as that is known."""

    record: InstallRecord
    facts: Facts | None
    lines_are_ours: bool


def unasked_changes(
    changes: Changes,
    fleet: Fleet,
    consent: Consent,
    installed_from: Callable[[str], InstalledFrom],
    changes_under: Callable[[Fleet], Changes],
) -> dict[str, list[OfferChange]]:
    """Pick the changes that need consent and lack it. `changes_under` gives those that another fleet would make."""
    unasked: dict[str, list[OfferChange]] = {}
    by_settings: defaultdict[str, list[str]] = defaultdict(list)
    for name, of_node in changes.items():
        needing = [change for change in of_node if change.needs_consent and change.kind not in consent.allowed]
        # `slurm.cores: true` is the default too, so no comparison with the earlier settings would show that it asks.
        if needing := [
            change for change in needing if not (change.kind == "cores" and fleet.site.asks_for_cores(name))
        ]:
            origin, facts = installed_from(name), fleet.nodes[name].facts
            unasked[name] = [c for c in needing if not _follows_hardware(c, origin, facts, name in consent.accepted)]
            by_settings[record.settings_key(origin.record.settings_of(name))].append(name)
    by_settings.pop(record.settings_key(fleet.site.data), None)
    # The settings asked for a change if the earlier settings would not have made it.
    for names in by_settings.values():
        installed = installed_from(names[0]).record
        try:
            earlier = installed.site(installed.made_with.get(names[0], ""))
            anyway = changes_under(
                normalize([fleet.nodes[name].facts for name in names], earlier, fleet.slurm_releases, is_partial=True)
            )
        except GresgenError:
            continue
        for name in names:
            # Under Types that do not fit Gres=, Slurm finds no GPUs and so no Cores=. Only slurm.cores asks for those.
            had_cores = earlier.for_node(name).slurm.cores
            unasked[name] = [
                change
                for change in unasked[name]
                if (change.kind == "cores" and had_cores) or any(map(change.is_same_as, anyway.get(name, ())))
            ]
    return {name: of_node for name, of_node in unasked.items() if of_node}


def _follows_hardware(change: OfferChange, origin: InstalledFrom, facts: Facts, is_accepted: bool) -> bool:
    """Whether added hardware explains the change, or a loss that the admin accepted, now or in the facts folder."""
    if change.direction is None:
        return False
    part = _HARDWARE[change.kind]
    differs = origin.facts is not None and part(origin.facts) not in (None, part(facts))
    if change.direction == "more":
        return differs or (is_accepted and origin.lines_are_ours)
    if is_accepted:
        return differs or origin.lines_are_ours
    return differs and bool(baseline.evaluate(origin.facts, facts).faults)


def refusal(changes: list[OfferChange], consent: Consent, lines_are_ours: bool) -> str:
    """Say what was refused, and the two ways on."""
    kinds = list(dict.fromkeys(change.kind for change in changes))
    listed = "; ".join(f"{change.text} ({change.kind})" for change in changes)
    adopt = "" if lines_are_ours else f"{ADOPT_FINDS_SETTINGS}. "
    return (
        f"this run would change what its users get, and you have not asked for that: {listed}. So {HELD_BACK}. "
        f"To keep what users have, {', and '.join(HOW_TO_KEEP[kind] for kind in kinds)}. {adopt}"
        f"To make the change, {consent.how_to_allow(kinds)}"
    )
