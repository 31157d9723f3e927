"""Real plays on a busy node, under real systemd and cgroups. The node is its own controller."""

import json
import shlex
import signal

from tests.plays.harness import kill
from tests.vm.machine import USER
from tests.vm.plays import under_ansible
from tests.vm.slurm import REPORT, node_state, registered_state, start_slurm, what_tasks_get
from tests.vm.test_boot import CARDS, EACH_BESIDE_ITS_CORE, IDLE, JOB, finish_the_job, start_a_job

IN_MINOR_ORDER = {
    "gres.conf": "Name=gpu File=/dev/nvidia[0-1] Cores=2-3\nName=gpu File=/dev/nvidia[2-3] Cores=0-1\n",
    "nodes.conf": "GresTypes=gpu\nNodeName=gpu01 Sockets=2 CoresPerSocket=2 ThreadsPerCore=1 Gres=gpu:4\n",
}
OPTIONS = {"replace_foreign": True, "allow": "types,memory", "settings": {"node_programs": False}}


def test_site_leaves_a_busy_node_its_numbers_and_one_command_changes_them(vm, tmp_path):
    with under_ansible(vm, tmp_path) as cluster:
        assert start_slurm(vm, IN_MINOR_ORDER) == IDLE
        start_a_job(vm, JOB.replace("\n", f"\npython3 -ISc {shlex.quote(REPORT)} > cards\n", 1))
        assert "Held back (in-service): gpu01" in cluster.play(status=2, **OPTIONS).text
        vm.sh("systemctl restart slurmctld slurmd")
        registered_state(vm)
        ((others, _),) = what_tasks_get(vm, "--gres=gpu:3", "-n1")
        assert sorted(json.loads(vm.sh(f"cat /home/{USER}/cards"))[0] + others) == CARDS

        stopped = cluster.play(playbook="gresgen.gpu.rollout", wait=0, status=2, **OPTIONS)
        assert "gpu01: drained, with jobs that still run" in stopped.text, stopped.raw
        assert node_state(vm)[0] == "drng" and vm.sh("cat /etc/slurm/gres.conf") == IN_MINOR_ORDER["gres.conf"]
        finish_the_job(vm)
        cluster.play(playbook="gresgen.gpu.rollout", **OPTIONS)
        assert registered_state(vm)[0] == "idle"
        assert what_tasks_get(vm, "-n4", "--gpus-per-task=1") == EACH_BESIDE_ITS_CORE


def test_the_run_after_a_killed_one_still_asks_for_the_drain(vm, tmp_path):
    def kill_once_installed(program):
        if running and "Written by gresgen" in vm.sh("cat /etc/slurm/gres.conf"):
            kill(running.pop())

    running, options = [], OPTIONS | {"allow": "types,memory,in-service"}
    with under_ansible(vm, tmp_path, kill_once_installed) as cluster:
        assert start_slurm(vm, IN_MINOR_ORDER) == IDLE
        running.append(play := cluster.start("gresgen.gpu.site", **options))
        assert play.wait(300) == -signal.SIGKILL
        assert "DRAIN BEFORE ANY RESTART OR RECONFIGURE: gpu01" in cluster.play(**options).text
        assert "not yet loaded" in cluster.play(playbook="gresgen.gpu.drift", status=2, **options).text
