"""Slurm's blocks in a play. tests/real_slurm/test_blocks.py has real Slurm judge such files."""

import re
import shutil

import pytest
import yaml

from gresgen.facts import store
from gresgen.normalize.fleet import normalize
from gresgen.plan.compare import Comparison
from gresgen.plan.remove.fleet import holds_for_topology
from gresgen.plan.state.slurm_copy import SlurmCopy
from tests.deploy.runs import play
from tests.plays.harness import Cluster
from tests.sim.catalog import no_gpus
from tests.sim.racks import STARTING, rack_facts, tray

CONF, YAML = "/etc/slurm/topology.conf", "/etc/slurm/topology.yaml"
PLUGIN = "TopologyPlugin=topology/block\n"
SLURM_CONF = (
    "ClusterName=c\nSlurmctldHost=head\nSelectType=select/cons_tres\nSlurmctldParameters=enable_configless\n"
    "Include nodes.conf\nPartitionName=all Nodes=ALL\n"
)
RACK1, RACK2 = "rack-1820000000001", "rack-1820000000002"
OURS = [f"BlockName={RACK1} Nodes=r1t[01-03]", f"BlockName={RACK2} Nodes=r2t[01-03]", "BlockSizes=3"]
SITES = "BlockName=west Nodes=r2t[01-03]\nBlockName=east Nodes=r1t[01-03]\nBlockSizes=3\n"


def settings(version="24.11", **slurm):
    return {"slurm": {"topology": "block", "version": version, **slurm}}


def site(folder, more=PLUGIN, files=None):
    """A configless controller and one tray as hosts. The other trays are known by their facts alone."""
    cluster = Cluster(folder, no_gpus(), tray(1, 1))
    for path, text in {"/etc/slurm/slurm.conf": SLURM_CONF + more, **(files or {})}.items():
        cluster.seed("head", path, text)
    add_facts(cluster, {1: 3, 2: 3})
    return cluster


def add_facts(cluster, sizes):
    cluster.facts.mkdir(exist_ok=True)
    for facts in rack_facts(sizes).values():
        store.write(cluster.facts, facts)


def lines(cluster):
    return re.findall(r"(?m)^[^#\n].*", cluster.file("head", CONF).read_text())


@pytest.fixture
def working(tmp_path):
    cluster = site(tmp_path)
    play(cluster, settings=settings())
    return cluster


def test_the_first_play_writes_blocks_and_prints_the_line(tmp_path):
    cluster = site(tmp_path, more="")
    run = play(cluster, settings=settings())
    assert lines(cluster) == OURS and f"r2t[01-03]: from no block to {RACK2}" in run.text
    assert "Add `TopologyPlugin=topology/block` to slurm.conf" in run.text
    assert cluster.file("head", "/etc/slurm/slurm.conf").read_text() == SLURM_CONF


def test_a_starting_fabric_keeps_its_block_from_an_empty_folder(working):
    shutil.rmtree(working.facts)
    working.put(tray(1, 1, **STARTING))
    run = play(working, settings=settings())
    assert (lines(working), run.changed, run.fleet["plan"]) == (OURS, set(), "")


def test_a_retired_tray_lowers_the_size_that_would_end_the_controller(working):
    store.retire(working.facts, "r2t01")
    run = play(working, "head", settings={"slurm": {"version": "24.11"}}, failed=["head"])
    assert "block-too-small" in run.text and lines(working) == OURS
    play(working, "head", settings=settings())
    assert lines(working) == [OURS[0], f"BlockName={RACK2} Nodes=r2t[02-03]", "BlockSizes=2"]


def test_a_move_that_lowers_the_size_needs_consent(working):
    working.put(tray(2, 9, name="r1t01"))
    assert "from 3 to 2" in play(working, settings=settings(), failed=["r1t01"]).text
    assert lines(working) == OURS
    play(working, settings=settings(), allow="topology")
    moved = [f"BlockName={RACK1} Nodes=r1t[02-03]", f"BlockName={RACK2} Nodes=r1t01,r2t[01-03]", "BlockSizes=2"]
    assert lines(working) == moved


def test_a_tray_that_was_down_stays_in_a_rack_that_got_a_new_clique(working):
    working.put(tray(1, 1, clique=7))
    working.put(tray(1, 2, clique=7))
    assert "blocks" not in play(working, settings=settings("25.05")).fleet["plan"]
    assert lines(working) == OURS


def test_a_short_new_rack_waits_only_where_the_release_needs_it(working):
    add_facts(working, {3: 1})
    assert "r3t01\n  its new place would lower" in play(working, "head", settings=settings()).text
    assert lines(working) == OURS
    play(working, "head", settings=settings("25.05"))
    assert lines(working) == [*OURS[:2], "BlockName=rack-1820000000003 Nodes=r3t01", "BlockSizes=3"]


def test_a_sites_file_needs_the_flag_and_keeps_names_order_and_other_nodes(tmp_path):
    theirs = f"BlockName=cpus Nodes=c[1-3]\n{SITES}"
    cluster = site(tmp_path, f"{PLUGIN}NodeName=c[1-3]\n", {CONF: theirs})
    run = play(cluster, "head", settings=settings(), failed=["head"])
    assert "gresgen_replace_foreign" in run.text and cluster.file("head", CONF).read_text() == theirs
    play(cluster, "head", settings=settings(), replace_foreign=True)
    assert lines(cluster) == theirs.splitlines()


@pytest.mark.parametrize(
    ("more", "theirs", "said"),
    [
        (PLUGIN, SITES.replace("=3\n", "=3,6\n"), "set slurm.block_sizes: [3,6]"),
        (PLUGIN, SITES.replace("r1t[01-03]", "r1t[01-03],gone"), "gone in the block east"),
        (PLUGIN, "BlockName=all Nodes=r1t[01-03],r2t[01-03]\nBlockSizes=3\n", "r2t[01-03] in the block all"),
        (PLUGIN, "BlockName=a Nodes=r1t[01-\n", "cannot be read"),
        ("", "SwitchName=leaf Nodes=r1t01\n", "SwitchName=leaf"),
        ("TopologyPlugin=topology/tree\n", "SwitchName=leaf Nodes=r1t01\n", "would exit on blocks"),
    ],
)
def test_nothing_of_a_sites_file_is_lost_unnamed(tmp_path, more, theirs, said):
    cluster = site(tmp_path, more, {CONF: theirs})
    run = play(cluster, "head", settings=settings(), replace_foreign=True, failed=["head"])
    assert said in run.text and cluster.file("head", CONF).read_text() == theirs


def test_the_output_folder_keeps_the_slurm_files_that_the_controller_keeps(tmp_path):
    cluster, out = site(tmp_path), tmp_path / "out"
    play(cluster, "head", settings=settings(), dest=str(out))
    before = {path.name: path.read_text() for path in (out / "slurm").iterdir()}
    cluster.seed("head", CONF, before["topology.conf"] + "BlockName=a Nodes=r1t[01-\n")
    add_facts(cluster, {1: 3, 2: 3, 3: 3})
    run = play(cluster, "head", settings=settings(), dest=str(out), failed=["head"])
    assert "no Slurm file is changed" in run.text
    assert {path.name: path.read_text() for path in (out / "slurm").iterdir()} == before
    cluster.seed("head", CONF, before["topology.conf"])
    play(cluster, "head", settings={"slurm": {"version": "24.11"}}, dest=str(out))
    assert (out / "slurm/topology.conf").read_text() == cluster.file("head", CONF).read_text()


def test_no_block_names_a_node_without_a_line(tmp_path):
    cluster = site(tmp_path)
    cluster.seed("head", "/etc/slurm/slurm.conf", SLURM_CONF.replace("Include nodes.conf\n", "NodeName=c1\n"))
    run = play(cluster, "head", settings=settings())
    assert not cluster.file("head", CONF).exists() and "slurm.conf has none of the racks' nodes" in run.text


def test_a_sites_yaml_keeps_its_other_topologies(tmp_path):
    tree = {"topology": "ib", "cluster_default": True, "tree": {"switches": [{"switch": "s", "nodes": "r1t01"}]}}
    cluster = site(tmp_path, "", {YAML: yaml.safe_dump([tree])})
    run = play(cluster, "head", settings=settings("25.05"), replace_foreign=True)
    blocks = [{"block": RACK1, "nodes": "r1t[01-03]"}, {"block": RACK2, "nodes": "r2t[01-03]"}]
    ours = {"topology": "nvlink", "block": {"block_sizes": [3], "blocks": blocks}}
    assert yaml.safe_load(cluster.file("head", YAML).read_text()) == [tree, ours]
    assert "Add `Topology=nvlink`" in run.text and not cluster.file("head", CONF).exists()
    assert not play(cluster, "head", settings=settings("25.05")).changed


@pytest.mark.parametrize(
    ("more", "earlier", "code", "said"),
    [
        (PLUGIN, None, "topology-needed", "slurm.conf:7 needs"),
        (PLUGIN, "SwitchName=s Nodes=n1\n", "daemon-would-exit", "is not a key"),
        ("", None, None, None),
    ],
)
def test_a_removal_leaves_no_plugin_without_its_blocks(more, earlier, code, said):
    texts = {"/etc/slurm/slurm.conf": SLURM_CONF + more, "/etc/slurm/nodes.conf": "", CONF: SITES}
    before = SlurmCopy("/etc/slurm", None, texts, {})
    holds = holds_for_topology(Comparison(before, before.with_texts({CONF: earlier}), normalize([])))
    assert [(hold.cause.code, said in hold.describe()) for hold in holds] == [(code, True)] * bool(code)


def test_a_node_with_its_own_files_gets_the_same_blocks_and_so_does_the_output_folder(tmp_path):
    cluster = site(tmp_path)
    cluster.seed("r1t01", "/etc/slurm/slurm.conf", SLURM_CONF + PLUGIN)
    cluster.seed("head", CONF, SITES)
    play(cluster, settings=settings(), replace_foreign=True, dest=str(tmp_path / "out"))
    copies = (cluster.file("head", CONF), cluster.file("r1t01", CONF), tmp_path / "out/slurm/topology.conf")
    assert len({path.read_text() for path in copies}) == 1 and lines(cluster) == SITES.splitlines()


def test_blocks_in_use_stay_the_default_in_topology_yaml(working):
    play(working, "head", settings=settings("25.05", topology_file="topology.yaml"))
    (topology,) = yaml.safe_load(working.file("head", YAML).read_text())
    assert (topology["topology"], topology["cluster_default"], len(topology["block"]["blocks"])) == ("default", True, 2)
