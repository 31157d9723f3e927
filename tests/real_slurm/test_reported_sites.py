"""What real Slurm does with the mistakes of tests/audit/test_reported_sites.py."""

import pytest

from gresgen import api
from gresgen.facts import codec
from tests.audit.sites import COUNTS, lines, node, node_lines
from tests.plays.harness import Cluster
from tests.rig.scenario import slurm_on
from tests.support import GRESGEN, RELEASES

WITHOUT_PLUGIN = "mkdir /run/top /run/work; mount -t overlay -o lowerdir=$0,upperdir=/run/top,workdir=/run/work o $0"


def collected(slurm):
    return codec.decode(slurm.node.run(GRESGEN, "collect").stdout, "collect")


def test_a_job_is_told_of_no_gpu_that_is_not_consumed():
    with slurm_on(node("n1"), "24.11") as slurm:
        slurm.configure({"gres.conf": lines(1, 0), "nodes.conf": node_lines("gpu:no_consume:2")})
        assert slurm.start() == "idle", slurm.reason
        assert "CUDA_VISIBLE_DEVICES" not in slurm.hold("--gres=gpu:1", wait=30).environment


def test_without_gres_types_no_daemon_reads_gres_conf():
    with slurm_on(node("n1"), "24.11") as slurm:
        slurm.configure({"gres.conf": lines("0 Colour=red"), "nodes.conf": f"NodeName=n1 {COUNTS}\n"})
        assert slurm.start() == "idle", slurm.reason


@pytest.mark.parametrize("release", RELEASES)
def test_the_collector_misses_the_plugin_and_lint_knows_that_the_node_gets_no_job(release):
    with slurm_on(node("n1"), release) as slurm:
        # Debian built 20.11 without it.
        assert collected(slurm).slurm_lacks == (("nvml",) if release == "20.11" else ())
        folder = (slurm.node.work / "lib/slurm").resolve()
        slurm.node.run("sh", "-ec", f"{WITHOUT_PLUGIN}; rm -f $0/gpu_nvml.so", folder)
        slurm.configure({"gres.conf": "AutoDetect=nvml\n", "nodes.conf": node_lines()})
        findings = api.lint([slurm.etc], {"n1": collected(slurm)}).findings
        (error,) = (each for each in findings if each.rule.severity == "error")
        assert "its Slurm has no gpu_nvml.so" in error.message
        assert slurm.start() in ("fatal", "drained")


def test_the_audit_looks_for_the_plugin(tmp_path):
    with slurm_on(node("n1"), "20.11") as slurm:
        slurm.configure({"gres.conf": "AutoDetect=nvml\n", "nodes.conf": node_lines()})
        cluster = Cluster(tmp_path)
        cluster.put_live(slurm.node)
        text = cluster.play(playbook="gresgen.gpu.audit", status=2).text
    assert "[broken] n1" in text and "its Slurm has no gpu_nvml.so" in text


def test_the_plugin_counts_in_any_folder_of_plugin_dir():
    with slurm_on(node("n1"), "20.11") as slurm:
        work = slurm.node.work
        slurm.configure({"nodes.conf": ""}, f"PluginDir={work}/lib/slurm:{work}/bin")
        assert collected(slurm).slurm_lacks == ("nvml",)
        (work / "bin/gpu_nvml.so").touch()
        assert collected(slurm).slurm_lacks == ()
