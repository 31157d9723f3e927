"""The lines of nodes.conf: memory, the site's parameters, and lists that follow their nodes."""

import functools
import random
import re

import pytest
from msgspec.structs import replace

from gresgen.cluster.view import ClusterView, SlurmFiles
from gresgen.errors import GresgenError
from gresgen.formats.sources import Source
from gresgen.normalize.fleet import normalize, releases_of
from gresgen.render import render, render_unchecked
from gresgen.settings.site import Site
from gresgen.targets.rendering import NodeRenderError
from gresgen.targets.slurm.node_lines import node_lines
from gresgen.util.hostlist import expand
from tests.sim import catalog
from tests.support import facts_of, rendered


@functools.cache
def facts(machine):
    return facts_of(machine())


def nodes(hosts, machine=catalog.four_v100):
    return [replace(facts(machine), node=name) for name in expand(hosts)]


def parameters(**values):
    return {"slurm": {"node_parameters": values}}


def lines_of(fleet, settings):
    return dict(re.findall(r"^NodeName=(\S+) (.*)", rendered(fleet, settings)["slurm/nodes.conf"], re.MULTILINE))


@pytest.mark.parametrize(
    ("values", "site_sets_memory", "expected"),
    [
        ({}, False, ["RealMemory=255488"]),
        ({}, True, []),
        ({"RealMemory": None}, False, []),
        ({"realmemory": 1000}, False, ["realmemory=1000"]),
        ({"RealMemory": 1000}, True, ["RealMemory=1000"]),
    ],
)
def test_real_memory_comes_from_the_facts_unless_the_site_has_its_own(values, site_sets_memory, expected):
    fleet = normalize(nodes("g1"), Site(parameters(**values)))
    ((_, line),) = node_lines(fleet, fleet.classes, site_sets_memory)
    assert re.findall(r"(?i)realmemory=\S+", line) == expected


def test_facts_without_memory_give_no_real_memory():
    assert "RealMemory" not in lines_of([replace(facts(catalog.four_v100), memory_mib=None)], {})["volta01"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("RealMemory: auto", "RealMemory=auto must be a number of MiB"),
        ("Weight: -1", "Weight=-1 is not a number"),
        ("State: UP", "State=UP is not one of"),
        ("Port: 70000", "is not a port"),
        ("Wieght: 1", "did you mean weight"),
        ("ThreadsPerCore: null", "give a number"),
        ("NodeAddr: a[1-3]", "has 3 values for 2 nodes"),
        ("RestrictedCoresPerGPU: 1", "needs Slurm 24.05, and this is 22.05"),
    ],
)
def test_a_parameter_that_slurm_would_refuse_is_named_with_its_line(entry, message, tmp_path):
    path = tmp_path / "gresgen.yml"
    head = "slurm: {version: '22.05'}\noverrides:\n- nodes: g[1-2]\n  slurm:\n    node_parameters:\n"
    path.write_text(f"{head}      {entry}\n")
    with pytest.raises(GresgenError, match=rf"gresgen.yml:6: overrides\[0\].*{message}"):
        render(nodes("g[1-2]"), Site.read(path))


def test_a_key_of_a_later_slurm_passes_where_its_rule_is_ignored():
    assert "Novel=1" in lines_of(nodes("g1"), parameters(Novel=1) | {"lint": {"ignore": ["unknown-key"]}})["g1"]


@pytest.mark.parametrize("seed", range(20))
def test_each_node_keeps_its_values_however_the_lines_split(seed):
    rng = random.Random(seed)
    names = expand("g[8-12],a01,a1b")
    written = rng.sample(names, len(names))
    addresses, ports = [f"10.0.0.{n}" for n in rng.sample(range(8, 15), 7)], expand("[7001-7007]")
    override = {"nodes": written, **parameters(NodeAddr=",".join(addresses), port="7001-7007")}
    kinds = [catalog.four_v100, catalog.reversed_minors, catalog.no_gpus]
    fleet = [node for name in rng.sample(names, 6) for node in nodes(name, rng.choice(kinds))]
    text = rendered(fleet, {"overrides": [override]})["slurm/nodes.conf"]
    found = {}
    for line in ClusterView(SlurmFiles(nodes=Source("nodes.conf", text))).slurm_conf.node_lines:
        lists = line.lists_by_node()
        found |= {name: (lists["nodeaddr"][name], lists["port"][name]) for name in line.names}
    expected = dict(zip(written, zip(addresses, ports, strict=True), strict=True))
    assert found == {node.node: expected[node.node] for node in fleet}


def test_a_top_level_list_pairs_with_the_nodes_that_get_it():
    fleet = [*nodes("g[9,11-13]"), *nodes("g10", catalog.reversed_minors), *nodes("head", catalog.no_gpus)]
    settings = parameters(NodeAddr="10.0.0.[1-4]") | {"overrides": [{"nodes": "g12", **parameters(nodeaddr="other")}]}
    found = {hosts: re.search(r"(?i)nodeaddr=(\S+)", line)[1] for hosts, line in lines_of(fleet, settings).items()}
    assert found == {"g[9,11,13]": "10.0.0.[1,3-4]", "g10": "10.0.0.2", "g12": "other"}


def test_a_top_level_list_is_paired_over_the_fleet_when_only_some_nodes_are_written():
    fleet = normalize(nodes("g[1-3]"), Site(parameters(NodeAddr="a[1-3]")))
    ((hosts, line),) = node_lines(fleet, {kind: ["g3"] for kind in fleet.classes}, False)
    assert hosts == "g3" and " NodeAddr=a3 " in line


def test_a_top_level_list_of_another_length_is_refused_unless_the_fleet_is_partial():
    site, fleet = Site(parameters(NodeAddr="a[1-3]")), nodes("g[1,3]")
    with pytest.raises(NodeRenderError, match=r"has 3 values for 2 nodes\. Move it into an override"):
        render(fleet, site)
    partial = render_unchecked(fleet[:1], site, "slurm", releases_of(fleet, site), is_partial=True)
    assert "NodeAddr=a[1-3] " in partial.files[1].text


def test_an_overrides_parameters_give_a_node_without_gpus_a_line_and_none_of_the_fleets_gres():
    overrides = [{"nodes": "c1", **parameters(Weight=0)}, {"nodes": "c2", **parameters(Features=None)}]
    settings = {"slurm": {"gres": [{"name": "scratch", "count": 1}]}, "overrides": overrides}
    lines = lines_of(nodes("c[1-3]", catalog.no_gpus), settings)
    assert list(lines) == ["c1"] and lines["c1"].endswith("RealMemory=255488 Weight=0")


@pytest.mark.parametrize(
    ("threads", "slurm", "message"),
    [
        (4, {}, "would drain the node"),
        (1, {"version": "22.05"}, "can pin jobs far"),
        (1, {"cross_check": True}, "AutoDetect would find the wrong cores"),
    ],
)
def test_threads_that_would_harm_hold_the_node_back(threads, slurm, message):
    with pytest.raises(NodeRenderError, match=message):
        rendered(nodes("g1"), {"slurm": {"node_parameters": {"ThreadsPerCore": threads}, **slurm}})
