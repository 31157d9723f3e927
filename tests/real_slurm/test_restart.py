"""Real Slurm restarts on new Cores= and Links=. A play advises no drain for those."""

import pytest

from examples.hand_written_cluster import gpu_node
from tests.rig.scenario import slurm_on
from tests.support import RELEASES

NODES_CONF = "GresTypes=gpu\nNodeName=n1 NodeAddr=127.0.0.1 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres=gpu:2\n"
BARE = ("", "")
NEAR = ("Cores=0-3 Links=-1,0", "Cores=4-7 Links=0,-1")
CROSSED = ("Cores=4-7", "Cores=0-3")


def configure(slurm, words):
    lines = (f"Name=gpu File=/dev/nvidia{minor} {each}\n" for minor, each in enumerate(words))
    slurm.configure({"nodes.conf": NODES_CONF, "gres.conf": "".join(lines)})


def restart(slurm):
    for daemon, start in (("slurmctld", slurm.start_slurmctld), ("slurmd", slurm.start_slurmd)):
        slurm.stop(daemon)
        assert start() not in (False, "fatal", "drained"), slurm.reason


@pytest.mark.parametrize("before", [BARE, CROSSED], ids=["bare", "crossed"])
@pytest.mark.parametrize("release", RELEASES)
def test_a_running_job_keeps_its_gpu_to_itself(release, before):
    with slurm_on(gpu_node("n1", minors=(0, 1)), release) as slurm:
        configure(slurm, before)
        assert slurm.start() == "idle", slurm.reason
        first = slurm.hold("--gres=gpu:1").environment
        configure(slurm, NEAR)
        restart(slurm)
        # In 20.11 a second step waits for the GPU of the first.
        if release != "20.11":
            step = slurm.run("srun", f"--jobid={first['SLURM_JOB_ID']}", "--overlap", "--gres=gpu:1", "env")
            assert f"\nCUDA_VISIBLE_DEVICES={first['CUDA_VISIBLE_DEVICES']}\n" in step.stdout
        second = slurm.hold("--gres=gpu:1").environment
        assert {job["CUDA_VISIBLE_DEVICES"] for job in (first, second)} == {"0", "1"}
        assert slurm.hold("--gres=gpu:1", wait=1) is None
        assert slurm.run("squeue", "--noheader", "--states=RUNNING", "--format=%i").stdout.count("\n") == 2
        slurm.run("scancel", first["SLURM_JOB_ID"], second["SLURM_JOB_ID"])
        assert slurm.hold("--gres=gpu:2", wait=30), slurm.reason


def test_the_controller_keeps_the_first_cores_that_a_node_registers_with():
    """So slurmctld must restart after slurmd. Just before it, it may still hear from the old slurmd."""
    with slurm_on(gpu_node("n1", minors=(0, 1)), "24.11") as slurm:

        def gpu_beside_first_core():
            job = slurm.hold("--gres=gpu:1", "--gres-flags=enforce-binding", wait=30)
            slurm.run("scancel", job.environment["SLURM_JOB_ID"])
            # The rig would take the end of that srun for a daemon's.
            slurm.daemons.popitem()[1].wait()
            assert slurm.run("srun", "--exclusive", "true").returncode == 0 and job.cpu_ids[0] == 0
            return job.environment["CUDA_VISIBLE_DEVICES"]

        configure(slurm, CROSSED)
        assert slurm.start() == "idle", slurm.reason
        configure(slurm, NEAR)
        slurm.stop("slurmctld")
        assert slurm.start_slurmctld() and gpu_beside_first_core() == "1"
        slurm.stop("slurmd")
        assert slurm.start_slurmd() == "idle" and gpu_beside_first_core() == "1"
        slurm.stop("slurmctld")
        assert slurm.start_slurmctld() and gpu_beside_first_core() == "0"


def test_the_controller_remembers_the_sockets_until_it_restarts_without_gres():
    """A plan that takes Cores= away advises these steps. GPUs without a Type do not need them."""
    large_job = ("srun", "--immediate=30", "--gres=gpu:1", "--gres-flags=enforce-binding", "--cpus-per-task=12", "true")
    with slurm_on(gpu_node("n1", minors=(0, 1)), "24.11") as slurm:

        def write(words, gres="Gres=gpu:a100:2"):
            configure(slurm, [f"Type=a100 {each}" for each in words])
            (slurm.etc / "nodes.conf").write_text(NODES_CONF.replace("Gres=gpu:2", gres))

        write(NEAR)
        assert slurm.start() == "idle", slurm.reason
        write(BARE)
        restart(slurm)
        assert "configuration is not available" in slurm.run(*large_job).stderr
        for gres in ("", "Gres=gpu:a100:2"):
            write(BARE, gres)
            restart(slurm)
        assert slurm.run(*large_job).returncode == 0
