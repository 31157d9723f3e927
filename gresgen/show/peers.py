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
    """A larger group is taken to be meant: a second kind of node, or an upgrade under way."""
    return 2 * few <= many and few <= max(2, many // 10)


def peers_of(classes: list[NodeClass]) -> dict[NodeClass, NodeClass]:
    """For each odd class, the nearest large one. `classes` stand largest first."""
    peers = {}
    usual: defaultdict[Hashable, list[tuple[NodeClass, frozenset[Hashable]]]] = defaultdict(list)
    for each in classes:
        kinships, parts = _kinships(each), _parts(each)
        candidates = {
            other: (len(parts ^ other_parts), -len(other.members))
            for kinship in kinships
            for other, other_parts in usual[kinship]
            if is_small_beside(len(each.members), len(other.members)) or _is_damaged(each, other)
        }
        if candidates:
            peers[each] = min(candidates, key=candidates.__getitem__)
        elif each.first.gpus and len(each.members) > 1:
            for kinship in kinships:
                if len(usual[kinship]) < _MOST_CANDIDATES:
                    usual[kinship].append((each, parts))
    return peers


def _is_damaged(each: NodeClass, other: NodeClass) -> bool:
    """Nobody orders nodes that lack one of several cards or some links, so any minority of them is odd."""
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


def _kinships(each: NodeClass) -> list[Hashable]:
    """Peers agree in two of these four. One alone is too common, and a fault can take two."""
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
