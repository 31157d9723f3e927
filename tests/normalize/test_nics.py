"""Which NICs each GPU gets, from a simulated sysfs to the map."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from gresgen.common import gpu_map
from gresgen.facts import baseline, codec
from gresgen.facts.schema import Network
from gresgen.facts.schema import Nic as NicFacts
from gresgen.node.probe.nic import read_network
from gresgen.node.shared.sysroot import Sysroot
from gresgen.normalize.fleet import normalize
from gresgen.output import all_files
from gresgen.render import render
from gresgen.settings.site import Site
from tests.drift.fleets import copies, facts, with_nics
from tests.sim import catalog, tree
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine, Nic


def node_of(each, **settings):
    return normalize([each], Site(settings)).nodes[each.node]


def pairs(each, **settings):
    return [",".join(nic.name for nic in nics) for nics in node_of(each, **settings).nics.of_gpu]


def reasons(each):
    return {nic.name: reason for nic, reason in node_of(each).nics.left_out.items()}


def map_rows(each, **settings):
    files = dict(all_files(render([each], Site(settings))))
    return gpu_map.parse(files[f"nodes/{each.node}{gpu_map.PATH}"].text)


@pytest.fixture
def probed(tmp_path):
    """Facts of four GPUs, two on each of two NUMA nodes, with the NICs as the probe finds them in sysfs."""

    def read(*nics, rails=None):
        gpus = [Gpu(at(0x10 * (rank + 1)), rank, rank // 2) for rank in range(4)]
        machine = Machine("n1", Cpus(cores_per_numa=1, threads=1), gpus)
        machine = catalog.with_nics(machine, rails) if rails else machine
        machine.nics += nics
        seen = [{"pci": gpu.pci, "vendor": "nvidia", "numa_node": gpu.numa, "switch_lanes": 18} for gpu in gpus]
        network = read_network(Sysroot(str(tree.write_tree(machine, tmp_path))), seen)
        return codec.from_observation("n1", {"gpus": seen, "network": network}, "n1")

    return read


RAILS = ["mlx5_3", "mlx5_2", "mlx5_1", "mlx5_0"]


@pytest.mark.parametrize(("kind", "stem"), [("roce", "mlx5_"), ("efa", "rdmap"), ("slingshot", "cxi")])
def test_each_kind_reaches_the_map(probed, kind, stem):
    columns = [(row["nics"], row["nic_names"], row["nic_kind"]) for row in map_rows(probed(rails=kind))]
    assert columns == [(f"0000:{rank + 1}0:10.0", f"{stem}{3 - rank}", kind) for rank in range(4)]


def test_nics_that_are_not_for_jobs_are_left_out(probed):
    switch = ("0000:10", "0000:10:01.0", "0000:10:02.0", "0000:10:05.0")
    found = probed(
        Nic(at(0x11), "unplugged", path=switch, up=False),
        Nic(at(0x12), "ethernet", path=switch, kind="roce"),
        Nic(at(0x13), "old", path=switch, rate=56),
        Nic("0000:14:00.0", "switches0", path=switch, role="nvswitch"),
        Nic("0000:14:00.1", "switches1", path=switch, role="nvswitch"),
        Nic("0000:11:00.1", "guest", path=switch, role="virtual"),
        Nic(at(0x50), "storage"),
        Nic(at(0x51), "management", kind="roce", role="default-route"),
        rails="infiniband",
    )
    assert pairs(found) == RAILS
    assert reasons(found) == {
        "unplugged": "down",
        "ethernet": "another kind of network",
        "old": "much slower than the others",
        "switches0": "manages the NVSwitches",
        "switches1": "manages the NVSwitches",
        "storage": "not on a GPU's PCIe switch",
        "management": "carries the default route",
    }


def test_roce_rails_win_over_infiniband_for_storage(probed):
    assert pairs(probed(Nic(at(0x50), "storage"), rails="roce")) == RAILS


@pytest.mark.parametrize(
    ("numa_nodes", "expected"),
    [
        ([], ["", "", "", ""]),
        ([1], ["a", "a", "a", "a"]),
        ([1, 0], ["b", "b", "a", "a"]),
        ([0, 0, 1, 1], ["a", "b", "c", "d"]),
        ([0, 0, 0, 0, 1, 1, 1], ["a,b", "c,d", "e,f,g", "e,f,g"]),
        ([-1, -1], ["a", "a", "b", "b"]),
    ],
)
def test_without_switches_numa_nodes_decide_and_ties_are_spread(probed, numa_nodes, expected):
    assert pairs(probed(*(Nic(at(0x50 + n), "abcdefg"[n], numa) for n, numa in enumerate(numa_nodes)))) == expected


def test_a_tie_goes_to_the_nic_that_no_nearer_gpu_has(probed):
    found = probed(Nic(at(0x50), "a"), Nic(at(0x51), "b"), Nic(at(0x52), "c", 1), rails="infiniband")
    second_rail = next(nic for nic in found.network.nics if nic.name == "mlx5_2")
    assert pairs(with_nics(found, second_rail.name, up=False))[1] == "mlx5_3"
    assert pairs(found, nics=["mlx5_3", "a", "c"]) == ["mlx5_3", "a", "c", "c"]


def test_the_setting_corrects_the_choice(probed):
    found = probed(Nic(at(0x50), "storage0"), Nic(at(0x51), "storage1", 1, up=False), rails="infiniband")
    assert pairs(found, nics=["STORAGE*"]) == ["storage0"] * 4
    assert pairs(found, nics=["50:00.0", "storage1"]) == ["storage0", "storage0", "storage1", "storage1"]
    assert pairs(found, nics={at(0x20): ["storage0"]}) == ["mlx5_3", "storage0", "mlx5_1", "mlx5_0"]
    assert pairs(found, nics=[]) == [""] * 4
    warnings = render([found], Site({"nics": {at(0x20): ["mlx5_9"], at(0x99): ["mlx5_0"]}})).warnings()
    causes = {warning.partition(", so ")[0] for warning in warnings}
    assert {"n1: nics: mlx5_9 matches no NIC", f"n1: nics: {at(0x99)} matches no GPU"} <= causes


@pytest.mark.parametrize("seed", range(40))
def test_equally_near_nics_carry_equal_loads_in_any_order_of_the_file(seed):
    rng = random.Random(seed)
    gpus = [{"pci": at(bus), "vendor": "nvidia"} for bus in range(rng.randint(1, 9))]
    nics = [{"pci": at(0x80 + bus), "name": f"n{bus}"} for bus in range(rng.randint(1, 9))]
    found, shuffled = (
        pairs(codec.from_observation("n1", {"gpus": gpus, "network": {"nics": each}}, "n1"))
        for each in (nics, rng.sample(nics, len(nics)))
    )
    uses = Counter(",".join(found).split(","))
    assert found == shuffled
    assert uses.keys() == {nic["name"] for nic in nics} and len(set(uses.values())) == 1


def test_a_nics_name_stays_one_item_of_one_word():
    odd = replace(facts(catalog.four_v100), network=Network((NicFacts(at(1), "a,b $(c)\n#d"),)))
    assert map_rows(odd)[0]["nic_names"] == "a_b_c_d"


def test_the_map_of_the_first_release_is_read():
    (row,) = gpu_map.parse("0 0000:03:00.0 3 0 - GPU-8a nvidia A100 0 3 48-63\n")
    assert (row["cpus"], row["nics"], row["nic_names"], row["nic_kind"]) == ("48-63", "-", "-", "-")


def test_nics_split_no_class_and_change_only_the_nodes_own_map():
    fleet = copies(facts(catalog.rails), 3)
    changed = fleet | {"gpu0002": with_nics(fleet["gpu0002"], "mlx5_0", up=False)}
    before, after = (
        {path: f.text for path, f in all_files(render(each.values(), Site()))} for each in (fleet, changed)
    )
    assert [path for path in before if before[path] != after[path]] == [f"nodes/gpu0002{gpu_map.PATH}"]
    assert len(normalize(changed.values()).classes) == 1


@pytest.mark.parametrize(
    ("values", "told"),
    [
        ({"up": False, "gbit_per_s": None}, "is down"),
        ({"gbit_per_s": 25}, "runs at 25 of its 200 Gb/s"),
        ({}, "is gone"),
    ],
)
def test_a_nic_that_fails_keeps_its_gpu_until_that_is_accepted(values, told):
    stored = facts(catalog.rails)
    fresh = with_nics(stored, "mlx5_0", **values)
    decision = baseline.evaluate(stored, fresh)
    assert (decision.facts, decision.faults) == (stored, {})
    assert decision.nic_losses == (f"NIC mlx5_0 (0000:89:10.0) {told}",)
    assert pairs(baseline.evaluate(stored, fresh, accept=True).facts) == ["mlx5_3", "mlx5_2", "mlx5_1", "mlx5_1"]


def test_a_renamed_or_moved_nic_is_taken_and_unknown_nics_erase_none():
    stored = facts(catalog.rails)
    for fresh in (with_nics(stored, "mlx5_0", name="ibp137s0"), with_nics(stored, "mlx5_0", pci=at(0x8A))):
        assert baseline.evaluate(stored, fresh) == baseline.BaselineDecision(fresh, True)
    assert baseline.evaluate(stored, replace(stored, network=None)).facts == stored
