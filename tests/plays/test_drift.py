"""The playbook gresgen.gpu.drift."""

import dataclasses
import json

import pytest

from tests.drift.changes import CHANGES
from tests.plays.harness import Cluster
from tests.sim import catalog
from tests.sim.machine import another

DRIFT = "gresgen.gpu.drift"


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path, catalog.no_gpus(), catalog.lsf_exclusive(), catalog.reversed_minors())
    cluster.play()
    return cluster


def findings(cluster):
    return json.loads((cluster.folder / "report.json").read_text())["findings"]


def test_each_kind_of_change_is_found_with_its_action_and_nothing_is_changed(tmp_path):
    changes = {f"node{number:02}": change for number, change in enumerate(CHANGES)}
    cluster = Cluster(tmp_path, *(another(change.before(), name) for name, change in changes.items()))
    cluster.play()
    for name, change in changes.items():
        cluster.put(another(change.after(), name))
    before = cluster.snapshot()
    cluster.play(playbook=DRIFT, drift_report="report.json", timeout=3, status=2)
    found = {(node, finding["kind"], finding["action"]) for finding in findings(cluster) for node in finding["nodes"]}
    assert {(name, change.kind, change.action) for name, change in changes.items()} - found == set()
    assert cluster.snapshot() == before


def test_a_driver_change_alone_passes_and_an_unreachable_node_is_unknown(cluster):
    cluster.put(dataclasses.replace(catalog.reversed_minors(), driver="570.86.15"))
    cluster.take_down("head")
    outcome = cluster.play(playbook=DRIFT, drift_report="report.json")
    assert "570.86.15" in outcome.text and outcome.changed == set()
    assert json.loads((cluster.folder / "report.json").read_text())["unknown"] == ["head"]


def test_an_edited_file_is_drift_that_matters(cluster):
    with cluster.file("head", "/etc/slurm/gres.conf").open("a") as file:
        file.write("AutoDetect=nvml\n")
    assert "/etc/slurm/gres.conf" in cluster.play(playbook=DRIFT, drift_report="report.json", status=2).text
    assert [(finding["kind"], finding["nodes"]) for finding in findings(cluster)] == [("stale-files", ["head"])]


def test_it_fails_if_no_host_answers(cluster):
    cluster.take_down("lsf01")
    assert "no host answered" in cluster.play("--limit", "lsf01", playbook=DRIFT, status=2).text


def test_it_fails_if_only_the_head_answers(cluster):
    for name in ("lsf01", "reversed01"):
        cluster.take_down(name)
    assert "lsf01,reversed01: these GPU nodes could not be checked" in cluster.play(playbook=DRIFT, status=2).text


def test_nodes_outside_the_limit_are_unknown_and_not_gone(cluster):
    assert "2 unknown" in cluster.play("--limit", "lsf01", playbook=DRIFT, drift_report="report.json").text
    assert findings(cluster) == []
