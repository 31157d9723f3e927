"""The boot check under real systemd, with real Slurm and real jobs."""

import contextlib
import re

import pytest

from gresgen.common import boot_conf
from tests.deploy import runs
from tests.sim.catalog import at
from tests.sim.machine import link_all
from tests.support import facts_of, rendered
from tests.vm.machine import USER, VirtualMachine, small_machine
from tests.vm.plays import under_ansible
from tests.vm.slurm import (
    ENABLED,
    STOP,
    as_cluster,
    node_state,
    registered_state,
    slurm_files,
    start_slurm,
    what_tasks_get,
)

BOOT = "/usr/local/sbin/gresgen-boot"
UNITS = "/etc/systemd/system"
GRES_CONF = "/etc/slurm/gres.conf"
IDLE = ("idle", "none")
CARDS = [at(0x10), at(0x20), at(0x30), at(0x40)]
EACH_BESIDE_ITS_CORE = [[[card], [cpu]] for cpu, card in enumerate(CARDS)]
RECHECK_SOON = {
    f"{UNITS}/gresgen-recheck.service.d/soon.conf": f"[Service]\nExecStart=\nExecStart={BOOT} --recheck 10\n"
}
WORK = "touch running; until [ -e finish ]; do sleep 3; done"
# Runs until it is told to end, and then starts one more step, which needs slurmd.
JOB = f"#!/bin/sh\n{WORK}\nsrun touch finished\n"
# Under AutoDetect, a slurmd that finds fewer GPUs than the controller has cannot start a step.
JOB_WITH_ONE_STEP = f"#!/bin/sh\nsrun sh -c '{WORK}' && touch finished\n"


def render_for(machine, settings=None):
    """The node's own files by path, and Slurm's by name."""
    settings = settings or {}
    out = rendered([facts_of(machine)], settings | {"slurm": {"version": "24.11", **settings.get("slurm", {})}})
    own = {path.removeprefix("nodes/gpu01"): text for path, text in out.items() if path.startswith("nodes/")}
    return own | RECHECK_SOON, {
        name: out[f"slurm/{name}"] for name in ("gres.conf", "nodes.conf") if f"slurm/{name}" in out
    }


@contextlib.contextmanager
def installed(vm, settings=None, more=None):
    own, slurm = render_for(vm.machine, settings)
    own |= more or {}
    vm.put(own)
    vm.run("systemctl", "daemon-reload")
    try:
        yield slurm
    except BaseException:
        print(vm.journal(120))
        raise
    finally:
        vm.sh(f"systemctl stop gresgen-recheck\n{STOP}rm -f {' '.join(own)}\nsystemctl daemon-reload")
        vm.sh(f"rm -rf /run/gresgen /dev/gresgen /home/{USER}/*")


@contextlib.contextmanager
def booted_with(machine, rendered_for, more=None, settings=None, extra=""):
    own, slurm = render_for(rendered_for, settings)
    with VirtualMachine(machine, own | slurm_files(slurm, "gpu01", extra) | ENABLED | (more or {})) as vm:
        try:
            yield vm
        except BaseException:
            print(vm.journal(120))
            raise


def changed(edit):
    machine = small_machine()
    edit(machine)
    return machine


def without_a_gpu():
    return changed(lambda machine: machine.gpus.pop(2))


def start_a_job(vm, script=JOB):
    vm.run("sbatch", "--gres=gpu:1", input=script, user=USER)
    vm.wait_for(f"test -e /home/{USER}/running")


def finish_the_job(vm):
    vm.run("touch", "finish", user=USER)
    vm.wait_for(f"test -e /home/{USER}/finished")


def wait_until_idle(vm):
    vm.wait_for("test $(sinfo -h -o %t) = idle")


def wait_for_recheck(vm):
    vm.wait_for("! systemctl is-active gresgen-recheck && ! systemctl list-jobs | grep service")


def restart_slurmd(vm):
    return vm.run("systemctl", "restart", "slurmd", check=False).returncode == 0


def slurmd_runs(vm):
    return vm.run("systemctl", "is-active", "slurmd", check=False).stdout == "active\n"


def reasons(vm):
    return vm.run("sinfo", "-R", "--noheader", "--format=%E").stdout


def resume_once_ready(vm):
    """What the reason asks of the admin."""
    vm.wait_for("sinfo -R -o %E | grep 'gresgen: ready' && test -z $(squeue -h -o %i)")
    assert restart_slurmd(vm)
    wait_for_recheck(vm)
    assert reasons(vm).startswith("gresgen: ready")
    vm.run("scontrol", "update", "NodeName=gpu01", "State=RESUME")
    wait_until_idle(vm)


def with_exchanged_files(gres_conf):
    """Each line names the card of the other socket."""
    return re.sub(r"nvidia(\d) ", lambda path: f"nvidia{3 - int(path[1])} ", gres_conf)


def test_a_gpu_dies_under_running_jobs(vm):
    with installed(vm) as files:
        assert start_slurm(vm, files) == IDLE
        start_a_job(vm)
        vm.change_hardware(without_a_gpu())
        assert restart_slurmd(vm)
        assert reasons(vm).startswith("gresgen: GPU 2 at 0000:30:00.0 is missing (had jobs, so it will not resume")
        finish_the_job(vm)
        vm.change_hardware(small_machine())
        resume_once_ready(vm)


@pytest.mark.parametrize(
    ("slurm", "job"),
    [({"device_paths": "stable"}, JOB), ({"cross_check": True}, JOB_WITH_ONE_STEP)],
    ids=["links", "autodetect"],
)
def test_jobs_also_outlive_a_gpu_where_slurm_finds_it_otherwise(vm, slurm, job):
    with installed(vm, {"slurm": slurm}) as files:
        assert start_slurm(vm, files) == IDLE
        start_a_job(vm, job)
        vm.change_hardware(without_a_gpu())
        assert restart_slurmd(vm)
        finish_the_job(vm)
        vm.change_hardware(small_machine())
        wait_for_recheck(vm)
        # Under AutoDetect, Slurm has written a reason of its own.
        assert reasons(vm).startswith("gres/gpu count" if "cross_check" in slurm else "gresgen: ready")
        assert restart_slurmd(vm)
        vm.wait_for("scontrol update NodeName=gpu01 State=RESUME")
        wait_until_idle(vm)
        assert what_tasks_get(vm, "--ntasks=4", "--gpus-per-task=1") == EACH_BESIDE_ITS_CORE


def test_another_tool_overwrites_gres_conf_and_an_admins_drain_stays(vm):
    with installed(vm) as files:
        assert start_slurm(vm, files, extra="SlurmdTimeout=20") == IDLE
        pid = vm.sh("systemctl show -p MainPID slurmd")
        vm.sh("systemctl restart gresgen-boot; systemctl stop gresgen-boot gresgen-recheck")
        assert vm.sh("systemctl show -p MainPID slurmd") == pid

        # Jobs are confined, so the same lines in another order do them no harm.
        vm.put({GRES_CONF: "".join(sorted(files["gres.conf"].splitlines(keepends=True)))})
        assert restart_slurmd(vm)
        wait_until_idle(vm)

        vm.put({GRES_CONF: with_exchanged_files(files["gres.conf"])})
        assert not restart_slurmd(vm)
        vm.wait_for("scontrol show node | grep State=DOWN")
        assert f"gresgen: {GRES_CONF}: /dev/nvidia0 is near the cores 2-3, not 0-1" in reasons(vm)
        vm.put({GRES_CONF: files["gres.conf"]})
        wait_until_idle(vm)

        vm.run("scontrol", "update", "NodeName=gpu01", "State=DRAIN", "Reason=Low coolant flow")
        vm.put({GRES_CONF: with_exchanged_files(files["gres.conf"])})
        assert not restart_slurmd(vm)
        vm.put({GRES_CONF: files["gres.conf"]})
        vm.wait_for("systemctl is-active slurmd")
        wait_for_recheck(vm)
        assert reasons(vm).startswith("Low coolant flow") and node_state(vm)[0] in ("drain", "down")


def test_no_play_makes_the_recheck_restart_slurmd_under_jobs(vm, tmp_path):
    """The health check drains a busy node, first over its gres.conf and then over a GPU, and a play mends each."""
    with installed(vm) as files, under_ansible(vm, tmp_path) as cluster:
        assert start_slurm(vm, files) == IDLE
        cluster.play(allow="memory,in-service")
        start_a_job(vm)
        started = vm.sh("systemctl show -p InvocationID slurmd")

        def drain_and_play(cause, **options):
            vm.sh("systemctl restart gresgen-recheck")
            vm.wait_for(f"sinfo -R -o %E | grep '{cause}'")
            run = cluster.play(allow="in-service", **options)
            wait_for_recheck(vm)
            assert vm.sh("systemctl show -p InvocationID slurmd") == started
            assert node_state(vm)[0] == "drng" and reasons(vm).startswith("gresgen: ready")
            return run

        vm.put({GRES_CONF: with_exchanged_files(files["gres.conf"])})
        drain_and_play("is near the cores")
        vm.change_hardware(without_a_gpu())
        assert "DRAIN BEFORE ANY RESTART OR RECONFIGURE: gpu01" in drain_and_play("is missing", accept="gpu01").text
        finish_the_job(vm)

        vm.run("scontrol", "update", "NodeName=gpu01", "State=DRAIN", "Reason=Low coolant flow, do not resume")
        # If the old slurmd reached the new controller, Slurm itself would replace the reason.
        vm.sh("systemctl stop slurmd; systemctl restart slurmctld; systemctl start slurmd")
        wait_for_recheck(vm)
        assert reasons(vm).startswith("Low coolant flow")
        vm.sh("echo '# stale' >> /etc/gresgen/gpu.map")
        nightly = cluster.play(playbook="gresgen.gpu.drift").text
        assert "gpu.map" in nightly and "ccepted" in nightly and CARDS[2] in nightly
        cluster.take_down("gpu01")
        cluster.play(playbook="gresgen.gpu.drift", status=2)


def test_a_reconfigure_under_systemd_counts_as_loading_the_lines(vm, tmp_path, monkeypatch):
    cluster = as_cluster(vm, tmp_path, monkeypatch)
    _, files = render_for(vm.machine)
    assert start_slurm(vm, files) == IDLE
    vm.run("touch", GRES_CONF)
    assert "not yet loaded" in runs.audit(cluster)["summary"]
    vm.run("scontrol", "reconfigure")
    vm.wait_for("grep -a SLURMD_RECONF /proc/$(systemctl show --value -p MainPID slurmd)/environ && srun true")
    assert "not yet loaded" not in runs.audit(cluster)["summary"]
    vm.sh(STOP)


def test_under_auth_slurm_a_busy_node_is_drained_before_its_slurmd_stops(vm, tmp_path):
    more = {f"{UNITS}/slurmd.service.d/10-site.conf": "[Service]\nTimeoutStartSec=1h\n"}
    with installed(vm, more=more) as files, under_ansible(vm, tmp_path) as cluster:
        vm.sh("install -o slurm -m 600 /dev/null /etc/slurm/slurm.key; head -c 128 /dev/urandom >/etc/slurm/slurm.key")
        assert start_slurm(vm, files, extra="AuthType=auth/slurm\nCredType=cred/slurm") == IDLE
        cluster.play(allow="memory")
        assert vm.sh("systemctl show -p TimeoutStartUSec slurmd") == "TimeoutStartUSec=1h\n"
        start_a_job(vm)
        wait_for_recheck(vm)
        vm.put({GRES_CONF: with_exchanged_files(files["gres.conf"])})
        vm.sh("systemctl stop slurmd")
        # Here the controller's socket serves scontrol, which a real node does not have.
        assert "is near the cores" in reasons(vm)
        vm.sh("systemctl start slurmd")
        finish_the_job(vm)
        vm.sh("rm /etc/slurm/slurm.key")


def test_running_jobs_get_their_slurmd_back_when_the_controller_returns(vm):
    with installed(vm) as files:
        assert start_slurm(vm, files, extra="MessageTimeout=15") == IDLE
        start_a_job(vm)
        vm.sh("systemctl stop slurmctld")
        vm.change_hardware(without_a_gpu())
        assert not restart_slurmd(vm)
        vm.sh("systemctl start slurmctld")
        vm.wait_for("systemctl is-active slurmd")
        assert "GPU 2 at 0000:30:00.0 is missing" in reasons(vm)
        finish_the_job(vm)


def test_no_job_starts_on_a_wrong_node_while_the_controller_is_away(vm):
    with installed(vm) as files:
        assert start_slurm(vm, files, extra="MessageTimeout=15") == IDLE
        start_a_job(vm)
        vm.run("sbatch", "--hold", "--gres=gpu:1", "--wrap=touch started", user=USER)
        # A controller that was restarted would wait to hear from slurmd. One that only stalled sends jobs at once.
        vm.sh("systemctl kill --signal=STOP slurmctld")
        vm.change_hardware(without_a_gpu())
        assert not restart_slurmd(vm)
        # The worst case: the controller sends a job before the drain, and slurmd is restarted while it still tries.
        vm.sh("systemctl stop gresgen-recheck; systemctl kill --signal=CONT slurmctld; scontrol release 2")
        vm.sh("until squeue -h -j 2 -o %T | grep RUNNING; do sleep 0.2; done; systemctl restart slurmd")
        assert "GPU 2 at 0000:30:00.0 is missing" in reasons(vm)
        finish_the_job(vm)
        vm.wait_for("! squeue -h -o %T | grep -v PENDING")
        assert vm.sh("squeue -h -o %i") == "2\n"
        assert "started" not in vm.sh("ls", user=USER)


def test_a_configless_node_is_judged_by_what_the_controller_has(vm):
    more = {
        f"{UNITS}/slurmctld.service.d/own.conf": "[Unit]\nConditionPathExists=\n"
        "[Service]\nEnvironment=SLURM_CONF=/etc/controller/slurm.conf\n",
        f"{UNITS}/slurmd.service.d/site.conf": "[Service]\nEnvironmentFile=/etc/slurmd.env\n",
        "/etc/slurmd.env": 'SLURMD_OPTIONS="--conf-server 127.0.0.1"\n',
    }
    sinfo = "SLURM_CONF=/etc/controller/slurm.conf sinfo -h -o '%t %E'"
    with installed(vm, more=more) as files:

        def give_the_controller(gres_conf):
            conf = slurm_files(files | {"gres.conf": gres_conf}, "gpu01", "SlurmctldParameters=enable_configless")
            vm.put({path.replace("/slurm/", "/controller/"): text for path, text in conf.items()})
            vm.sh("systemctl restart slurmctld")

        vm.sh(f"{STOP}rm -f /etc/slurm/*.conf")
        give_the_controller(with_exchanged_files(files["gres.conf"]))
        assert not restart_slurmd(vm)
        assert "gresgen: /run/slurm/conf/gres.conf: /dev/nvidia0 is near the cores 2-3" in vm.sh(sinfo)
        give_the_controller(files["gres.conf"])
        vm.wait_for("systemctl is-active slurmd")
        wait_for_recheck(vm)
        vm.wait_for(f"{sinfo} | grep '^idle '")
        assert vm.sh(f"{sinfo} --list-reasons") == ""
        # The controller still has our old reason, which must not look like a drain that is left to take back.
        assert restart_slurmd(vm)
        wait_for_recheck(vm)
        assert vm.run(BOOT, "--check").stdout == ""


def test_shifted_bus_numbers_pass_and_modes_reach_the_same_cards(vm):
    with installed(vm, {"withhold": [CARDS[1]], "slurm": {"device_paths": "stable"}}) as files:
        shifted = small_machine()
        for gpu in shifted.gpus:
            gpu.pci = at(gpu.rank[1] + 0x10)
        vm.change_hardware(shifted)
        assert start_slurm(vm, files) == IDLE
        assert vm.sh("cat /sim/nvml/*/compute_mode") == "0200"
        assert [cards for cards, _ in what_tasks_get(vm, "-n3", "--gpus-per-task=1")] == [[at(n)] for n in (32, 64, 80)]


def test_lost_links_are_reported_and_stop_nothing(vm):
    linked = changed(lambda machine: link_all(machine.gpus, 6))
    vm.change_hardware(linked)
    with installed(vm) as files:
        linked.gpus[1].lanes_down = 18
        vm.change_hardware(linked)
        assert start_slurm(vm, files) == IDLE
        assert vm.run(BOOT, "--check", user=USER).stdout.splitlines() == [
            "GPU 1 at 0000:20:00.0 has 0 of its 18 links up",
            "Jobs will be bound rightly all the same.",
        ]


def test_no_device_file_is_made_where_the_driver_is_told_to_make_none(vm):
    with installed(vm) as files:
        vm.change_hardware(changed(lambda machine: machine.params.update(ModifyDeviceFiles=0)), make_devices=False)
        vm.put(slurm_files(files, "gpu01"))
        vm.sh(f"{STOP}systemctl start slurmctld")
        assert not restart_slurmd(vm)
        assert "/dev/nvidia3 does not exist" in reasons(vm) and "nvidia" not in vm.sh("ls /dev")


def test_another_schedulers_daemon_waits_until_the_node_is_right(vm):
    mom = {f"{UNITS}/pbs_mom.service": "[Service]\nExecStart=sleep infinity\n"}
    with installed(vm, {"targets": ["torque"], "torque": {"translate": True}}, mom):
        vm.change_hardware(without_a_gpu())
        assert vm.run("systemctl", "start", "pbs_mom", check=False).returncode == 1
        vm.change_hardware(small_machine())
        vm.wait_for("systemctl is-active pbs_mom")
        vm.sh("systemctl stop pbs_mom")


def test_more_cores_come_online():
    wide = small_machine(cores_per_numa=4)
    with booted_with(wide, small_machine()) as vm:
        vm.wait_for("sinfo -R -o %E | grep gresgen")
        assert "since the node line counts cores wrongly" in reasons(vm)
        assert not slurmd_runs(vm)
        # The controller keeps the drain across the boot.
        vm.sh("systemctl stop slurmctld")
        vm.reboot(small_machine())
        wait_until_idle(vm)


def test_the_bios_splits_each_socket_into_numa_nodes():
    split = small_machine(numa_per_socket=2, cores_per_numa=1)
    for node, gpu in enumerate(split.gpus):
        gpu.numa = node
    with booted_with(split, small_machine()) as vm:
        assert registered_state(vm) == IDLE
        assert what_tasks_get(vm, "--ntasks=4", "--gpus-per-task=1") == EACH_BESIDE_ITS_CORE


@pytest.mark.parametrize("unit", ["dkms", "site-driver"])
def test_the_driver_is_built_at_boot(unit):
    """Debian's dkms.service comes before network-online.target, and a site orders slurmd after a unit of its own."""
    builds = "[Service]\nType=oneshot\nExecStart=sh -c 'until [ -e /run/built ]; do sleep 2; done'\n"
    more = {
        f"{UNITS}/{unit}.service": f"[Unit]\n{'Before=network-online.target' * (unit == 'dkms')}\n{builds}",
        f"{UNITS}/slurmd.service.d/site.conf": f"[Unit]\nWants={unit}.service\n" + "After=site-driver.service\n",
        # The same unit, with no patience for hardware, so that starting too early fails at once.
        f"{UNITS}/gresgen-boot.service.d/now.conf": "[Service]\nExecStart=\n"
        f"ExecStart={BOOT} --ordered-like slurmd.service\n",
    }
    no_driver = changed(lambda machine: [vars(gpu).update(state="unbound") for gpu in machine.gpus])
    with booted_with(no_driver, small_machine(), more) as vm:
        vm.wait_for(f"systemctl show -p ActiveState {unit} | grep activating")
        vm.sh("sleep 40")
        vm.change_hardware(small_machine(), make_devices=False)
        vm.sh("touch /run/built; systemctl is-system-running --wait")
        assert registered_state(vm) == IDLE
        assert "gresgen:" not in vm.journal(1000) and "would not be bound" not in vm.journal(1000)


@pytest.mark.parametrize("missing", [boot_conf.PROGRAM, boot_conf.PATH])
def test_slurmd_starts_and_jobs_run_without_the_check(vm, missing):
    with installed(vm) as files:
        vm.run("rm", missing)
        assert start_slurm(vm, files) == IDLE
        assert what_tasks_get(vm, "--ntasks=4", "--gpus-per-task=1") == EACH_BESIDE_ITS_CORE
