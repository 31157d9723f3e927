"""Real plays on a busy node, under real systemd and cgroups. The node is its own controller."""

import contextlib
import json
import shlex
import socketserver
import sys
import threading

from tests.plays.harness import Cluster
from tests.vm.machine import USER
from tests.vm.slurm import REPORT, STOP, node_state, registered_state, start_slurm, what_tasks_get
from tests.vm.test_boot import CARDS, EACH_BESIDE_ITS_CORE, IDLE, JOB, finish_the_job, start_a_job

IN_MINOR_ORDER = {
    "gres.conf": "Name=gpu File=/dev/nvidia[0-1] Cores=2-3\nName=gpu File=/dev/nvidia[2-3] Cores=0-1\n",
    "nodes.conf": "GresTypes=gpu\nNodeName=gpu01 Sockets=2 CoresPerSocket=2 ThreadsPerCore=1 Gres=gpu:4\n",
}
OPTIONS = {"replace_foreign": True, "allow": "types,memory", "settings": {"node_programs": False}}
# Ansible takes this for the host's Python. It hands the piped program to the test, which runs it in the guest.
PYTHON = """\
#!{python}
import json, socket, sys
with socket.socket(socket.AF_UNIX) as test:
    test.connect({path!r})
    test.sendall(sys.stdin.buffer.read())
    test.shutdown(socket.SHUT_WR)
    output, errors = json.load(test.makefile())
sys.stdout.write(output)
sys.stderr.write(errors)
"""


@contextlib.contextmanager
def under_ansible(vm, folder):
    class InGuest(socketserver.StreamRequestHandler):
        def handle(self):
            done = vm.run("python3", "-I", "-S", "-", input=self.rfile.read(), check=False)
            self.wfile.write(json.dumps([done.stdout, done.stderr]).encode())

    cluster, python = Cluster(folder), folder / "python"
    python.write_text(PYTHON.format(python=sys.executable, path=str(folder / "s")))
    python.chmod(0o755)
    cluster.hosts["gpu01"] = {
        "ansible_connection": "local",
        "ansible_python_interpreter": str(python),
        "ansible_become": False,
        # Ansible would run that script outside the guest.
        "gresgen_rebuild_initramfs": False,
    }
    with socketserver.UnixStreamServer(str(folder / "s"), InGuest) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield cluster
        finally:
            server.shutdown()
            vm.sh(f"{STOP}rm -rf /etc/gresgen/* /etc/slurm/*.before-gresgen /home/{USER}/*")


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
