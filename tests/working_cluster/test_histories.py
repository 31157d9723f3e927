"""Random histories on random working sites. GRESGEN_HISTORIES=300 runs the seeds from 0 to 299."""

import os

import pytest

from tests.working_cluster import without_ansible
from tests.working_cluster.history import SEEDS_PER_LAYOUT, History
from tests.working_cluster.site import Site

COUNT = int(os.environ.get("GRESGEN_HISTORIES", 0))
# By default, one site that gresgen manages and one that was written by hand.
SEEDS = range(COUNT) if COUNT else [10, 35]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_play_breaks_the_cluster_and_a_healthy_one_converges(seed, tmp_path, monkeypatch):
    if os.environ.get("GRESGEN_WITHOUT_ANSIBLE"):
        monkeypatch.setattr(Site, "play", without_ansible.play)
    history = History(seed, tmp_path)
    try:
        history.start()
        for _ in range(history.rng.choice([2, 2, 3])):
            history.step()
        # These two cost as much as all the steps, so not every history has them.
        if seed % SEEDS_PER_LAYOUT <= 1:
            history.converge()
        if seed % SEEDS_PER_LAYOUT == 0:
            history.stay_converged()
    finally:
        # pytest shows this when the test fails.
        print(*history.steps, sep="\n")
