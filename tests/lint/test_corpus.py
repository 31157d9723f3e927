"""Cases observed with real Slurm, Slurm's own merge cases, and real sites' files."""

import json
import re

import pytest

from gresgen.cluster import merge
from gresgen.cluster.view import ClusterView, SlurmFiles
from gresgen.common.autodetect import GresRecord
from gresgen.common.gres_values import links_of
from gresgen.common.slurm_syntax import core_mask
from gresgen.formats.sources import Source
from gresgen.lint.context import Context
from gresgen.lint.findings import Findings
from gresgen.lint.run import lint_paths
from gresgen.lint.slurm import lint_view
from gresgen.util import hostlist
from tests.lint.linting import verdict
from tests.support import CORPUS, needs_corpus

pytestmark = needs_corpus
# These turn on what is installed on the node, which no file shows.
NOT_IN_FILES = {("reverse-lines-autodetect-nvml-unavailable", "20.11.9")}


def cases(name, is_left_out):
    path = CORPUS / "slurm-cases" / name
    loaded = json.loads(path.read_text().replace("@DIR@", "/dev"))["cases"] if path.exists() else []
    return pytest.mark.parametrize(
        "case", [case for case in loaded if not is_left_out(case)], ids=lambda case: case["id"]
    )


def model(node_line, types, gres_lines, detected, version):
    """The merged node and the verdict. `detected` is (type, cores, links, file) of each GPU that AutoDetect finds."""
    slurm_conf = Source("slurm.conf", f"GresTypes={types}\n{node_line}\n")
    view = ClusterView(SlurmFiles(Source("gres.conf", "\n".join(gres_lines)), slurm_conf), slurm_version=version)
    ((_, node, _),) = view.node_classes()
    version = node.version
    if detected is not None:
        node.set_detected(
            [
                GresRecord(
                    node.place,
                    kind,
                    1,
                    (file,),
                    cores and core_mask(cores),
                    links and links_of(links, version),
                )
                for kind, cores, links, file in detected
                if file
            ]
        )
        node.merge()
    view.merged = lambda _: node
    findings = Findings()
    lint_view(view, findings)
    return node, verdict(findings.listed())


def shares_of(node, name):
    return merge.shares(node.matched[name].records, node.gpus)


# Only facts show a missing file; see the rule file-missing.
@cases("observed-static.json", is_left_out=lambda case: case["id"] == "missing-file")
def test_observed_cases(case):
    fake = case["fake_gpus_conf"]
    rows = [[None if field == "(null)" else field for field in line.split("|")] for line in fake or ()]
    detected = None if fake is None else [(row[0], row[2], row[3], row[4]) for row in rows]
    node_line = f"NodeName=n1 Sockets=4 CoresPerSocket=2 ThreadsPerCore=2 Gres={case['gres']}"
    for version, seen in case["slurmd_G"].items():
        if (case["id"], version) in NOT_IN_FILES:
            continue
        node, outcome = model(node_line, "gpu,shard", case["gres_conf"], detected, version)
        assert (outcome == "fatal") == bool(seen["exit"]), version
        if seen["exit"]:
            continue
        gpus = [record for record in seen["records"] if record["name"].lower() == "gpu"]
        expected = [(record["type"], path) for record in gpus for path in hostlist.expand(record["file"])]
        assert [(gpu.type, path) for gpu in node.gpus for path in gpu.files] == expected, version
        if shards := [record["count"] for record in seen["records"] if record["name"] == "shard" and record["file"]]:
            assert shares_of(node, "shard") == shards
        if version == "26.05.3":
            assert (outcome == "drained") == (not case["controller_validation_26.05.3"]["accepted"])


# The cases for the NVML plugin are about its CPU masks, which facts hold already decoded.
@cases("upstream-39.18-22.05.11.json", is_left_out=lambda case: case["needs_nvml_plugin"])
def test_slurms_own_merge_cases(case):
    detected = [(gpu["type"], gpu["cores"], gpu["links"], gpu["file"]) for gpu in case["detected"]]
    node_line = "NodeName=tux0 CPUs=4" + (f" Gres={case['gres']}" if case["gres"] else "")
    node, outcome = model(node_line, "gpu,mps,nic,mic,tmpdisk", case["gres_conf"], detected, "22.05")
    kind = (case["expected_diagnostic"] or {}).get("kind", "")
    assert (outcome == "fatal") == bool(re.match("mixed-|duplicate-file|unknown-key|flags-mismatch", kind))
    if outcome == "fatal":
        return
    records = case["expected_records"] or []
    expected = [
        (r["type"], (r["file"],), None if r["cores"] is None else core_mask(r["cores"]), r["links"])
        for r in records
        if r["name"] == "gpu" and r["file"]
    ]
    assert [(g.type, g.files, g.cores, g.links and ",".join(map(str, g.links))) for g in node.gpus] == expected
    if shares := [record["count"] for record in records if record["name"] == "mps"]:
        assert shares_of(node, "mps") == shares
    others = {(r["name"], r["type"], r["count"]) for r in records if r["name"] not in ("gpu", "mps")}
    taken = {name: each.records for name, each in node.matched.items() if name not in ("gpu", "mps")}
    assert {(name, record.type, record.amount) for name, each in taken.items() for record in each} == others


def test_real_torque_and_lsf_files_are_clean():
    result = lint_paths([str(CORPUS / "sched-conf")], Context())
    assert (len(result.files), result.findings) == (3, [])
