"""GRESGEN_RANDOM_SITES=200 runs that many sites, and GRESGEN_FIRST_SITE names the first seed."""

import os

import pytest

from tests.adopt import random_sites, story

FIRST = int(os.environ.get("GRESGEN_FIRST_SITE", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("GRESGEN_RANDOM_SITES", 3)))


@pytest.mark.parametrize("seed", SEEDS)
def test_only_the_binding_changes(seed, tmp_path):
    site, kinds, move = random_sites.build(seed, tmp_path)
    names = [machine.name for kind in kinds for machine in kind.machines]
    models = {name: model for model, types in random_sites.MODELS.items() for name in types}
    intent = story.Intent(names, models, {kind.machines[0].name: kind.left_out for kind in kinds})
    story.tell(site, intent, move, within="numa")
