"""Real Slurm refuses what the plan asks consent for, and takes the lines that the plan's advice leads to."""

import pytest

from gresgen.node.agent.survey import _sizes_mib
from tests.audit.sites import GRES_CONF, NODES_CONF, SLURM_CONF, lines, node_lines, site
from tests.audit.test_remove import INCLUDING
from tests.deploy.runs import play
from tests.plan.test_one_answer import with_split_sockets
from tests.plan.test_requests import NARROWED_CORES, site_with_cores, untyped, with_gpus_on
from tests.rig.scenario import slurm_on
from tests.support import RELEASES

LARGE_JOBS = {"out of range": "--gres=gpu:1", "two sockets to one": "--gres=gpu:2"}


def files_of(cluster, nodes_conf=None):
    nodes_conf = nodes_conf or cluster.file("n1", NODES_CONF).read_text()
    return {"gres.conf": cluster.file("n1", GRES_CONF).read_text(), "nodes.conf": nodes_conf}


@pytest.mark.parametrize("case", NARROWED_CORES)
def test_mended_cores_refuse_a_large_job_that_ran(tmp_path, case):
    cores, sockets, _ = NARROWED_CORES[case]
    cluster = site_with_cores(tmp_path, cores, sockets)

    def large_job_runs():
        with slurm_on(with_gpus_on(*sockets), "22.05") as slurm:
            slurm.configure(files_of(cluster, node_lines()))
            assert slurm.start() == "idle", slurm.reason
            return slurm.hold(LARGE_JOBS[case], "--gres-flags=enforce-binding", "--cpus-per-task=12") is not None

    play(cluster, failed=["n1"], **untyped())
    assert large_job_runs()
    play(cluster, allow="cores", **untyped())
    assert not large_job_runs()


def test_the_advice_for_autodetect_on_split_sockets_saves_the_node(tmp_path):
    cluster, states = site(tmp_path, {SLURM_CONF: INCLUDING}, with_split_sockets()), []
    for slurm_settings in ({"version": "22.05", "autodetect": True}, {"version": "24.11", "autodetect": False}):
        play(cluster, settings={"slurm": slurm_settings})
        with slurm_on(with_split_sockets(), "24.11") as slurm:
            slurm.configure(files_of(cluster))
            states.append(slurm.start())
    assert states == ["drained", "idle"]


@pytest.mark.parametrize("release", RELEASES)
def test_slurmd_reports_the_tmp_disk_that_the_survey_finds(release):
    for more, state in ((0, "idle"), (1, "drained")):
        with slurm_on(with_gpus_on(0, 1), release) as slurm:
            # The node's /mnt is this folder.
            size = _sizes_mib("", [str(slurm.node.work)])[str(slurm.node.work)]
            nodes_conf = node_lines(f"gpu:2 TmpDisk={size + more}")
            slurm.configure({"gres.conf": lines(0, 1), "nodes.conf": nodes_conf}, "TmpFS=/mnt")
            assert slurm.start() == state, slurm.reason
