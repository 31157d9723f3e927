"""The audit's verdicts, notes and reports."""

import json
import re

import jsonschema
import pytest

from gresgen.audit.report import AuditReport
from gresgen.common.ownership import MARK
from gresgen.errors import GresgenError
from gresgen.util.validation import schema_of
from tests.audit.sites import (
    A100,
    BASE,
    CGROUP_CONF,
    CONFINING,
    GRES_CONF,
    SLURM_CONF,
    V100,
    lines,
    node,
    node_lines,
    site,
    tree,
)
from tests.deploy.runs import audit
from tests.support import REPOSITORY, assert_expected

SCHEMA = REPOSITORY / "schemas/audit.schema.json"
# On a node with reversed minors: in the hardware's order; by minor with each file's cores; by minor with CUDA's.
RIGHT = lines("1 Cores=0-3", "0 Cores=4-7")
BY_FILE = lines("0 Cores=4-7", "1 Cores=0-3")
BY_CUDA = lines("0 Cores=0-3", "1 Cores=4-7")
TYPED = {"gres": "gpu:v100:1,gpu:a100:1", "models": (A100, V100), "cuda": "ok"}
SLOW_FIRST = TYPED | {"models": (V100, A100)}
SILENT = {"cuda": "missing"}
ORDERED = {"more_files": {"/etc/profile.d/cuda.sh": "export CUDA_DEVICE_ORDER=PCI_BUS_ID\n"}}


def judged(folder, gres_conf, confined=False, version="24.11", gres="gpu:2", more_files=None, **hardware):
    files = {SLURM_CONF: BASE + CONFINING + node_lines(gres), GRES_CONF: gres_conf, **(more_files or {})}
    files[CGROUP_CONF] = f"ConstrainDevices={'yes' if confined else 'no'}\n"
    cluster = site(folder, files, node("n1", **hardware), with_head=False)
    report = audit(cluster, settings={"slurm": {"version": version}})
    return report | {"summary": " ".join(report["summary"].split())}


@pytest.mark.parametrize(
    ("gres_conf", "options", "verdict", "words"),
    [
        (RIGHT, {}, "right", "Jobs are bound rightly."),
        (RIGHT, {"confined": True}, "right", "Each job runs on the GPU that it is given."),
        (BY_FILE, {}, "misbound", "the job runs on /dev/nvidia1, which is near the cores 0-3, not 4-7"),
        (BY_FILE, {"confined": True}, "harmless", "SLURM_JOB_GPUS"),
        (BY_FILE, {"confined": True, "version": "20.11"}, "misbound", "--gpu-bind"),
        (BY_CUDA, {}, "harmless", "ConstrainDevices=yes would bind them wrongly"),
        (BY_CUDA, {"confined": True}, "misbound", "But that card is near the cores 4-7, not 0-3"),
        (RIGHT, {"version": "20.11"}, "misbound", "the digits of the file's name"),
        (lines("[0-1]"), {}, "harmless", "each job has a GPU to itself"),
        (lines("[0-1]"), {}, "harmless", "There is no Cores="),
        (lines("0 Type=v100", "1 Type=a100"), TYPED, "misbound", "though the job asked for the Type v100"),
        (lines("0 Type=v100", "1 Type=a100"), TYPED | SILENT, "unknown", "which model is faster"),
        (lines("1 Type=v100", "0 Type=a100"), SLOW_FIRST, "misbound", "counts the fastest model first"),
        (lines("0 Type=a100", "1 Type=v100"), SLOW_FIRST | {"gres": "gpu:a100:1,gpu:v100:1"}, "harmless", "default"),
        (lines("0 Type=v100", "1 Type=a100"), TYPED | ORDERED, "misbound", "though the job asked for the Type v100"),
        (lines("0 Type=v100", "1 Type=a100"), TYPED | {"confined": True}, "harmless", "confined"),
        (lines("0 Type=a100", "1 Type=v100"), TYPED | {"confined": True}, "misbound", "asked for the Type v100"),
        (lines("0"), {"gres": "gpu:1", "confined": True}, "misbound", "stays open to every job"),
        (lines("1"), {"gres": "gpu:1", "confined": True}, "harmless", "does not list every GPU"),
        ("AutoDetect=nvml\n", {}, "right", "bound rightly"),
        ("AutoDetect=nvidia\n", {}, "misbound", "counts by PCI address, and its GPU 0 is /dev/nvidia1"),
        ("AutoDetect=nvidia\n", {"confined": True}, "harmless", "confined"),
        (lines("0"), {}, "broken", "drains the node"),
        ("Name=gpu Fiel=/dev/nvidia0\n", {}, "broken", "gres.conf:1"),
        ("Name=gpu File=/dev/site/gpu[0-1]\n", {}, "unknown", "No GPU node was judged"),
        (RIGHT, {"nvml": "mismatch"}, "unknown", "It has a fault"),
    ],
)
def test_the_verdict_follows_what_happens_to_jobs(tmp_path, gres_conf, options, verdict, words):
    report = judged(tmp_path, gres_conf, **options)
    assert (report["nodes"], report["passed"]) == ({"n1": verdict}, verdict in ("right", "harmless"))
    assert words in report["summary"]


@pytest.mark.parametrize(
    ("gres_conf", "named"),
    [(RIGHT, ""), (BY_FILE, "adopt rollout"), (f"# {MARK}\n{BY_FILE}", "site"), ("Name=gpu Fiel=/dev/nvidia0\n", "")],
)
def test_it_names_the_playbooks_that_mend_a_wrong_binding(tmp_path, gres_conf, named):
    report = judged(tmp_path, gres_conf)
    assert re.findall(r"gresgen\.gpu\.(\w+)", report["summary"]) == named.split()
    assert ("[what to do] n1" in report["summary"]) == (not report["passed"])


def test_it_names_the_release_that_would_break_a_node(tmp_path):
    report = judged(tmp_path, lines("1 Cores=0-1", "0 Cores=4-5"), version="22.05")
    assert report["passed"] and "[later Slurm] n1 From Slurm 24.11: The controller drains" in report["summary"]


@pytest.mark.parametrize(
    ("options", "is_noted"),
    [
        ({}, True),
        ({"confined": True}, False),
        ({"models": (A100, A100)}, False),
        (ORDERED, True),
    ],
)
def test_cudas_order_is_named_only_where_it_matters(tmp_path, options, is_noted):
    report = judged(tmp_path, RIGHT, **{"models": (V100, A100)} | options)
    assert ("CUDA_DEVICE_ORDER" in report["summary"]) == is_noted


def test_each_host_is_judged_by_the_files_that_it_reads(tmp_path):
    files = {SLURM_CONF: BASE + node_lines(names="n[1-4]"), GRES_CONF: RIGHT}
    cluster = site(tmp_path, files, node("n1"), node("n2"), node("n3"))
    cluster.seed("n2", GRES_CONF, BY_FILE)
    cluster.seed("n2", SLURM_CONF, files[SLURM_CONF] + "# <b>`x`\n")
    report = audit(cluster, "head,n1,n2")
    assert report["nodes"] == {"head": "no-gpus", "n1": "right", "n2": "misbound", "n3": "unknown", "n4": "unknown"}
    for words in ("2 versions of slurm.conf, on: head,n1; n2", "not in this run", "no host of the inventory"):
        assert words in report["summary"]
    del report["summary"]
    jsonschema.validate(report, json.loads(SCHEMA.read_text()))


def test_a_configless_node_is_judged_by_the_controllers_files(tmp_path):
    cluster = site(tmp_path, {})
    cluster.seed("head", SLURM_CONF, f"{BASE}SlurmctldParameters=enable_configless\n{node_lines()}")
    cluster.seed("head", GRES_CONF, BY_FILE)
    assert audit(cluster)["nodes"]["n1"] == "misbound"
    with pytest.raises(GresgenError, match="gresgen_slurm_dir"):
        audit(cluster, "n1")


def test_text_from_a_file_stays_text(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: BASE + node_lines(), GRES_CONF: "Name=gpu <b>`x=1\n"}, with_head=False)
    for name, quoted in (("a.html", "&lt;b&gt;"), ("a.md", "`` /etc/slurm/gres.conf:1")):
        audit(cluster, report=tmp_path / name)
        assert quoted in (tmp_path / name).read_text()


def test_the_playbook_fails_on_a_wrong_binding_and_writes_only_its_report(tmp_path):
    files = {SLURM_CONF: BASE + node_lines(names="n[1-2]"), GRES_CONF: BY_FILE}
    cluster = site(tmp_path, files, node("n1"), node("n2"))
    cluster.take_down("n2")
    before = tree(cluster)
    outcome = cluster.play(playbook="gresgen.gpu.audit", status=2, audit_report="audit.txt")
    assert "[bound wrongly] n1" in outcome.text and "[not judged] n2 It did not answer." in outcome.text
    assert (tmp_path / "audit.txt").read_text() in outcome.raw
    assert tree(cluster) == before and not cluster.facts.exists()


def test_the_published_schema_is_that_of_the_type():
    assert_expected(SCHEMA, json.dumps(schema_of(AuditReport), indent=2) + "\n")
