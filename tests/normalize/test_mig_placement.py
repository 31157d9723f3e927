"""The fit check against a search that tries every start for every instance."""

import itertools
import random

import pytest

from gresgen.common.mig import layout_of
from gresgen.facts.schema import MigProfile
from gresgen.normalize.mig_placement import fits, nearest
from tests.sampling import seeds
from tests.sim.catalog import four_slices, seven_slices

CARDS = {"seven slices": seven_slices(), "four slices": four_slices()}


def profiles_of(card):
    return {each.name: MigProfile("model", each.name, 0, each.most, each.units, each.starts) for each in card}


def fits_by_brute_force(layout, card):
    used = [(each, layout.count(each.name)) for each in card]
    if any(count > each.most for each, count in used):
        return False
    for choice in itertools.product(*(itertools.combinations(each.starts, count) for each, count in used)):
        runs = ((start, each.units) for (each, _), starts in zip(used, choice, strict=True) for start in starts)
        taken = [unit for start, units in runs for unit in range(start, start + units)]
        if len(taken) == len(set(taken)):
            return True
    return False


@seeds(range(20), sample=2)
@pytest.mark.parametrize("card", CARDS.values(), ids=CARDS)
def test_the_check_and_the_nearest_layouts_agree_with_brute_force(card, seed):
    rng, profiles, answers = random.Random(seed), profiles_of(card), set()
    for _ in range(150):
        layout = layout_of(rng.choices(list(profiles), [each.most for each in card], k=rng.randint(1, 8)))
        answers.add(fits(layout, profiles))
        assert fits(layout, profiles) == fits_by_brute_force(layout, card), layout
        parts = {part for size in range(len(layout) + 1) for part in itertools.combinations(layout, size)}
        fitting = [part for part in parts if fits_by_brute_force(part, card)]
        assert set(nearest(layout, profiles)) == {part for part in fitting if len(part) == max(map(len, fitting))}
    assert answers == {True, False}


@pytest.mark.parametrize(
    ("profiles", "expected"),
    [
        (["3g.20gb", "2g.10gb", "1g.5gb", "1g.5gb"], True),
        # A compute slice is free, but no memory.
        (["3g.20gb", "3g.20gb", "1g.5gb"], False),
        (["4g.20gb", *["1g.5gb"] * 4], False),
        (["1g.5gb+me"] * 2, False),
    ],
)
def test_known_layouts_of_an_a100(profiles, expected):
    assert fits(layout_of(profiles), profiles_of(seven_slices())) == expected
