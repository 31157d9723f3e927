"""A rollout gives cards their mig_layout, on real Slurm with stand-ins for NVML and mig-parted."""

import re

from gresgen.targets.mig import DROP_IN
from tests.rig.cluster import slurm_cluster, wait_until
from tests.sim import mig_parted
from tests.sim.catalog import at, no_gpus, splittable

MIXED = {"3g.20gb": 1, "2g.10gb": 1, "1g.5gb": 2}
SECOND_CARD = at(0x20)


def play(cluster, layout, playbook="rollout", **variables):
    settings = {"types": {"*A100*": "a100"}} | ({"mig_layout": {SECOND_CARD: layout}} if layout else {})
    return cluster.ansible.play(playbook=f"gresgen.gpu.{playbook}", settings=settings, **variables)


def start(cluster):
    """Two whole cards, under gresgen's own lines."""
    header = "# Written by gresgen.\n"
    for host in cluster.nodes:
        line = "NodeName=g1 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres=gpu:a100:2\n"
        cluster.file(host, "nodes.conf").write_text(header + line)
    places = ((1, "0-3"), (0, "4-7"))
    lines = (f"NodeName=g1 Name=gpu Type=a100 File=/dev/nvidia{minor} Cores={cores}\n" for minor, cores in places)
    cluster.start("Include /etc/slurm/nodes.conf\n", header + "".join(lines))


def given(cluster, request):
    """What a job that asks for this GRES finds in CUDA_VISIBLE_DEVICES."""
    job = cluster.submit("true", f"--gres={request}")
    return wait_until(lambda: cluster.jobs("ended").get(job))[1]


def instances(node):
    """The profile of each MIG instance, by its UUID."""
    folders = node.work.glob("nvml/*/mig[0-9]*")
    return {(each / "uuid").read_text(): (each / "name").read_text().split()[-1] for each in folders}


def assert_each_type_runs_a_job(cluster):
    made = instances(cluster.nodes["g1"])
    assert sorted(made.values()) == ["1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb"] and not cluster.reasons()
    for profile in MIXED:
        assert made[given(cluster, f"gpu:nvidia_a100_{profile}:1")] == profile
    assert given(cluster, "gpu:a100:1") == "0"


def boot(node):
    """Do what mig-parted's unit does under our drop-in."""
    (node.work / "nvml/needs_reboot").unlink()
    variables = re.findall(r"(?m)^Environment=(.*)", node.path(DROP_IN).read_text())
    node.run("env", *variables, "nvidia-mig-parted", "apply")


def test_one_setting_and_one_rollout_split_a_card_and_make_it_whole_again(tmp_path):
    with slurm_cluster(tmp_path, [no_gpus()], [splittable("g1")]) as cluster:
        node = cluster.nodes["g1"]
        mig_parted.install_on(node)
        start(cluster)
        job = cluster.occupy("g1")
        assert "drained, with jobs that still run" in play(cluster, MIXED, wait=0, status=2).text
        assert not instances(node) and not node.path(DROP_IN).exists()
        cluster.end(job)

        play(cluster, MIXED)
        assert_each_type_runs_a_job(cluster)
        node.run("/usr/local/sbin/gresgen-boot", "--check")

        play(cluster, "whole")
        assert not instances(node) and not cluster.reasons()
        assert given(cluster, "gpu:a100:2") == "0,1" and cluster.loaded_minors("g1") == [1, 0]


def test_a_node_that_needs_a_reboot_stays_drained_and_the_boot_splits_its_card(tmp_path):
    with slurm_cluster(tmp_path, [no_gpus()], [splittable("g1")], "22.05", "shared") as cluster:
        node = cluster.nodes["g1"]
        mig_parted.install_on(node)
        (node.work / "nvml/needs_reboot").touch()
        start(cluster)
        play(cluster, MIXED, status=2)
        assert "Reboot it, and run the rollout again" in cluster.reasons()["g1"]
        checked = node.run("/usr/local/sbin/gresgen-boot", "--check", check=False)
        assert checked.returncode == 1 and "lacks its mig_layout" in checked.stderr

        boot(node)
        cluster.restart_slurmd("g1")
        play(cluster, MIXED)
        assert_each_type_runs_a_job(cluster)
