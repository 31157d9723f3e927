"""Random histories on random working sites. `--cases=0-299` runs 300 of them."""

import os

from tests.sampling import seeds
from tests.working_cluster import without_ansible
from tests.working_cluster.history import SEEDS_PER_LAYOUT, History
from tests.working_cluster.site import Site


# Two take every step: on a site that gresgen manages, and on one that was written by hand.
@seeds(range(1, 40, 3), sample=2, always=[10, 35])
def test_no_play_breaks_the_cluster_and_a_healthy_one_converges(seed, tmp_path, monkeypatch):
    if os.environ.get("GRESGEN_WITHOUT_ANSIBLE"):
        monkeypatch.setattr(Site, "play", without_ansible.play)
    history = History(seed, tmp_path)
    try:
        history.start()
        for steps_left in reversed(range(history.rng.choice([2, 2, 3]))):
            # An admin may leave a refusal for later, so that faults pile up.
            history.step(follows_advice=not steps_left or history.rng.random() < 0.5)
        # These two cost as much as all the steps, so not every history has them.
        if seed % SEEDS_PER_LAYOUT <= 1:
            history.converge()
        if seed % SEEDS_PER_LAYOUT == 0:
            history.stay_converged()
    finally:
        # pytest shows this when the test fails.
        print(*history.steps, sep="\n")
