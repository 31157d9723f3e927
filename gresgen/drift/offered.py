"""The Types and counts that a node offers to jobs, and how they change."""

from collections import Counter

from gresgen.normalize.model import Fleet
from gresgen.present.describe import arrow


def offered_gres(fleet: Fleet) -> dict[str, str]:
    """Give the count of each GRES of a fleet of one node, by a name such as gpu:a100."""
    from gresgen.targets.slurm.fleet_layout import lay_out_fleet

    if layouts := lay_out_fleet(fleet):
        entries = (entry.rpartition(":") for layout in layouts.values() for entry in layout.gres)
        return {name: count for name, _, count in entries}
    gpus = (gpu for hardware in fleet.classes for gpu in hardware.gpus if not gpu.withheld)
    counts = Counter(f"gpu:{gpu.type}" if gpu.type else "gpu" for gpu in gpus)
    return {name: str(count) for name, count in counts.items()}


def changed_gres(before: dict[str, str], after: dict[str, str]) -> str:
    """Name each Type that has a new name, and each count that differs."""
    added = [name for name in after if name not in before]
    texts = []
    for name, count in before.items():
        kind = name.partition(":")[0]
        renamed = [new for new in added if (new.partition(":")[0], after[new]) == (kind, count)]
        if name not in after and renamed:
            added.remove(renamed[0])
            texts.append(f"Type {arrow(*(each.partition(':')[2] or 'none' for each in (name, renamed[0])))}")
        elif after.get(name) != count:
            texts.append(f"count of {name} {arrow(count, after.get(name, 0))}")
    texts += [f"count of {name} {arrow(0, after[name])}" for name in added]
    return ", ".join(dict.fromkeys(texts))
