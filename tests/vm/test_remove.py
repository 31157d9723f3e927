"""The steps of gresgen.gpu.site and gresgen.gpu.remove under real systemd, with the real agent in the guest."""

from tests.deploy import runs
from tests.sim.catalog import at
from tests.vm.slurm import STOP, as_cluster, registered_state, start_slurm, what_tasks_get

SITES_OWN = {
    "gres.conf": "Name=gpu File=/dev/nvidia[3,2] Cores=0-1\nName=gpu File=/dev/nvidia[1,0] Cores=2-3\n",
    "nodes.conf": "GresTypes=gpu\nNodeName=gpu01 Sockets=2 CoresPerSocket=2 ThreadsPerCore=1 Gres=gpu:4\n",
}
ALLOWED = "types,memory,in-service"
# Every file and link that an install could touch, and what systemd has loaded for slurmd.
STATE = """
find /etc /usr/local -printf '%p %y %m %u %l\\n' | sort
cat /etc/slurm/*.conf
find /dev -path '*gresgen*'
systemctl list-unit-files --no-legend 'gresgen*' || true
systemctl show -p DropInPaths -p ExecStartPre -p NeedDaemonReload slurmd multi-user.target
"""


def test_nothing_is_left_and_slurmd_still_restarts(vm, tmp_path, monkeypatch):
    cluster = as_cluster(vm, tmp_path, monkeypatch)
    assert start_slurm(vm, SITES_OWN) == ("idle", "none")
    # Other tests leave empty folders, which the removal would take too.
    vm.sh("mkdir -p /etc/gresgen; find /etc/gresgen /etc/systemd/system -type d -empty -delete")
    before = vm.sh(STATE)

    runs.play(cluster, settings={"slurm": {"device_paths": "stable"}}, replace_foreign=True, allow=ALLOWED)
    vm.sh("systemctl restart slurmctld slurmd")
    installed = vm.sh(STATE)
    assert all(text in installed for text in ("/dev/gresgen/gpu3", "gresgen-boot.service", "--before slurmd.service"))

    # The links stay while the running slurmd may name them, so the play asks for a restart and a second run.
    for _ in range(2):
        runs.remove(cluster, allow=ALLOWED)
        vm.sh("systemctl restart slurmctld slurmd")
    assert vm.sh(STATE).splitlines() == before.splitlines()
    assert registered_state(vm) == ("idle", "none")
    assert what_tasks_get(vm, "-n4", "--gpus-per-task=1") == [[[at(0x10 * (n + 1))], [n]] for n in range(4)]
    # A recheck that was under way ends at its next round.
    vm.wait_for("! systemctl is-active gresgen-recheck")
    assert vm.sh("systemctl list-units --no-legend --state=active,failed 'gresgen*'") == ""
    vm.sh(f"{STOP}rm -rf /run/gresgen")
