"""The faults of Torque, OpenPBS and the driver that the targets work round or refuse."""

import pytest
from msgspec.structs import replace

from gresgen.drift.compare import compare
from gresgen.facts.schema import Driver, GpuFacts, empty_facts
from gresgen.node.probe.nvidia import read_driver
from gresgen.node.shared.sysroot import Sysroot
from gresgen.render import render
from gresgen.settings.site import Site
from gresgen.targets import modprobe, openpbs
from gresgen.targets.rendering import NodeRenderError
from tests.sim.catalog import at
from tests.support import rendered

COUNT = {"NVreg_RmNvlinkBandwidthLinkCount": 8}


def node(name, minors=(0, 1), **driver):
    gpus = tuple(GpuFacts(pci=at(rank + 1), vendor="nvidia", minor=minor) for rank, minor in enumerate(minors))
    return replace(empty_facts(name), gpus=gpus, driver=Driver(**{"version": "580.65.06", **driver}))


def torque(*fleet, **settings):
    return render(fleet, Site({"targets": ["torque"], "torque": settings}), only="torque")


@pytest.mark.parametrize("minors", [(1, 2, 3), (0, 2)])
@pytest.mark.parametrize(
    "settings", [{}, {"version": "6.1.3", "cgroups": False}, {"version": "6.1.1", "cgroups": True}]
)
def test_torque_holds_back_only_a_node_with_a_gap_in_its_minors(minors, settings):
    with pytest.raises(NodeRenderError, match="pbsnodes -o") as refusal:
        torque(node("n1", minors), node("n2", (1, 0)), **settings)
    assert refusal.value.nodes == {"n1"}


def test_a_torque_that_counts_by_nvml_index_takes_a_gap():
    assert torque(node("n1", (1, 2, 3)), version="5.1.3", cgroups=False).warnings() == []


def test_drift_tells_a_gap_from_another_order():
    old, new = {name: node(name) for name in ("n1", "n2")}, {"n1": node("n1", (1, 0)), "n2": node("n2", (1, 2))}
    found = compare(old, new, Site({"targets": ["torque"], "torque": {"translate": True}})).findings
    assert [each.hostlist for each in found if each.kind == "refused"] == ["n2"]


@pytest.mark.parametrize("settings", [{"cgroups": True}, {"translate": True}, {"version": "5.1.3"}])
def test_torque_takes_minors_out_of_order_once_the_settings_decide(settings):
    assert torque(node("n2", (1, 0)), **settings).warnings() == []


def test_torque_without_the_translation_gets_no_script_for_jobs():
    rendering = torque(node("n2", (1, 0)), translate=False)
    assert not rendering.node_files and rendering.warnings() == []


@pytest.mark.parametrize(
    ("kind", "is_open"), [("Open Kernel Module for x86_64", True), ("x86_64 Kernel Module", False)]
)
def test_torque_says_that_it_sets_no_mode_under_the_open_module(kind, is_open, tmp_path):
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    (tmp_path / "proc/driver/nvidia/version").write_text(f"NVRM version: NVIDIA UNIX {kind}  580.65.06  Release\n")
    found = read_driver(Sysroot(str(tmp_path)))
    warnings = torque(node("n1", open_module=found["open_module"])).warnings()
    assert ["sets no compute mode" in warning for warning in warnings] == [True] * is_open


@pytest.mark.parametrize(
    ("theirs", "expected"),
    [("ncpus,mem", "ngpus,ncpus,mem"), ("ncpus, mem", "ngpus,ncpus, mem"), ("'ncpus, mem'", "'ncpus, mem, ngpus'")],
)
def test_openpbs_resources_in_any_quoting(theirs, expected):
    merged = openpbs.merge_sched_config(f"resources: {theirs}\r\n", 'resources: "ngpus"\n')
    assert merged == f"resources: {expected}\r\n" == openpbs.merge_sched_config(merged, 'resources: "ngpus"\n')


@pytest.mark.parametrize("settings", [{"nvlink_link_count": 8}, {"driver_options": COUNT}])
def test_a_link_count_comes_with_the_mode_that_makes_the_driver_read_it(settings):
    text = rendered([node("n1")], settings, "modprobe")[f"nodes/n1{modprobe.PATH}"]
    assert "nvidia NVreg_RmNvlinkBandwidth=LINKCOUNT\noptions nvidia NVreg_RmNvlinkBandwidthLinkCount=8\n" in text
    with pytest.raises(NodeRenderError, match="needs driver 565"):
        rendered([node("n1", version="470.57.02")], settings, "modprobe")


def test_a_link_count_beside_another_mode_is_said_to_be_ignored():
    rendering = render([node("n1")], Site({"nvlink_link_count": 8, "nvlink_bandwidth": "half"}), only="modprobe")
    assert "ignores the link count beside NVreg_RmNvlinkBandwidth=HALF" in rendering.warnings()[0]
