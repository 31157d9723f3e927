"""Find the class that a small class was meant to belong to."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable

from gresgen.facts.baseline import lanes_up
from gresgen.normalize.names import short_type
from gresgen.show.classes import NodeClass

# Keeps the search linear in a fleet of very many classes.
_MOST_CANDIDATES = 16


def is_small_beside(few: int, many: int) -> bool:
    """Say whether a group is small enough to be odd. A larger one is another kind of node, or an upgrade."""
    return 2 * few <= many and few <= max(2, many // 10)


def peers_of(classes: list[NodeClass]) -> dict[NodeClass, NodeClass]:
    """Give the nearest large class for each odd one. `classes` stand largest first."""
    peers = {}
    usual: defaultdict[Hashable, list[tuple[NodeClass, frozenset[Hashable]]]] = defaultdict(list)
    for each in classes:
        keys, parts = _peer_keys(each), _parts(each)
        candidates = {
            other: (len(parts ^ other_parts), -len(other.members))
            for key in keys
            for other, other_parts in usual[key]
            if is_small_beside(len(each.members), len(other.members)) or _is_damaged(each, other)
        }
        if candidates:
            peers[each] = min(candidates, key=candidates.__getitem__)
        elif each.first.gpus and len(each.members) > 1:
            for key in keys:
                if len(usual[key]) < _MOST_CANDIDATES:
                    usual[key].append((each, parts))
    return peers


def _is_damaged(each: NodeClass, other: NodeClass) -> bool:
    """Say whether a smaller class only lacks one of several cards or some links. Nobody orders such nodes."""
    ours, theirs = ({gpu.pci: gpu for gpu in side.first.gpus} for side in (each, other))
    alike = each.first.facts.cpu == other.first.facts.cpu and all(
        pci in theirs and (gpu.model, gpu.mig_mode) == (theirs[pci].model, theirs[pci].mig_mode)
        for pci, gpu in ours.items()
    )
    if not alike or len(each.members) >= len(other.members):
        return False
    if len(ours) == len(theirs):
        return any(0 < lanes_up(gpu) < lanes_up(theirs[pci]) for pci, gpu in ours.items())
    return len(ours) == len(theirs) - 1 > 1


def _peer_keys(each: NodeClass) -> list[Hashable]:
    """Give each pair of four traits. Peers share a pair: one trait is too common, and a fault can take two."""
    facts, gpus = each.first.facts, each.first.gpus
    models = Counter(short_type(gpu.model) for gpu in gpus).most_common(1)
    traits: dict[str, Hashable] = {
        "name": re.sub("[0-9]+", "0", facts.node),
        "cpu": facts.cpu,
        "model": models[0][0] if models else None,
        "addresses": frozenset(card.pci for cards in (gpus, facts.unavailable) for card in cards),
    }
    return list(itertools.combinations([trait for trait in traits.items() if trait[1]], 2))


def _parts(each: NodeClass) -> frozenset[Hashable]:
    gpus = each.first.gpus
    slots = [(gpu.pci, gpu.partition, value) for gpu in gpus for value in (gpu.model, gpu.numa_node, gpu.mig_mode)]
    return frozenset([each.first.facts.cpu, *slots])
