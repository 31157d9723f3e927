"""What the setting mig_layout declares for a node's cards, and how that compares with the cards."""

import functools
from collections.abc import Iterator

from msgspec.structs import replace

from gresgen.common.mig import WHOLE, MigLayout, describe_layout, has_layout, layout_of
from gresgen.facts.schema import Facts, GpuFacts, MigDevice, MigProfile
from gresgen.normalize import mig_placement
from gresgen.normalize.names import first_match
from gresgen.settings.schema import NodeSettings

MAX_SUGGESTED = 3


def declared_layout(card: GpuFacts, settings: NodeSettings) -> MigLayout | None:
    """None for a card that stays as it is. One that has no MIG mode is whole without being told."""
    if not (settings.mig_layout and settings.targets):
        return None
    pattern = first_match(settings.mig_layout, model=card.model, pci=card.pci, uuid=card.uuid)
    if pattern is None:
        return None
    counts = settings.mig_layout[pattern]
    if isinstance(counts, str):
        return None if card.mig_mode is None else ()
    return layout_of(name.lower() for name, count in counts.items() for _ in range(count))


def unmet_layouts(facts: Facts, settings: NodeSettings) -> Iterator[tuple[GpuFacts, MigLayout]]:
    """Each card that is not split as declared, with the layout that it should have."""
    for card in facts.gpus if settings.mig_layout else ():
        layout = declared_layout(card, settings)
        if layout is not None and not has_layout(layout, card.mig_mode, (each.profile for each in card.mig_devices)):
            yield card, layout


def lacks_its_layout(facts: Facts, settings: NodeSettings) -> bool:
    return any(unmet_layouts(facts, settings))


def as_declared(card: GpuFacts, layout: MigLayout | None, facts: Facts) -> GpuFacts:
    """The card once it has this layout. The instances' ids cannot be foreseen, so these only keep them in order."""
    if layout is None or why_unfit(layout, card.model, facts.mig_profiles):
        return card
    profiles = _profiles_of(card.model, facts.mig_profiles)
    instances = (MigDevice(at, 0, name, memory_mib=profiles[name].memory_mib) for at, name in enumerate(layout))
    return replace(card, mig_mode=bool(layout), mig_devices=tuple(instances))


@functools.lru_cache(maxsize=1 << 10)
def why_unfit(layout: MigLayout, model: str | None, reported: tuple[MigProfile, ...] | None) -> str | None:
    """Why a card of this model cannot have the layout."""
    profiles = _profiles_of(model, reported)
    if layout and not profiles:
        return (
            f"the facts have no MIG profiles of the {model or 'unknown model'}. If it has MIG, collect them on the "
            f"node as root, with `gresgen collect` or a play. Otherwise give that card the layout `{WHOLE}`"
        )
    if unknown := [name for name in layout if name not in profiles]:
        return f"the {model} has no profile {unknown[0]}. It has {', '.join(profiles)}"
    if mig_placement.fits(layout, profiles):
        return None
    others = " or ".join(map(describe_layout, mig_placement.nearest(layout, profiles)[:MAX_SUGGESTED]))
    return f"{describe_layout(layout)} cannot be placed on the {model}. The nearest that can is {others}"


def _profiles_of(model: str | None, reported: tuple[MigProfile, ...] | None) -> dict[str, MigProfile]:
    return {profile.name: profile for profile in reported or () if profile.model == model}
