"""Tell which GPU of the old facts is which of the new: by UUID, then by PCI address."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec import Struct

from gresgen.facts.schema import GpuFacts

# A physical card: one GPU, or all partitions of an AMD one.
PhysicalGpu = list[GpuFacts]


class GpuMatches(Struct, frozen=True):
    # Old and new. A pair with two different UUIDs is a card that was replaced in its slot.
    pairs: list[tuple[PhysicalGpu, PhysicalGpu]]
    gone: list[PhysicalGpu]
    added: list[PhysicalGpu]


def match(old: Iterable[GpuFacts], new: Iterable[GpuFacts]) -> GpuMatches:
    gone, added = _cards(old), _cards(new)
    pairs = []
    # Both together go first, because virtual machines can show one UUID on several cards.
    identities: tuple[Callable[[GpuFacts], object], ...] = (
        lambda gpu: gpu.uuid and (gpu.uuid, gpu.pci),
        lambda gpu: gpu.uuid,
        lambda gpu: gpu.pci,
    )
    for identity in identities:
        waiting = {identity(card[0]): address for address, card in added.items() if identity(card[0])}
        for address, card in list(gone.items()):
            if found := waiting.pop(identity(card[0]), None):
                pairs.append((gone.pop(address), added.pop(found)))
    return GpuMatches(sorted(pairs, key=lambda pair: pair[0][0].pci), list(gone.values()), list(added.values()))


def is_replaced(old: PhysicalGpu, new: PhysicalGpu) -> bool:
    """Say whether the slot holds another card. New partitions can have new UUIDs, so those do not count."""
    return len(old) == len(new) and len({old[0].uuid, new[0].uuid} - {None}) == 2


def _cards(gpus: Iterable[GpuFacts]) -> dict[str, PhysicalGpu]:
    cards: defaultdict[str, PhysicalGpu] = defaultdict(list)
    for gpu in gpus:
        cards[gpu.pci].append(gpu)
    return dict(cards)
