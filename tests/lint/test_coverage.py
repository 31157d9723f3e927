"""Lint says what it judged, finds the facts of a node under its other name, and reports silent faults."""

import json

import pytest

from gresgen import api
from gresgen.errors import GresgenError
from gresgen.lint import report
from gresgen.lint.json_report import as_json
from gresgen.util.host_names import pair_spellings
from tests.lint.cases import BASE, FIRST, SECOND, edit, pair, setting
from tests.lint.linting import lint, write
from tests.rig.scenario import slurm_on
from tests.support import RELEASES, facts_of

SLURMD_C = """\
NodeName=g1 CPUs=16 Boards=1 SocketsPerBoard=2 CoresPerSocket=8 ThreadsPerCore=1 RealMemory=64000 Gres=gpu:nvidia_a40:1
Found gpu:nvidia_a40:1 with Autodetect=nvml (Substring of gpu name may be used instead)
UpTime=1-02:03:04
"""


def result_of(folder, files, name="n1", version=None):
    machine = pair()
    machine.name = name
    return api.lint([write(folder, files)], {name: facts_of(machine)}, slurm_version=version)


def rules_in(findings):
    return [finding.rule.id for finding in findings]


def test_the_summary_and_the_json_give_the_coverage(tmp_path):
    result = result_of(tmp_path, {name: text.replace("n1", "n[1-16]") for name, text in BASE.items()}, version="24.11")
    assert (
        report.summary(result) == "0 errors, 0 warnings in 2 files, for Slurm 24.11; hardware checked on 1 of 16 nodes"
    )
    written = json.loads(as_json(result))
    assert (written["slurm_version_assumed"], written["nodes"], written["nodes_checked"]) == (False, 16, 1)


@pytest.mark.parametrize(("files", "name"), [(BASE, "other"), (edit("nvidia1", "nvidia0"), "n1")])
def test_a_node_that_was_not_compared_does_not_count(files, name, tmp_path):
    summary = report.summary(result_of(tmp_path, files, name))
    assert "hardware checked on 0 of 1 node\nGPU order and cores went unchecked" in summary


@pytest.mark.parametrize(("in_files", "in_facts"), [("n1.example.org", "n1"), ("n1", "n1.example.org")])
def test_full_and_short_names_match(in_files, in_facts, tmp_path):
    wrong = edit(FIRST + SECOND, SECOND + FIRST) | {"server_priv/nodes": "n1 np=12 gpus=1\n"}
    result = result_of(tmp_path, {name: text.replace("n1", in_files) for name, text in wrong.items()}, in_facts)
    assert {"gpu-order", "torque-gpu-count"} <= set(rules_in(result.findings))
    assert "node-left-out" not in rules_in(result.findings)
    assert (result.nodes, result.nodes_checked) == (1, 1)


@pytest.mark.parametrize(
    ("written", "known"),
    [(["a.x"], ["a.y"]), (["a.x", "a.y"], ["a"]), (["a"], ["a.x", "a.y"]), (["a", "a.x"], ["a"]), (["a.x"], ["b"])],
)
def test_names_that_may_be_different_hosts_do_not_match(written, known):
    assert pair_spellings(written, known) == {}


@pytest.mark.parametrize(
    "text", [SLURMD_C, SLURMD_C.replace("Found", "#"), "Our GPUs\nare set up with\nName=gpu File=/dev/nvidia0\n"]
)
def test_a_file_that_only_quotes_slurms_keys_is_of_unknown_kind(text, tmp_path):
    with pytest.raises(GresgenError, match="cannot tell what kind of file this is"):
        api.lint([write(tmp_path, {"pasted.txt": text}) / "pasted.txt"])


def test_memory_is_scheduled_by_default_on_the_nodes_of_a_partition(tmp_path):
    files = setting("NodeName=login\nPartitionName=p Nodes=n1")
    (finding,) = lint(tmp_path, files, "22.05")
    assert (finding.rule.id, finding.lines) == ("memory-unset", (9,))
    assert lint(tmp_path, edit(" Gres=", " RealMemory=9000 Gres=", base=files), "22.05") == []


@pytest.mark.parametrize("links", ["-1,,4", "-1,4,", ",-1,4"])
def test_an_empty_item_in_links_is_a_column(links, tmp_path):
    assert rules_in(lint(tmp_path, edit("-1,4", links), "22.05")) == ["links-too-long"]
    assert rules_in(lint(tmp_path, edit("-1,4", links), "21.08")) == ["links-inconsistent"]


@pytest.mark.parametrize("release", [RELEASES[1], RELEASES[-1]])
def test_real_slurm_counts_an_empty_link_resets_cpus_and_assumes_one_mebibyte(release):
    nodes = "GresTypes=gpu\nNodeName=n1 CPUs=32 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres=gpu:a100:2\n"
    with slurm_on(pair(), release) as slurm:
        slurm.configure({"gres.conf": FIRST.replace("-1,4", "-1,4,") + SECOND, "nodes.conf": nodes})
        assert slurm.start() == "drained"
        shown = slurm.run("scontrol", "show", "node", "n1").stdout.split()
    assert {"CPUTot=16", "RealMemory=1"} <= set(shown)
