"""A rollout gives cards their mig_layout, on real Slurm with stand-ins for NVML and mig-parted."""

import re
from concurrent.futures import ThreadPoolExecutor

from gresgen.common.boot_conf import PROGRAM as BOOT_CHECK
from gresgen.targets.mig import DROP_IN
from tests.rig.cluster import slurm_cluster, wait_until
from tests.sim import mig_parted
from tests.sim.catalog import at, no_gpus, splittable

MIXED = {"3g.20gb": 1, "2g.10gb": 1, "1g.5gb": 2}
SECOND_CARD = at(0x20)


def play(cluster, layout, status=0):
    settings = {"types": {"*A100*": "a100"}, "mig_layout": {SECOND_CARD: layout}}
    return cluster.ansible.play(playbook="gresgen.gpu.rollout", settings=settings, status=status)


def start(cluster):
    """Two whole cards, under gresgen's own lines."""
    header = "# Written by gresgen.\n"
    for host in cluster.nodes:
        line = "NodeName=g1 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres=gpu:a100:2\n"
        cluster.file(host, "nodes.conf").write_text(header + line)
    places = ((1, "0-3"), (0, "4-7"))
    lines = (f"NodeName=g1 Name=gpu Type=a100 File=/dev/nvidia{minor} Cores={cores}\n" for minor, cores in places)
    cluster.start("Include nodes.conf\n", header + "".join(lines))


def given(cluster, request):
    """What a job that asks for this GRES finds in CUDA_VISIBLE_DEVICES."""
    job = cluster.submit("true", f"--gres={request}")
    return wait_until(lambda: cluster.jobs("ended").get(job))[1]


def instances(node):
    """The profile of each MIG instance, by its UUID."""
    folders = node.work.glob("nvml/*/mig[0-9]*")
    return {(each / "uuid").read_text(): (each / "name").read_text().split()[-1] for each in folders}


def split_once_idle(cluster, node):
    job = cluster.occupy("g1")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(play, cluster, MIXED)
        wait_until(lambda: cluster.reasons() or running.done())
        was_touched = instances(node) or node.path(DROP_IN).exists()
        cluster.end(job)
        running.result()
    made = instances(node)
    assert not was_touched and not cluster.reasons()
    assert sorted(made.values()) == ["1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb"]
    for profile in MIXED:
        assert made[given(cluster, f"gpu:nvidia_a100_{profile}:1")] == profile
    assert given(cluster, "gpu:a100:1") == "0"


def make_whole(cluster, node):
    play(cluster, "whole")
    assert not instances(node) and not cluster.reasons()
    assert given(cluster, "gpu:a100:2") == "0,1" and cluster.loaded_minors("g1") == [1, 0]


def split_at_a_reboot(cluster, node):
    (node.work / "nvml/needs_reboot").touch()
    play(cluster, {"7g.40gb": 1}, status=2)
    assert "Reboot it, and run the rollout again" in cluster.reasons()["g1"]
    checked = node.run(BOOT_CHECK, "--check", check=False)
    assert checked.returncode == 1 and "lacks its mig_layout, which is {7g.40gb: 1}" in checked.stderr

    # This is what mig-parted's unit does at a boot, under our drop-in.
    (node.work / "nvml/needs_reboot").unlink()
    node.run("env", *re.findall(r"(?m)^Environment=(.*)", node.path(DROP_IN).read_text()), "nvidia-mig-parted", "apply")
    node.run(BOOT_CHECK)
    cluster.restart_slurmd("g1")
    play(cluster, {"7g.40gb": 1})
    assert not cluster.reasons() and instances(node) == {given(cluster, "gpu:nvidia_a100_7g.40gb:1"): "7g.40gb"}


def test_one_setting_and_one_rollout_change_how_a_card_is_split(tmp_path):
    with slurm_cluster(tmp_path, [no_gpus()], [splittable("g1")]) as cluster:
        node = cluster.nodes["g1"]
        mig_parted.install_on(node)
        start(cluster)
        split_once_idle(cluster, node)
        make_whole(cluster, node)
        split_at_a_reboot(cluster, node)
