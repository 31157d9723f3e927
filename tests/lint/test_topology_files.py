"""Lint and the audit on the topology files that can stop a daemon. tests/real_slurm gives the same files to Slurm."""

import pytest

from gresgen import api
from tests.audit.sites import BASE, GRES_CONF, SLURM_CONF, lines, node_lines, site
from tests.deploy.runs import audit, play
from tests.lint.linting import write
from tests.lint.trees import EVERY, LEAF, TREE, TREES, YAML_CASES, slurm_conf


def judged(folder, files, version="26.05"):
    """The rules of the errors and of the warnings, and the names of the files that count as checked."""
    result = api.lint([write(folder, files)], slurm_version=version)
    errors, warnings = (
        {each.rule.id for each in result.findings if each.rule.severity == severity}
        for severity in ("error", "warning")
    )
    return errors, warnings, {path.rpartition("/")[2] for path in result.files}


@pytest.mark.parametrize("case", TREES)
def test_a_tree_is_an_error_just_on_the_releases_that_exit(tmp_path, case):
    text, rule, exiting = TREES[case]
    for version in EVERY:
        found = judged(tmp_path, {"slurm.conf": slurm_conf(), "topology.conf": text}, version)
        assert found == ({rule} if version in exiting else set(), set(), {"slurm.conf", "topology.conf"}), version


@pytest.mark.parametrize("case", YAML_CASES)
def test_topology_yaml_and_the_keys_that_name_its_parts(tmp_path, case):
    text, of_nodes, of_partition, rule = YAML_CASES[case]
    files = {"slurm.conf": slurm_conf("", of_nodes, of_partition), "topology.yaml": text}
    assert judged(tmp_path, files)[0] == {rule} - {None}


@pytest.mark.parametrize(
    ("plugin", "name", "text", "version", "warning"),
    [
        ("", "topology.conf", "not a statement\n", "24.11", "file-unread"),
        ("", "topology.conf", "BlockName=a Nodes=g1\nBlockName=a Nodes=g2\n", "24.11", "blocks-unused"),
        ("", "topology.yaml", "- [", "24.11", "file-unread"),
        ("ring", "topology.conf", "RingName=r Nodes=g[1-4]\n", "26.05", "topology-unchecked"),
        ("", "topology.yaml", f"{TREE}- topology: r\n  ring: {{rings: []}}\n", "26.05", "topology-unchecked"),
    ],
)
def test_a_file_that_is_not_read_or_not_known_gives_no_error_and_does_not_count(
    tmp_path, plugin, name, text, version, warning
):
    files = {"slurm.conf": slurm_conf(plugin), name: text}
    assert judged(tmp_path, files, version) == (set(), {warning}, {"slurm.conf"})


def test_before_25_05_topology_conf_counts_and_not_topology_yaml(tmp_path):
    files = {"slurm.conf": slurm_conf(), "topology.conf": LEAF * 2, "topology.yaml": TREE}
    assert [judged(tmp_path, files, version)[0] for version in ("24.11", "25.05")] == [{"switch-defined-twice"}, set()]


def test_a_copy_of_the_folder_may_lack_the_file(tmp_path):
    assert judged(tmp_path, {"slurm.conf": slurm_conf(of_partition="Topology=net")})[:2] == (
        set(),
        {"include-elsewhere"},
    )


@pytest.mark.parametrize(
    ("in_slurm_conf", "tree", "verdict", "words"),
    [
        ("TopologyPlugin=topology/tree", LEAF, "right", "Jobs are bound rightly"),
        ("TopologyPlugin=topology/tree", TREES["an undefined child"][0], "broken", "[switch-undefined]"),
        ("TopologyPlugin=topology/tree", None, "broken", "reads topology.conf, and there is no such file"),
        ("TopologyPlugin=topology/tree", "#\n", "right", "From Slurm 25.11: A Slurm daemon exits"),
        ("PartitionName=near Nodes=n1 Topology=net", None, "broken", "there is no topology net"),
        ("", LEAF * 2, "right", "Jobs are bound rightly"),
    ],
)
def test_the_audit_reads_them_too(tmp_path, in_slurm_conf, tree, verdict, words):
    files = {SLURM_CONF: f"{BASE}{in_slurm_conf}\n{node_lines()}", GRES_CONF: lines(1, 0)}
    cluster = site(tmp_path, files | ({"/etc/slurm/topology.conf": tree} if tree else {}), with_head=False)
    report = audit(cluster, settings={"slurm": {"version": "25.05"}})
    assert (report["nodes"]["n1"], words in " ".join(report["summary"].split())) == (verdict, True), report["summary"]


@pytest.mark.parametrize(("plugin", "failed"), [("TopologyPlugin=topology/tree", ["head", "n1"]), ("", [])])
def test_no_play_asks_for_a_restart_that_the_controller_would_not_survive(tmp_path, plugin, failed):
    files = {SLURM_CONF: f"{BASE}{plugin}\n{node_lines()}", GRES_CONF: lines("0 Cores=4-7", "1 Cores=0-3")}
    cluster = site(tmp_path, files | {"/etc/slurm/topology.conf": TREES["an undefined child"][0]})
    settings = {"slurm": {"version": "24.11", "typed": False}}
    run = play(cluster, settings=settings, replace_foreign=True, failed=failed)
    is_kept = cluster.file("n1", GRES_CONF).read_text() == files[GRES_CONF]
    assert is_kept == ("[switch-undefined]" in run.text) == bool(failed)
