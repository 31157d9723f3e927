"""Jobs on several GPUs get linked ones from real Slurm, and just those that the cluster view expects."""

import random

import pytest

from gresgen.cluster import placement
from gresgen.common.slurm_releases import Since
from tests.rig.node import device_files
from tests.rig.placement import WAYS, ask, free_sets, links_among, placement_under
from tests.rig.scenario import collect_and_render, slurm_files, slurm_on, start_rendered
from tests.sampling import layouts
from tests.sim.linked import MACHINES, four_in_pairs
from tests.support import RELEASES

BUSY_SETS = 4
AUTODETECT = {"slurm": {"autodetect": True}}


def ask_and_compare(slurm, files):
    """Ask in every way on the idle node, and in both of Slurm's ways on a busy one. Returns the first answers."""
    idle, *busy = free_sets(len(slurm.node.machine.gpus))
    on_idle = ask(slurm, [idle], counts=(2, 4))
    on_busy = ask(slurm, random.Random(slurm.version).sample(busy, BUSY_SETS), WAYS[:2], (2, 4))
    wiring, links, controller = placement_under(slurm.node.machine, slurm.version, files)
    for (free, way, count), got in (on_idle | on_busy).items():
        near = [gpu for gpus in wiring.sockets if got[0] in gpus for gpu in gpus if gpu in free]
        # Older releases have a third way, which takes GPUs in their order.
        has_no_links = way in WAYS[3:] and controller < Since.FEWEST_LINKS_FIRST
        if len(near) > count:
            expected = placement.choose(way, count, near, None if has_no_links else links, controller)
            assert got == expected, (free, way.format(count), files["gres.conf"])
    return on_idle


@pytest.mark.parametrize("release", RELEASES)
@layouts("name", MACHINES, sample=1, always=["four_in_pairs"])
def test_every_way_to_ask_for_two_gpus_gets_a_linked_pair(release, name):
    machine = MACHINES[name]()
    with slurm_on(machine, release) as slurm:
        # Slurm 20.11 needs the stable paths for AMD's GPUs, and no boot unit makes them here.
        slurm.node.path("/dev/gresgen").mkdir()
        for index, gpu in enumerate(machine.gpus):
            slurm.node.path(f"/dev/gresgen/gpu{index}").symlink_to(*device_files(gpu))
        on_idle = ask_and_compare(slurm, start_rendered(slurm))
    unlinked = {way for (_, way, count), got in on_idle.items() if count == 2 and not links_among(machine, got)}
    is_beyond_slurm = name == "crossed_pairs" and slurm.version < Since.FEWEST_LINKS_FIRST
    assert unlinked == set(WAYS[3:] if is_beyond_slurm else ())


@pytest.mark.parametrize("release", RELEASES[2:])
@layouts("name", [name for name in MACHINES if name != "mi250x"], sample=1)
def test_the_view_knows_what_autodetect_gives(release, name):
    with slurm_on(MACHINES[name](), release) as slurm:
        ask_and_compare(slurm, start_rendered(slurm, AUTODETECT))


def test_true_links_give_an_unlinked_pair_and_a_restart_under_a_job_mends_that():
    idle = (0, 1, 2, 3)
    with slurm_on(four_in_pairs(), "24.11") as slurm:
        start_rendered(slurm, {"slurm": {"version": "22.05"}})
        assert list(ask(slurm, [idle], WAYS[:1]).values()) == [[0, 2]]
        held = slurm.hold("--gres=gpu:2")
        slurm.stop("slurmd")
        slurm.configure(slurm_files(collect_and_render(slurm.node)))
        assert slurm.start_slurmd() == "busy"
        # The controller keeps the first Links= that it hears of.
        slurm.stop("slurmctld")
        assert slurm.start_slurmctld()
        assert slurm.hold("--gres=gpu:2", wait=30).environment["CUDA_VISIBLE_DEVICES"] == "1,3"
        assert held.environment["SLURM_JOB_ID"] in slurm.run("squeue", "--states=RUNNING", "--format=%i").stdout.split()
        slurm.run("scancel", "--user=root")
        assert slurm.hold("--gres=gpu:2", wait=30).environment["CUDA_VISIBLE_DEVICES"] == "0,1"
