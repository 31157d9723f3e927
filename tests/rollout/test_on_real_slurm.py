"""The rollout playbook on several real slurmds."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from examples.hand_written_cluster import gpu_node
from tests.rig.cluster import slurm_cluster, wait_until
from tests.rollout.clusters import (
    NODE_LINE,
    RIGHT,
    WRONG,
    misbound_cluster,
    play,
    restarted,
    upgrade_on_request,
    upgrade_tasks,
)
from tests.sampling import layouts
from tests.sim.catalog import no_gpus


def first_cpu_and_gpu(cluster, name):
    job = cluster.submit("sleep 2", f"--nodelist={name}", "--gres-flags=enforce-binding")
    wait_until(lambda: job in cluster.jobs("started"))
    shown = cluster.run("scontrol", "-d", "show", "job", job)
    return int(shown.partition("CPU_IDs=")[2].split()[0].partition("-")[0]), cluster.jobs("started")[job][1]


def assert_bound_rightly(cluster, name):
    cpu, gpu = first_cpu_and_gpu(cluster, name)
    assert cluster.loaded_minors(name) == RIGHT and gpu == str(cpu // 8)


@pytest.mark.parametrize(
    ("files", "release", "controllers"),
    [("own", "20.11", ["head"]), ("shared", "22.05", ["head"]), ("configless", "24.11", ["head", "backup"])],
)
def test_a_busy_node_keeps_its_numbers_until_a_later_run_finds_it_idle(tmp_path, files, release, controllers):
    with misbound_cluster(tmp_path, 3, controllers, files=files, release=release) as cluster:
        job = cluster.occupy("g1")
        cluster.run("scontrol", "update", "NodeName=g3", "State=DRAIN", "Reason=Low coolant flow")

        stopped = play(cluster, max_drained=1, wait=0, status=2)
        assert "g1: drained, with jobs that still run" in stopped.text
        assert restarted(cluster) == ["g2", "g3"] and cluster.reasons().keys() == {"g1", "g3"}
        assert_bound_rightly(cluster, "g2")
        cluster.restart_slurmd("g1")
        assert cluster.loaded_minors("g1") == WRONG

        cluster.end(job)
        play(cluster, facts_dir="another-checkout")
        assert restarted(cluster) == ["g1", "g1", "g2", "g3"] and job in cluster.jobs("ended")
        assert cluster.reasons() == {"g3": "Low coolant flow"}
        assert_bound_rightly(cluster, "g1")
        assert not play(cluster).changed


def test_new_cores_need_no_drain_and_reach_the_controller(tmp_path):
    """The controller keeps the first Cores= that a node registers with, so it must restart after slurmd."""
    with misbound_cluster(tmp_path, 2, lines=((1, "4-7"), (0, "0-3"))) as cluster:
        job = cluster.occupy("g1")
        shown = play(cluster, "--check")
        assert "g[1-2]: restart slurmd, without a drain" in shown.text
        assert not shown.changed and not restarted(cluster)
        assert "Draining" not in play(cluster, wait=0).text
        assert restarted(cluster) == ["g1", "g2"] and not cluster.reasons()
        assert_bound_rightly(cluster, "g2")
        cluster.end(job)
        assert job in cluster.jobs("ended")


def test_a_driver_upgrade_mends_new_minors_and_leaves_a_node_that_lost_a_gpu_drained(tmp_path):
    after = {"g1": gpu_node("g1", WRONG), "g2": gpu_node("g2", RIGHT), "g3": gpu_node("g3", WRONG)}
    after["g2"].gpus.pop()
    with misbound_cluster(tmp_path, 4, lines=((1, "0-3"), (0, "4-7"))) as cluster:
        play(cluster, playbook="site")
        job, tasks = cluster.occupy("g3"), upgrade_tasks(cluster)
        (cluster.logs / "g4.fails").touch()
        with ThreadPoolExecutor() as pool:
            running = pool.submit(play, cluster, while_drained=tasks, max_drained=3, status=2)
            upgraded = upgrade_on_request(cluster, after, running, at_third=lambda: cluster.end(job))
        told = running.result().text
        assert sorted(upgraded) == cluster.compute and upgraded[-1] == "g3" and job in cluster.jobs("ended")
        assert "[repair]" in told and "Nothing. The rollout has installed and loaded the new files" in told
        reasons = cluster.reasons()
        assert reasons.keys() == {"g2", "g4"} and "gone from the bus" in reasons["g2"]
        assert "the task `Upgrade the driver` of gresgen_while_drained failed" in reasons["g4"]
        assert [cluster.loaded_minors(name) for name in ("g1", "g3", "g4")] == [WRONG, WRONG, RIGHT]
        play(cluster, "--limit", "!g2", playbook="audit")

        cluster.nodes["g2"].reboot_as(gpu_node("g2", RIGHT))
        (cluster.logs / "g4.fails").unlink()
        play(cluster, while_drained=tasks)
        assert [path.stem for path in cluster.logs.glob("*.asks")] == ["g4"] and not cluster.reasons()


def test_site_and_remove_change_numbers_only_on_a_node_that_is_drained_and_idle(tmp_path):
    with misbound_cluster(tmp_path, 3, files="configless") as cluster:
        cluster.run("scontrol", "suspend", cluster.occupy("g1"))
        cluster.run("scontrol", "update", "NodeName=g[1,3]", "State=DRAIN", "Reason=Maintenance")
        held = play(cluster, playbook="site", status=2)
        assert held.failed == {"g1", "g2"} and "Held back (in-service): g[1-2]" in held.text
        cluster.run("scontrol", "reconfigure")
        wait_until(lambda: cluster.loaded_minors("g3") == RIGHT)
        assert cluster.loaded_minors("g1") == cluster.loaded_minors("g2") == WRONG

        cluster.run("scontrol", "update", "NodeName=g3", "State=RESUME")
        assert "In the way (removal-in-service): g3" in play(cluster, playbook="remove", status=2).text
        assert "DRAIN BEFORE ANY RESTART" in play(cluster, playbook="site", allow="in-service").text


@layouts("files", ["own", "shared"], sample=1, always=["configless"])
def test_gresgen_comes_off_node_by_node(tmp_path, files):
    with misbound_cluster(tmp_path, 2, files=files) as cluster:
        earlier = cluster.file("head", "gres.conf").read_text()
        play(cluster, max_drained=2)
        job = cluster.occupy("g1")
        told = play(cluster, remove=True, max_drained=2, wait=0, status=2)
        assert cluster.loaded_minors("g2") == WRONG and list(cluster.reasons()) == ["g1"], told.raw
        cluster.restart_slurmd("g1")
        assert cluster.loaded_minors("g1") == RIGHT
        cluster.end(job)
        play(cluster, remove=True)
        assert cluster.loaded_minors("g1") == WRONG and not cluster.reasons()
        for name, node in cluster.nodes.items():
            assert cluster.file(name, "gres.conf").read_text() == earlier and not node.path("/etc/gresgen").exists()


def test_a_node_that_is_held_back_is_told_once_and_fails_a_check_too(tmp_path):
    with misbound_cluster(tmp_path, 1) as cluster:
        for options in (["--check"], []):
            told = play(cluster, *options, replace_foreign=False, status=2).text
            assert told.count("Held back (") == 1 and "No node needs" not in told, told


def test_a_partition_that_the_admin_has_closed_stays_closed(tmp_path):
    with misbound_cluster(tmp_path, 1) as cluster:
        cluster.run("scontrol", "update", "PartitionName=all", "State=DOWN")
        assert "Slurm has PartitionName=all State=DOWN, and slurm.conf does not" in play(cluster, status=2).text
        assert not cluster.reasons() and not cluster.restarts("slurmctld")
        for host in cluster.nodes:
            conf = cluster.file(host, "slurm.conf")
            conf.write_text(conf.read_text().replace("PartitionName=all", "PartitionName=all State=DOWN"))
        play(cluster)
        assert cluster.restarts("slurmctld") and cluster.run("sinfo", "--noheader", "--format=%a") == "down\n"


def test_new_types_cost_no_node_its_reason(tmp_path):
    """Slurm replaces the reason of a node that registers with other Types than the controller has."""
    with slurm_cluster(tmp_path, [no_gpus()], [gpu_node(name, RIGHT) for name in ("g1", "g2")]) as cluster:
        for host in cluster.nodes:
            cluster.file(host, "nodes.conf").write_text(NODE_LINE.format(2).replace("a100:", ""))
        cluster.start("Include nodes.conf\n", "Name=gpu File=/dev/nvidia[0-1]\n")
        cluster.run("scontrol", "update", "NodeName=g2", "State=DRAIN", "Reason=Low coolant flow")
        options = {"settings": {"node_programs": False}, "allow": "types,memory,cores"}
        # This leaves the slurmd of g2 stopped, as a kill in its turn would.
        (broken := cluster.nodes["g2"].work / "restart-fails").touch()
        play(cluster, status=2, **options)
        broken.unlink()
        play(cluster, **options)
        assert cluster.reasons() == {"g2": "Low coolant flow"} and restarted(cluster).count("g2") == 2
        assert cluster.run("scontrol", "show", "node").count("Gres=gpu:a100") == 2
        assert_bound_rightly(cluster, "g1")


def test_no_restart_is_announced_for_a_node_whose_own_lines_stay(tmp_path):
    """Every node gets the new nodes.conf, in which only the line of g2 changes."""
    with slurm_cluster(tmp_path, [no_gpus()], [gpu_node(name, RIGHT) for name in ("g1", "g2")]) as cluster:
        for host in cluster.nodes:
            cluster.file(host, "nodes.conf").write_text(NODE_LINE.format(2))
        settings = {"types": {"*A100*": "a100"}, "node_programs": False}
        play(cluster, playbook="site", settings=settings, allow="memory,cores")
        cluster.start("Include nodes.conf\n", cluster.file("head", "gres.conf").read_text())
        settings["overrides"] = [{"nodes": "g2", "types": {"*A100*": "ampere"}}]
        told = play(cluster, "--check", settings=settings).text
        assert "g2: drain" in told and "restart slurmd" not in told, told
