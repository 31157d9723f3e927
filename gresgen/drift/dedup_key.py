"""A key that is equal for nodes whose drift has the same causes and consequences, so that one is judged for all."""

from collections.abc import Hashable, Sequence

from gresgen.facts.schema import Facts, GpuFacts, MigDevice
from gresgen.normalize.keys import driver_key, fields_except
from gresgen.settings.schema import NodeSettings

# The fields that are named here enter the key in another form. Of UUIDs and minors, only how they change counts.
_NODE = fields_except(Facts, "node", "gpus", "driver", "network")
_GPU = fields_except(GpuFacts, "uuid", "minor", "mig_devices")
_GPU_WITHOUT_ADDRESSES = fields_except(GpuFacts, "uuid", "minor", "mig_devices", "pci", "links")
_MIG = fields_except(MigDevice, "uuid", "capability_minors")


def dedup_key(
    old: Facts | None,
    new: Facts | None,
    old_gpus: Sequence[GpuFacts],
    new_gpus: Sequence[GpuFacts],
    settings: NodeSettings,
    with_addresses: bool,
) -> Hashable:
    """Make the key of one node's change. The GPUs are those of the facts, in their order.

    Some clouds give each machine other PCI addresses. They are left out, unless asked for, where no GPU has changed.
    """
    gpus = (*old_gpus, *new_gpus)
    uuids = [gpu.uuid for gpu in gpus]
    shared, count = list(map(_GPU, gpus)), len(old_gpus)
    same_uuids = uuids[:count] == uuids[count:]
    # A finding quotes the changed UUID of a partition.
    quotes_uuids = not same_uuids and any(gpu.partition for gpu in gpus)
    named = tuple(uuids) if quotes_uuids else _uuids_in_settings(uuids, settings)
    mig = _mig(old_gpus, new_gpus) if any(gpu.mig_devices for gpu in gpus) else None
    untouched = shared[:count] == shared[count:] and same_uuids
    if untouched and not (with_addresses or named or mig or (new and new.unavailable) or (old and old.unavailable)):
        shared = list(map(_GPU_WITHOUT_ADDRESSES, old_gpus))
    nodes = [side and (len(side.gpus), _NODE(side), driver_key(side.driver)) for side in (old, new)]
    minors = _minors(old_gpus, new_gpus)
    return id(settings), *nodes, *shared, _equalities(uuids), named, minors, mig, _nics(old, new)


def _nics(old: Facts | None, new: Facts | None) -> Hashable:
    """NICs that did not change decide nothing."""
    networks = [side and side.network for side in (old, new)]
    return tuple(networks) if all(networks) and networks[0] != networks[1] else None


def _equalities(values: list[str | None]) -> Hashable:
    """Say which values are equal, whatever they are."""
    return tuple([value and values.index(value) for value in values])


def _uuids_in_settings(uuids: list[str | None], settings: NodeSettings) -> Hashable:
    """Keep the UUIDs by which the settings pick a card. None if they pick no cards at all."""
    patterns = {pattern.lower() for pattern in settings.card_patterns}
    return tuple([uuid if uuid and uuid.lower() in patterns else None for uuid in uuids]) if patterns else None


def _minors(old: Sequence[GpuFacts], new: Sequence[GpuFacts]) -> Hashable:
    """Say whether the minors changed, follow the order, and have gaps. The numbers decide nothing else."""
    before, after = [gpu.minor for gpu in old], [gpu.minor for gpu in new]
    if None in before or None in after or (old and old[0].vendor != old[-1].vendor):
        return tuple(before), tuple(after)
    sides = [(side, list(range(len(side)))) for side in (before, after)]
    return before == after, *[(side == in_order, set(side) == set(in_order)) for side, in_order in sides]


def _mig(old: Sequence[GpuFacts], new: Sequence[GpuFacts]) -> Hashable:
    layout = tuple(tuple(map(_MIG, gpu.mig_devices)) for gpu in (*old, *new))
    before, after = ([device for gpu in side for device in gpu.mig_devices] for side in (old, new))
    files = [[device.capability_minors for device in side] for side in (before, after)]
    uuids = _equalities([device.uuid for device in before + after])
    return layout, uuids, tuple(map(len, files[0])) if files[0] == files[1] else (*files[0], *files[1])
