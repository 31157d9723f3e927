"""Classes, odd nodes out, and the page."""

import itertools

import pytest
from msgspec.structs import replace

from gresgen.settings.site import Site
from gresgen.show import views
from tests.drift import changes
from tests.drift.fleets import copies, copy, facts, with_driver, with_gpus, with_minors, without_gpu
from tests.drift.pages import AS_TEXT, HOSTILE, self_contained
from tests.drift.terminal import on_a_terminal
from tests.sim import catalog
from tests.support import facts_of, gresgen, write_facts

DIFFERENCES = {
    "driver": "driver 580.65.06 (peers: 550.127.05)",
    "minors": "minors 3,2,1,0 (peers: 0,1,2,3)",
    "gpu-off-the-bus": "3 GPUs (peers: 4); GPU 0000:61:00.0: missing",
    "gpu-to-vfio": "3 GPUs (peers: 4); GPU 0000:61:00.0: vfio (peers: working)",
    "gpu-added": "5 GPUs (peers: 4); GPU 0000:10:00.0: not on its peers",
    "gpu-upgraded": "GPU 0000:89:00.0: NVIDIA A10 (peers: Tesla V100-SXM2-16GB)",
    "locality": "GPU 0000:61:00.0: NUMA node 1 (CPUs 4-7,12-15) (peers: NUMA node 0 (CPUs 0-3,8-11))",
    "smt-off": "2 sockets, 2 NUMA nodes, 8 cores, 8 CPUs (peers: 2 sockets, 2 NUMA nodes, 8 cores, 16 CPUs)",
    "link-lost": "GPU 0000:60:00.0, 0000:61:00.0: 4 links up (peers: 6)",
    "other-option": "module option RmProfilingAdminOnly 0 (peers: 1)",
    "compute-mode": "compute mode default,default,exclusive_process,default (peers: default)",
    "mig-enabled": "GPU 0000:10:00.0: 1 x 7g.40gb (peers: no MIG)",
    "amd-partitions": "all GPUs: 2 partitions (peers: 1 partition)",
}


def view(*fleets):
    return views.fleet_view([each for fleet in fleets for each in fleet.values()], Site())


@pytest.mark.parametrize("change", [each for each in changes.CHANGES if each.name in DIFFERENCES], ids=lambda c: c.name)
def test_an_odd_node_is_found_with_no_history(change):
    fleet = copies(facts(change.before), 4) | {"gpu0001": copy(facts_of(change.after()), "gpu0001")}
    assert view(fleet).outliers == [("gpu0001", DIFFERENCES[change.name])]


def test_two_of_512(tmp_path):
    fleet = copies(facts(catalog.odd_numa), 384, "booster{:03}") | copies(facts(catalog.switched), 128, "hgx{:03}")
    fleet["booster217"] = without_gpu(fleet["booster217"], 1)
    fleet["hgx042"] = with_gpus(fleet["hgx042"], 5, switch_lanes=16)
    lines = gresgen(
        "show", write_facts(tmp_path, fleet.values()), "--html", tmp_path / "fleet.html"
    ).stdout.splitlines()
    assert "booster[001-216,218-384] (383 nodes): 4 x NVIDIA A100-SXM4-40GB" in lines
    assert lines[-3:] == [
        "2 of 512 differ from their peers:",
        "  booster217: 3 GPUs (peers: 4); GPU 0000:44:00.0: missing",
        "  hgx042: GPU 0000:68:00.0: 16 links up (peers: 18)",
    ]
    page = self_contained((tmp_path / "fleet.html").read_text())
    counts = [page.count("rect", style) for style in ("socket", "numa", "gpu", "switch")]
    assert counts == [2 * 4, 8 + 8 + 2 + 2, 4 + 3 + 8 + 8, 2]
    assert page.count("path", "link") == 6 + 3 + 8 + 8


def test_other_kinds_of_node_are_classes_and_not_odd():
    others = {make().name: facts(make) for make in (catalog.reversed_minors, catalog.no_gpus, catalog.amd_four)}
    shown = view(copies(facts(catalog.odd_numa), 40), others)
    assert (len(shown.classes), shown.conclusion) == (4, "No node differs from its peers.")


def test_a_node_is_compared_with_the_nearest_class():
    eight = facts(catalog.switched)
    fleet = copies(replace(eight, gpus=eight.gpus[:4]), 100) | copies(eight, 20)
    fleet["gpu0001"] = without_gpu(fleet["gpu0001"], 7)
    assert view(fleet).outliers == [("gpu0001", "7 GPUs (peers: 8); GPU 0000:88:00.0: missing")]


def test_a_node_that_lost_every_gpu_is_found_by_its_name_and_cpus():
    fleet = copies(facts(changes.linked), 5)
    fleet["gpu0003"] = replace(fleet["gpu0003"], gpus=())
    assert view(fleet).outliers == [("gpu0003", "0 GPUs (peers: 4); all GPUs: missing")]


@pytest.mark.parametrize("damage", [changes.pull_second, changes.cut_link])
def test_a_loss_that_many_nodes_share_is_still_odd(damage):
    fleet = copies(facts(changes.linked), 30) | copies(facts(changes.edited(changes.linked, damage)), 12)
    assert [nodes for nodes, _ in view(fleet).outliers] == ["gpu[0001-0012]"]


def test_an_upgrade_under_way_and_minors_that_differ_everywhere_are_not_odd():
    orders = itertools.permutations(range(4))
    fleet = {name: with_minors(each, next(orders)) for name, each in copies(facts(changes.linked), 20).items()}
    fleet |= {name: with_driver(fleet[name], "580.65.06") for name in list(fleet)[:6]}
    shown = view(fleet)
    (only,) = shown.classes
    assert shown.outliers == []
    assert dict(only.lines)["Driver"] == "550.127.05 on 14 nodes; 580.65.06 on 6 nodes"
    assert dict(only.lines)["Minors"].endswith("; 17 others")


def test_a_fleet_of_very_many_classes_is_cut_short_and_loses_no_node():
    fleet = copies(facts(changes.linked), 260)
    fleet |= {name: with_gpus(fleet[name], memory_mib=size) for size, name in enumerate(list(fleet)[:60])}
    shown = view(fleet)
    assert shown.conclusion == "60 of 260 differ from their peers:"
    assert shown.outliers[-1] == ("gpu[0051-0060]", "other differences")
    assert shown.omitted == "The other 11 classes: gpu[0050-0060]"


@pytest.mark.parametrize("node", [[], ["gpu0002"]], ids=["fleet", "node"])
def test_a_hostile_model_name_stays_text(tmp_path, node):
    fleet = copies(facts(changes.linked), 4)
    fleet["gpu0002"] = with_gpus(fleet["gpu0002"], 0, model=HOSTILE)
    write_facts(tmp_path, fleet.values())
    text = gresgen("show", tmp_path, *node, "--html", tmp_path / "page.html", env={"NO_COLOR": ""}).stdout
    assert AS_TEXT in text and "\x1b" not in text
    assert AS_TEXT in self_contained((tmp_path / "page.html").read_text()).text
    coloured = on_a_terminal("show", tmp_path, *node)
    assert "\x1b[1m" in coloured and "\x1b[2J" not in coloured
