"""Real Slurm judges what collect and render give."""

import re

import pytest

from tests.rig.scenario import collect_and_render, slurm_files, slurm_on, start_rendered
from tests.rig.slurm import numbers
from tests.rig.verdict import wrong_bindings
from tests.sampling import seeds
from tests.sim import catalog
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import RELEASES, gresgen

pytestmark = pytest.mark.parametrize("release", RELEASES[1:])
# The machines 41 and 78 have no NUMA data.
random_machines = seeds(range(12), sample=3, always=[41, 78])
NUMA_AS_SOCKET = "SlurmdParameters=numa_node_as_socket"


def alternating():
    models = ["NVIDIA A10", "NVIDIA A100-SXM4-40GB"] * 2
    return Machine("n1", Cpus(), [Gpu(at(rank + 1), 3 - rank, rank // 2, model) for rank, model in enumerate(models)])


@pytest.mark.parametrize("machine", [*catalog.FIELD_MACHINES, catalog.switched, alternating])
def test_known_machines_bind_rightly(machine, release):
    with slurm_on(machine(), release) as slurm:
        start_rendered(slurm)
        assert wrong_bindings(slurm) == []


@random_machines
def test_random_machines_bind_rightly(seed, release):
    by_numa = seed % 3 == 0
    with slurm_on(catalog.random_machine(seed), release) as slurm:
        start_rendered(slurm, {"slurm": {"sockets": "numa" if by_numa else "package"}}, NUMA_AS_SOCKET * by_numa)
        assert wrong_bindings(slurm, "numa" if by_numa else "socket") == []


@pytest.mark.parametrize(
    ("sockets", "parameter"), [("numa", NUMA_AS_SOCKET), ("l3", "SlurmdParameters=l3cache_as_socket")]
)
@pytest.mark.parametrize("machine", [catalog.reversed_minors, catalog.odd_numa])
def test_smaller_sockets_bind_to_the_numa_node(machine, sockets, parameter, release):
    with slurm_on(machine(), release) as slurm:
        start_rendered(slurm, {"slurm": {"sockets": sockets}}, parameter)
        assert wrong_bindings(slurm, "numa") == []


@pytest.mark.parametrize(
    "offline", [range(8, 16), {1, 9, 5, 13}, {1, 9}], ids=["second-threads", "a-core-of-each-socket", "one-core"]
)
def test_offline_cpus(offline, release):
    machine = Machine("n1", Cpus(offline=frozenset(offline)), [Gpu(at(1), 1, numa=1), Gpu(at(2), 0, numa=0)])
    with slurm_on(machine, release) as slurm:
        start_rendered(slurm)
        assert wrong_bindings(slurm) == []


def test_the_rig_fails_lines_in_minor_order(release):
    with slurm_on(catalog.reversed_minors(), release) as slurm:
        files = slurm_files(collect_and_render(slurm.node, {"slurm": {"sockets": "numa"}}))
        by_minor = sorted(files["gres.conf"].splitlines(), key=lambda line: re.findall(r"File=\S+", line))
        slurm.configure(files | {"gres.conf": "\n".join(by_minor) + "\n"}, NUMA_AS_SOCKET)
        assert slurm.start() == "idle"
        problems = wrong_bindings(slurm, "numa")
    assert problems[0] == "confines in the order [(195, 0), (195, 1), (195, 2), (195, 3)]"
    assert sum("got the far GPU" in problem for problem in problems) == 4


def comparable(records, with_links):
    return [(each["File"], numbers(each["Cores"]), with_links and each["Links"].rstrip(",")) for each in records]


def assert_our_records_equal_those_of_autodetect(machine, release):
    with slurm_on(machine, release) as slurm:
        files = slurm_files(collect_and_render(slurm.node, {"slurm": {"sockets": "numa"}}))
        slurm.configure(files, NUMA_AS_SOCKET)
        ours = slurm.records()
        slurm.configure(files | {"gres.conf": "AutoDetect=nvml\n"}, NUMA_AS_SOCKET)
        detected = slurm.records()
    assert len(ours) == len(machine.gpus)
    # A comment says where gresgen departs from the true links. test_placement.py judges those forms.
    has_true_links = not re.search(r"(?m)^# (No )?Links=", files["gres.conf"])
    assert comparable(ours, has_true_links) == comparable(detected, has_true_links)


@pytest.mark.parametrize("machine", [*catalog.FIELD_MACHINES, catalog.switched])
def test_known_machines_get_the_records_of_autodetect(machine, release):
    assert_our_records_equal_those_of_autodetect(machine(), release)


@random_machines
def test_random_machines_get_the_records_of_autodetect(seed, release):
    assert_our_records_equal_those_of_autodetect(catalog.random_machine(seed), release)


def test_autodetect_drains_several_numa_nodes_a_socket_from_24_11(release):
    """test_known_machines_bind_rightly shows that ours does not."""
    with slurm_on(catalog.reversed_minors(), release) as slurm:
        slurm.configure(slurm_files(collect_and_render(slurm.node)) | {"gres.conf": "AutoDetect=nvml\n"})
        assert slurm.start() == ("idle" if release == "22.05" else "drained")


def test_autodetect_nvidia_counts_in_minor_order_and_lint_says_so(release):
    with slurm_on(catalog.torque_eight(), release) as slurm:
        slurm.configure(slurm_files(collect_and_render(slurm.node)) | {"gres.conf": "AutoDetect=nvidia\n"})
        gresgen("lint", slurm.etc, "--facts", slurm.node.work / "facts", status=1)
        if release == "22.05":
            assert slurm.start() == "drained"
        else:
            assert slurm.start() == "idle"
            assert slurm.devices() == [(195, minor) for minor in range(8)]


@pytest.mark.parametrize("choice", [{"interleaved_types": "autodetect"}, {"cross_check": True}])
def test_alternating_models_keep_their_types_under_autodetect(choice, release):
    with slurm_on(alternating(), release) as slurm:
        start_rendered(slurm, {"slurm": choice})
        assert slurm.devices() == [(195, 3), (195, 2), (195, 1), (195, 0)]
        jobs = [slurm.hold("--gres=gpu:a10:1") for _ in range(2)]
        assert sorted(job.environment["CUDA_VISIBLE_DEVICES"] for job in jobs) == ["0", "2"]


def test_constrained_types_confine_each_type_to_its_own_cards(release):
    with slurm_on(alternating(), release) as slurm:
        start_rendered(slurm, {"slurm": {"interleaved_types": "constrained"}})
        jobs = [slurm.hold("--gres=gpu:a10:1") for _ in range(2)]
        assert sorted(slurm.devices()[int(job.environment["SLURM_STEP_GPUS"])][1] for job in jobs) == [1, 3]


def test_a_sites_parameters_and_other_gres(release):
    gres = [{"name": "scratch", "count": "10G"}, {"name": "fast", "type": "nvme", "count": 1, "no_consume": True}]
    settings = {"slurm": {"node_parameters": {"Features": "ib,big", "Weight": 7}, "gres": gres}}
    with slurm_on(catalog.four_v100(), release) as slurm:
        start_rendered(slurm, settings)
        assert slurm.hold("--gres=gpu:1,scratch:1G,fast:1", "--constraint=ib"), slurm.reason
