"""What tells that a real slurmd has read its files again, as the real agent finds it on the node."""

import time

import pytest

from tests.audit.sites import COUNTS, lines, node
from tests.deploy.runs import audit, play
from tests.plays.harness import Cluster
from tests.rig.scenario import slurm_on
from tests.rig.slurm import BASE_CONF, PARTITION, cgroup_conf
from tests.sim.catalog import no_gpus
from tests.support import RELEASES

SETTINGS = {"slurm": {"node_lines": "site"}, "types": {"*": "a100"}, "node_programs": False}


def write_files(slurm, folder, controller, extra=""):
    node_line = f"GresTypes=gpu\nNodeName=n1 NodeAddr=127.0.0.1 {COUNTS} Gres=gpu:a100:2\n"
    (folder / "slurm.conf").write_text(BASE_CONF.format(name=controller) + extra + node_line + PARTITION)
    (folder / "cgroup.conf").write_text(cgroup_conf(slurm.version))
    # A slurmd of 22.05 exits at a reconfigure that changes the flags.
    words = "Type=a100" + " Flags=nvidia_gpu_env" * (slurm.version >= "21.08")
    (folder / "gres.conf").write_text(lines(f"0 {words} Cores=4-7", f"1 {words} Cores=0-3"))


def as_cluster(slurm, folder):
    cluster = Cluster(folder)
    cluster.put_live(slurm.node)
    cluster.hosts["n1"] |= {"gresgen_root": "", "gresgen_sysroot": "/"}
    return cluster


def reconfigure(slurm):
    """Returns once slurmd has logged the devices in their new order."""
    assert slurm.run("scontrol", "reconfigure").returncode == 0
    end = time.monotonic() + 20
    while slurm.devices()[-2:] != [(195, 1), (195, 0)]:
        assert time.monotonic() < end, slurm.log("slurmd")[-3000:] + slurm.log("slurmctld")[-2000:]
        time.sleep(0.2)
    assert slurm.run("srun", "true").returncode == 0


def is_said_to_be_loaded(cluster):
    return not any(note["kind"] == "not-loaded" for note in audit(cluster, settings=SETTINGS)["notes"])


@pytest.mark.parametrize("release", RELEASES)
def test_a_restart_always_counts_and_a_reconfigure_where_it_leaves_a_trace(release, tmp_path):
    with slurm_on(node("n1"), release) as slurm:
        cluster = as_cluster(slurm, tmp_path)
        write_files(slurm, slurm.etc, "n1")
        assert slurm.start() == "idle", slurm.reason
        assert is_said_to_be_loaded(cluster)
        for _ in range(2):
            assert play(cluster, settings=SETTINGS, replace_foreign=True, allow="in-service").fleet["drain"] == "n1"
        assert audit(cluster, settings=SETTINGS)["nodes"] == {"n1": "misbound"}
        reconfigure(slurm)
        assert is_said_to_be_loaded(cluster) == (slurm.version >= "23.11")
        slurm.stop("slurmd")
        assert slurm.start_slurmd() == "idle", slurm.reason
        assert is_said_to_be_loaded(cluster)
        assert audit(cluster, settings=SETTINGS)["nodes"] == {"n1": "right"}


@pytest.mark.parametrize("release", RELEASES)
def test_a_configless_node_has_loaded_what_it_was_last_sent(release, tmp_path):
    with slurm_on(node("n1"), release) as slurm:
        cluster = as_cluster(slurm, tmp_path)
        cluster.put(no_gpus())
        folder = slurm.separate_controller("head")
        cluster.hosts["head"]["gresgen_root"] = str(root := slurm.node.work / "head")
        (root / "etc/slurm").mkdir(parents=True)
        folder.rmdir()
        folder.symlink_to(root / "etc/slurm")
        write_files(slurm, folder, "head", "SlurmctldParameters=enable_configless\n")
        assert slurm.start_slurmctld() and slurm.start_slurmd("--conf-server", "127.0.0.1") == "idle"
        # slurmd runs in a chroot, and the agent outside it.
        slurm.node.run("mkdir", "/run/slurm")
        slurm.node.run("ln", "-s", f"{slurm.node.chroot}/var/spool/slurmd/conf-cache", "/run/slurm/conf")
        assert is_said_to_be_loaded(cluster)
        for _ in range(2):
            assert play(cluster, settings=SETTINGS, replace_foreign=True, allow="in-service").fleet["drain"] == "n1"
        assert audit(cluster, settings=SETTINGS)["nodes"]["n1"] == "misbound"
        reconfigure(slurm)
        assert is_said_to_be_loaded(cluster)
        assert audit(cluster, settings=SETTINGS)["nodes"]["n1"] == "right"
