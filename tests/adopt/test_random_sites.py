"""Audit, adopt and remove on random sites. `--cases=0-199` runs 200 of them."""

from tests.adopt import random_sites, story
from tests.sampling import seeds


@seeds(range(12), sample=3)
def test_only_the_binding_changes(seed, tmp_path):
    site, kinds, move = random_sites.build(seed, tmp_path)
    names = [machine.name for kind in kinds for machine in kind.machines]
    models = {name: model for model, types in random_sites.MODELS.items() for name in types}
    intent = story.Intent(names, models, {kind.machines[0].name: kind.left_out for kind in kinds})
    story.tell(site, intent, move, within="numa")
