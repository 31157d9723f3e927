"""Whether a MIG layout fits on a card, by the profiles and placements that the card has reported."""

from collections.abc import Mapping

from gresgen.common.mig import MigLayout, layout_of
from gresgen.facts.schema import MigProfile

Profiles = Mapping[str, MigProfile]


def fits(layout: MigLayout, profiles: Profiles) -> bool:
    """Whether each instance can have a start of its profile, with no unit of memory taken twice."""
    if any(layout.count(name) > profiles[name].at_most for name in layout):
        return False
    # Each way to place the instances so far, as a bit mask of the units that they take.
    ways = {0}
    for name in layout:
        runs = [((1 << profiles[name].units) - 1) << start for start in profiles[name].starts]
        ways = {taken | run for taken in ways for run in runs if not taken & run}
    return bool(ways)


def nearest(layout: MigLayout, profiles: Profiles) -> list[MigLayout]:
    """The layouts that fit and leave out the fewest of these instances. Those that use more of the card stand first."""
    best: set[MigLayout] = {()}
    while True:
        grown = {layout_of((*part, name)) for part in best for name in layout if part.count(name) < layout.count(name)}
        if not (fitting := {each for each in grown if fits(each, profiles)}):
            return sorted(best, key=lambda each: (sum(profiles[name].units for name in each), each), reverse=True)
        best = fitting
