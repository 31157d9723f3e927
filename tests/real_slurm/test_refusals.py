"""Layouts that Slurm can get wrong: gresgen writes them just where real Slurm binds rightly."""

import contextlib

import pytest

from gresgen.targets.rendering import NodeRenderError
from tests.real_slurm.test_node_rules import configure, gpu_lines, lint_verdict
from tests.rig.scenario import slurm_on, start_rendered
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import RELEASES, facts_of, rendered

pytestmark = pytest.mark.parametrize("release", RELEASES[1:])


def refused_if(condition, message):
    return pytest.raises(NodeRenderError, match=message) if condition else contextlib.nullcontext()


@pytest.mark.parametrize("whole", [0, 1])
def test_a_whole_gpu_beside_a_mig_card(whole, release, tmp_path):
    instances = [("3g.20gb", 1), ("3g.20gb", 2)]
    machine = Machine("n1", Cpus(), [Gpu(at(n + 1), n, n, mig=None if n == whole else instances) for n in range(2)])
    with slurm_on(machine, release) as slurm:
        # The setting gets the files written. Jobs are not confined here.
        start_rendered(slurm, {"slurm": {"constrain_devices": True}})
        told = slurm.hold("--gres=gpu:a100-sxm4-40gb:1").environment["CUDA_VISIBLE_DEVICES"]
        is_right = told in (str(whole), machine.gpus[whole].uuid)
        assert lint_verdict(slurm, tmp_path) == ("right" if is_right else "misbound")
    assert is_right == (whole == 0 or release == "newest")
    with refused_if(not is_right, "follows a MIG card"):
        rendered([facts_of(machine)], {"slurm": {"version": slurm.version}})


def test_mig_types_are_rounded_as_the_release_rounds(release, tmp_path):
    machine = Machine("n1", Cpus(), [Gpu(at(1), 0, mig=[("3g.40gb", 1), ("3g.40gb", 2)])])
    with slurm_on(machine, release) as slurm:
        (slurm.node.work / "nvml/0/mig1/name").write_text(f"{machine.gpus[0].model} MIG 1c.3g.40gb")
        nodes_conf = start_rendered(slurm)["nodes.conf"]
    assert ("a100_3g.39gb:2" if release == "22.05" else "a100_1c.3g.40gb:1") in nodes_conf


def sockets_of_jobs(slurm):
    """The sockets of the cores that a job gets with the first GPU and all the CPUs of one of Slurm's sockets."""
    job = slurm.hold("--gres=gpu:1", "--gres-flags=enforce-binding", "--cpus-per-task=6")
    return job and {slurm.node.machine.cpus.cores()[cpu // 2].socket for cpu in job.cpu_ids}


@pytest.mark.parametrize(("offline", "mixed"), [({2, 3, 10, 11}, 0), ({6, 7, 14, 15}, 1)], ids=["2+4", "4+2"])
def test_sockets_of_different_sizes(offline, mixed, release, tmp_path):
    """Slurm cuts the six cores into two sockets of three, and the `mixed` one has a core of the other package."""

    def with_gpus_on(socket):
        return Machine("n1", Cpus(offline=frozenset(offline)), [Gpu(at(n + 1), n, socket) for n in range(2)])

    with slurm_on(with_gpus_on(1 - mixed), release) as slurm:
        start_rendered(slurm)
        assert sockets_of_jobs(slurm) == {1 - mixed}
    with slurm_on(with_gpus_on(mixed), release) as slurm:
        configure(slurm, "Sockets=2 CoresPerSocket=3 ThreadsPerCore=2", gpu_lines(*[["0-2", "3-5"][mixed]] * 2))
        assert slurm.start() == "idle"
        assert sockets_of_jobs(slurm) == {0, 1}
        assert lint_verdict(slurm, tmp_path) == "misbound"
    fleet = [facts_of(with_gpus_on(mixed))]
    with pytest.raises(NodeRenderError, match="jobs would run far from their GPU"):
        rendered(fleet, {"slurm": {"version": slurm.version}})
    assert "Cores=0" not in rendered(fleet, {"slurm": {"cores": False}})["slurm/gres.conf"]
