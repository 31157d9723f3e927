"""topology.conf from the fabric, and lint's comparison of a hand-written one."""

import random
import re

import pytest
from msgspec.structs import replace

from gresgen import api
from gresgen.errors import GresgenError
from gresgen.facts.fabric import with_fabrics
from gresgen.render import render
from gresgen.settings.site import Site
from tests.sim.racks import rack_facts


def files(fleet, overrides=(), **slurm):
    site = Site({"slurm": {"topology": "block", **slurm}, "overrides": list(overrides)})
    return {file.path: file.text for file in render(fleet, site, "slurm").files}


def values(key, fleet, **slurm):
    return re.findall(rf"(?m)^[^#\n]*\b{key}=(\S+)", files(fleet, **slurm)["slurm/topology.conf"])


def changed(facts, **fabric):
    return with_fabrics(facts, [replace(gpu.fabric, **fabric) for gpu in facts.gpus])


@pytest.mark.parametrize(
    ("slurm", "sizes"),
    [
        ({"version": "24.11"}, "17"),
        ({}, "17"),
        ({"version": "25.05"}, "18"),
        ({"version": "24.11", "block_sizes": [18, 36]}, "17,34"),
        ({"version": "24.11", "block_sizes": [16, 64]}, "16,64"),
    ],
)
def test_sizes_that_the_release_accepts(slurm, sizes):
    assert values("BlockSizes", rack_facts({1: 18, 2: 17}).values(), **slurm) == [sizes]


@pytest.mark.parametrize("seed", range(5))
def test_names_and_order_outlast_any_trays(seed):
    rng, fleet = random.Random(seed), list(rack_facts({1: 4, 2: 4, 3: 4}).values())
    left = [replace(facts, node=f"n{number}") for number, facts in enumerate(rng.sample(fleet, 9))]
    assert values("BlockName", left) == values("BlockName", fleet) == [f"rack-182000000000{n}" for n in (1, 2, 3)]


def test_racks_fold_in_gres_conf_and_borrowed_nodes_get_no_block():
    out = files(rack_facts({1: 2, 2: 2}).values(), [{"nodes": "spare", "like": "r1t01"}])
    assert "NodeName=r1t[01-02],r2t[01-02]" in out["slurm/gres.conf"] and "spare" in out["slurm/nodes.conf"]
    assert "spare" not in out["slurm/topology.conf"]


def test_cliques_of_one_chassis_and_a_serial_that_is_no_word():
    first, second = (changed(facts, chassis="a b\nX=1") for facts in rack_facts({1: 2}).values())
    assert values("BlockName", [first, changed(second, clique=7)]) == ["rack-abX1-7", "rack-abX1-32766"]


def test_lone_machines_are_no_block():
    lone = [changed(facts, cluster=None, clique=None) for facts in rack_facts({1: 2}).values()]
    assert "slurm/topology.conf" not in files(lone)


@pytest.mark.parametrize(
    ("slurm", "said"),
    [
        ({"version": "23.11"}, "need Slurm 24.05"),
        ({"version": "24.11", "topology_file": "topology.yaml"}, "need Slurm 25.05"),
        ({"block_sizes": [18, 54]}, "power of two"),
        ({"overrides": [{"nodes": "r1t01", "slurm": {"topology": None}}]}, "whole cluster"),
    ],
)
def test_settings_that_cannot_work(slurm, said):
    with pytest.raises(GresgenError, match=said):
        files(rack_facts({1: 2}).values(), **slurm)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("conf", "blockname=a\tnodes=r1t[01-02]\r\nBlockName=b Nodes=r2t[01-02]\r\n", set()),
        ("conf", "SwitchName=s Nodes=r1t01,r2t01\n", set()),
        ("conf", "BlockName=a Nodes=r1t[01-02],r2t01\n", {("block-spans-racks", 1)}),
        ("conf", "#\nBlockName=a Nodes=r1t01\n", {("block-lacks-nodes", 2)}),
        ("conf", "BlockName=a Nodes=r1t[01-02]\nBlockName=b Nodes=r1t[01-02]\n", {("node-in-two-blocks", 2)}),
        (
            "yaml",
            "- topology: t\n  block:\n    blocks:\n    - block: a\n      nodes: r1t[01-02],r2t01\n",
            {("block-spans-racks", 4)},
        ),
        ("conf", "BlockName=a\xa0Nodes=r1t[01-02]\n", {("odd-character", 1)}),
        ("conf", "BlockName=a Nodes=r1t[01-02]\nBlockSizes=2, 4\n", {("syntax", 2)}),
        ("yaml", "- {topology: t, flat: true}\n- block: 3\n", {("topology-yaml-invalid", 2)}),
        ("yaml", "- topology: t\n  Block: {}\n", {("topology-yaml-invalid", 1)}),
        ("yaml", "- topology: t\n  block: {}\n  flat: true\n", {("topology-yaml-invalid", 1)}),
        ("yaml", "- topology: t\n\tflat: true\n", {("topology-yaml-invalid", 2)}),
    ],
)
def test_lint_compares_a_hand_written_file_with_the_fabric(tmp_path, name, text, expected):
    (tmp_path / f"topology.{name}").write_text(text)
    findings = api.lint([tmp_path], rack_facts({1: 2, 2: 2})).findings
    assert {(finding.rule.id, finding.lines[0]) for finding in findings} == expected
