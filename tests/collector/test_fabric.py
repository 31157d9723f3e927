"""The fabric in the facts: from NVML, from captures, in the baseline, in drift and in show."""

import click
import pytest
from msgspec.structs import replace

from gresgen.captures import import_captures
from gresgen.drift.compare import compare
from gresgen.facts import baseline
from gresgen.facts.fabric import domain_of, with_fabrics, without_fabric
from gresgen.facts.schema import Fabric
from gresgen.plan.state import record
from gresgen.settings.site import Site
from gresgen.show import pages, terminal, views
from tests.sim.racks import STARTING, rack_facts, tray
from tests.support import CORPUS, facts_of, needs_corpus

CLUSTER = "11111111-1111-1111-1111-111111111111"
USUAL = Fabric(state="completed", cluster=CLUSTER, clique=32766, health="healthy", chassis="1820000000001", tray=2)
UNJOINED = Fabric(state="starting", chassis="1820000000001", tray=2)


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({}, USUAL),
        ({"health_summary": 2}, replace(USUAL, health="unhealthy")),
        ({"version": 2, "health_mask": 1}, replace(USUAL, health="limited")),
        ({"version": "!13"}, replace(USUAL, health=None)),
        (STARTING, UNJOINED),
        ({"status": 999}, replace(UNJOINED, state="failed")),
        ({"cluster": "0" * 32}, replace(USUAL, cluster=None, clique=None)),
        # As a real H100 and H200 in a virtual machine answer.
        ({"state": 0, "cluster": "0" * 32, "clique": 0, "health_mask": 0, "health_summary": 0}, None),
    ],
)
def test_nvml(answers, expected):
    facts = facts_of(tray(1, 3, **answers))
    assert ([gpu.fabric for gpu in facts.gpus], facts.faults) == ([expected] * 4, ())


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (
            "nvidia-smi-xml/nvidia-4xgb200.xml",
            replace(USUAL, cluster="00000001-0000-0000-0000-000000000001", clique=2, tray=4),
        ),
        ("nvidia-smi-q/gpud-8xh100.txt", Fabric(state="completed")),
        ("nvidia-smi-q/gls-8xh100.txt", Fabric(state="completed")),
        ("h200-vm/smi.txt", None),
        ("h200-vm/smi.xml", None),
    ],
)
@needs_corpus
def test_real_captures(path, expected):
    facts, _ = import_captures("n1", [CORPUS / path])
    assert {gpu.fabric for gpu in facts.gpus} == {expected}


def test_a_text_capture(tmp_path):
    (tmp_path / "q").write_text(
        "Attached GPUs : 1\nGPU 00000008:01:00.0\n  Platform Info\n    Chassis Serial Number : 1820000000001\n"
        f"    Tray Index : 2\n  Fabric\n    State : Completed\n    Status : Success\n    CliqueId : 32766\n"
        f"    ClusterUUID : {CLUSTER}\n    Health\n      Bandwidth : Degraded\n  Processes : None\n"
    )
    assert import_captures("n1", [tmp_path / "q"])[0].gpus[0].fabric == replace(USUAL, health="limited")


def having(fabric):
    return with_fabrics(rack_facts({1: 3})["r1t03"], [fabric] * 4)


@pytest.mark.parametrize("fresh", [UNJOINED, None, replace(UNJOINED, state="failed")])
def test_a_tray_that_has_not_joined_keeps_its_domain(fresh):
    decision = baseline.evaluate(having(USUAL), having(fresh))
    assert not decision.faults and domain_of(decision.facts) == (CLUSTER, 32766)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (None, USUAL, []),
        (UNJOINED, USUAL, []),
        (USUAL, UNJOINED, []),
        (USUAL, None, []),
        (USUAL, replace(USUAL, clique=7), [("tray-moved", True)]),
        (USUAL, replace(USUAL, cluster=None, clique=None), [("tray-moved", True)]),
        (USUAL, replace(USUAL, tray=9), [("tray-moved", False)]),
        (USUAL, replace(UNJOINED, state="failed"), [("fabric-degraded", True)]),
        (replace(USUAL, health="limited"), replace(USUAL, health="limited"), [("fabric-degraded", True)]),
        (replace(USUAL, health="limited"), USUAL, [("fabric-recovered", False)]),
    ],
)
def test_drift(old, new, expected):
    report = compare({"r1t03": having(old)}, {"r1t03": having(new)}, Site())
    assert [(finding.kind, finding.matters) for finding in report.findings] == expected


def test_show_groups_one_class_by_rack():
    fleet = rack_facts({1: 3, 2: 2})
    view = views.fleet_view(fleet.values(), Site())
    text = click.unstyle(terminal.fleet_text(view))
    assert "1 hardware class" in text and "No node differs" in text and "slurm.topology: block" in text
    assert "rack-1820000000002  r2t[01-02] (2 nodes)" in text and "rack-1820000000002" in pages.fleet_page(view)
    assert not views.fleet_view(fleet.values(), Site({"slurm": {"topology": "block"}})).racks_hint
    assert not views.fleet_view(list(map(without_fabric, fleet.values())), Site()).racks


def test_the_record_keeps_racks_in_one_group():
    entries = {
        name: record.NodeEntry(1, record.shared_facts(facts, ())) for name, facts in rack_facts({1: 3, 2: 2}).items()
    }
    text = record.encode(record.InstallRecord(entries, "key", settings={"key": {}}))
    assert text.count('"revision"') == 1 and record.decode(text, "record").nodes == entries
