"""A key that is equal for nodes whose drift has the same causes and consequences, so that one is judged for all."""

import operator
from collections.abc import Hashable, Sequence

from gresgen.facts.schema import Facts, GpuFacts
from gresgen.settings.schema import NodeSettings

# These differ from node to node, and only how they change counts.
_OWN = ("uuid", "minor", "mig_devices")
_FIELDS = [field for field in GpuFacts.__struct_fields__ if field not in _OWN]
_SHARED = operator.attrgetter(*_FIELDS)
_WITHOUT_ADDRESSES = operator.attrgetter(*(field for field in _FIELDS if field not in ("pci", "links")))
_INSTANCE = operator.attrgetter("gpu_instance", "compute_instance", "profile", "memory_mib")


def likeness(
    old: Facts | None,
    new: Facts | None,
    old_gpus: Sequence[GpuFacts],
    new_gpus: Sequence[GpuFacts],
    settings: NodeSettings,
    with_addresses: bool,
) -> Hashable:
    """The GPUs are those of the facts, in their order.

    Some clouds give each machine other PCI addresses. They are left out, unless asked for, where no GPU has changed.
    """
    gpus = (*old_gpus, *new_gpus)
    uuids = [gpu.uuid for gpu in gpus]
    shared, count = list(map(_SHARED, gpus)), len(old_gpus)
    named = _named(uuids, settings)
    mig = _mig(old_gpus, new_gpus) if any(gpu.mig_devices for gpu in gpus) else None
    untouched = shared[:count] == shared[count:] and uuids[:count] == uuids[count:]
    if untouched and not (with_addresses or named or mig or (new and new.unavailable) or (old and old.unavailable)):
        shared = list(map(_WITHOUT_ADDRESSES, old_gpus))
    return id(settings), _node(old), _node(new), *shared, _pattern(uuids), named, _minors(old_gpus, new_gpus), mig


def _node(facts: Facts | None) -> Hashable:
    if facts is None:
        return None
    driver = facts.driver and (facts.driver.version, *facts.driver.params, *facts.driver.params.values())
    absent = facts.unavailable, facts.faults, facts.undescribed_gpus
    return len(facts.gpus), facts.cpu, driver, facts.slurm_version, facts.had_gpus, absent


def _pattern(values: list[str | None]) -> Hashable:
    """Which values are equal, whatever they are."""
    return tuple([value and values.index(value) for value in values])


def _named(uuids: list[str | None], settings: NodeSettings) -> Hashable:
    """Settings can pick a card by its UUID. None if they pick no cards at all."""
    modes = settings.compute_mode if isinstance(settings.compute_mode, dict) else ()
    patterns = {pattern.lower() for pattern in (*settings.types, *settings.withhold, *modes)}
    return tuple([uuid if uuid and uuid.lower() in patterns else None for uuid in uuids]) if patterns else None


def _minors(old: Sequence[GpuFacts], new: Sequence[GpuFacts]) -> Hashable:
    """Files show whether the minors changed and whether they follow the order; the numbers decide nothing else."""
    before, after = [gpu.minor for gpu in old], [gpu.minor for gpu in new]
    if None in before or None in after or (old and old[0].vendor != old[-1].vendor):
        return tuple(before), tuple(after)
    return before == after, before == list(range(len(old))), after == list(range(len(new)))


def _mig(old: Sequence[GpuFacts], new: Sequence[GpuFacts]) -> Hashable:
    layout = tuple(tuple(map(_INSTANCE, gpu.mig_devices)) for gpu in (*old, *new))
    before, after = ([device for gpu in side for device in gpu.mig_devices] for side in (old, new))
    files = [[device.capability_minors for device in side] for side in (before, after)]
    uuids = _pattern([device.uuid for device in before + after])
    return layout, uuids, files[0] == files[1], tuple(map(len, files[0] + files[1]))
