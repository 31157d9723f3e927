"""Work out which card each of the site's GPU lines is meant for."""

from typing import NamedTuple

from gresgen.common.gpu_types import names_model
from gresgen.normalize.model import Gpu
from gresgen.plan.node_class import NodeClass


class OfferedCard(NamedTuple):
    """A device that jobs can ask for. A card in MIG mode stands once for each instance."""

    gpu: Gpu
    type: str | None
    # The files by which the site's lines name it; empty if they do not.
    files: tuple[str, ...]


def offered_cards(nodes: NodeClass) -> list[OfferedCard] | None:
    """The cards in the order of the site's GRES index. None if the files and the facts do not fit each other.

    Minors may have changed since the site wrote its lines, so a reading in which each Type has one model is preferred.
    """
    node, hardware = nodes.node, nodes.hardware
    records = [record for record in node.gpus if record.cores != 0]
    cards = [OfferedCard(gpu, record.type, record.files) for record in records if (gpu := hardware.gpu_of(record))]
    if len(cards) < len(records) or len(node.gpus) < node.configured_count("gpu"):
        return _by_count(nodes)
    if len({card.type for card in cards}) < 2 or any(card.gpu.mig_mode for card in cards):
        return cards
    # An unconfined job gets the card whose rank is its line's index, whatever the line's File= says.
    by_rank = _with_gpus(cards, sorted((card.gpu for card in cards), key=lambda gpu: gpu.index))
    today = cards if node.confined or node.detector else by_rank
    readings = [_by_name(cards), cards, by_rank] if len({card.gpu.model for card in cards}) > 1 else []
    return next((reading for reading in readings if reading and _each_type_has_one_model(reading)), today)


def _by_count(nodes: NodeClass) -> list[OfferedCard] | None:
    """Where the lines do not tell the cards, Gres= does so if it counts them all."""
    node, gpus = nodes.node, nodes.hardware.gpus
    if node.configured_count("gpu") != len(gpus):
        return None
    types = [request.type for request in node.requests["gpu"] for _ in range(request.amount)]
    files = [record.files for record in node.gpus] if len(node.gpus) == len(gpus) else [()] * len(gpus)
    cards = list(map(OfferedCard, gpus, types, files))
    return _by_name(cards) or cards


def _by_name(cards: list[OfferedCard]) -> list[OfferedCard] | None:
    """Give each line a card whose model its Type names. The other Types get the other cards."""
    types = sorted({card.type for card in cards if card.type}, key=lambda name: (-len(name), name))
    type_of = {
        card.gpu.index: next((name for name in types if names_model(name, card.gpu.model or "")), None)
        for card in cards
    }
    free, gpus = [card.gpu for card in cards], []
    for card in cards:
        wanted = card.type if card.type in type_of.values() else None
        gpu = next((gpu for gpu in (card.gpu, *free) if gpu in free and type_of[gpu.index] == wanted), None)
        if gpu is None:
            return None
        free.remove(gpu)
        gpus.append(gpu)
    return _with_gpus(cards, gpus)


def _with_gpus(cards: list[OfferedCard], gpus: list[Gpu]) -> list[OfferedCard]:
    return [card._replace(gpu=gpu) for card, gpu in zip(cards, gpus, strict=True)]


def _each_type_has_one_model(cards: list[OfferedCard]) -> bool:
    return len({(card.type, card.gpu.model) for card in cards}) == len({card.type for card in cards})
