"""The role on a live node, then the real boot program, then real Slurm."""

import copy
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from gresgen.common import drain_reasons as reasons
from tests.plays.harness import Cluster
from tests.rig.scenario import slurm_on, start_rendered
from tests.rig.verdict import wrong_bindings
from tests.sim import catalog
from tests.support import RELEASES, python36

BOOT = "/usr/local/sbin/gresgen-boot"


def shuffled(machine, minors=(1, 3, 0, 2)):
    machine = copy.deepcopy(machine)
    for gpu, minor in zip(machine.gpus, minors, strict=True):
        gpu.minor = minor
    return machine


def install(slurm, folder, settings):
    cluster = Cluster(folder)
    cluster.put_live(slurm.node)
    cluster.play(settings=settings)
    return (slurm.etc / "gres.conf").read_text()


@pytest.mark.parametrize("paths", ["as rendered", "kernel"])
def test_slurm_20_11_binds_reversed_minors_rightly_only_through_the_links(paths, tmp_path):
    with slurm_on(catalog.reversed_minors(), "20.11", make_devices=False) as slurm:
        gres_conf = install(slurm, tmp_path, {})
        slurm.node.reboot_as(slurm.node.machine)
        slurm.node.run(BOOT)
        if paths == "kernel":
            gres_conf = re.sub(r"/dev/gresgen/gpu(\d)", lambda link: f"/dev/nvidia{3 - int(link[1])}", gres_conf)
        # Slurm places jobs by socket, and 20.11 has no numa_node_as_socket, so the node line stands in for it.
        nodes_conf = (slurm.etc / "nodes.conf").read_text()
        nodes_conf = nodes_conf.replace("SocketsPerBoard=1 CoresPerSocket=64", "SocketsPerBoard=4 CoresPerSocket=16")
        slurm.configure({"gres.conf": gres_conf, "nodes.conf": nodes_conf}, "SlurmdParameters=config_overrides")
        assert slurm.start() == "idle"
        assert len(wrong_bindings(slurm, "numa")) == (4 if paths == "kernel" else 0)


def test_slurm_20_11_gives_a_task_on_the_first_cores_the_last_gpu(tmp_path):
    with slurm_on(catalog.reversed_minors(), "20.11") as slurm:
        install(slurm, tmp_path, {})
        slurm.configure({})
        # --gpu-bind=closest goes by the CPUs that the task really has, and it inherits those of slurmd.
        slurm.pin = ["taskset", "--cpu-list", "0"]
        assert slurm.start() == "idle"
        tasks = slurm.run("srun", "-n2", "--gres=gpu:4", "--gpu-bind=closest", "printenv", "CUDA_VISIBLE_DEVICES")
        assert tasks.stdout.split() == ["3", "3"]


@pytest.mark.parametrize("release", RELEASES)
def test_stable_paths_survive_a_shuffle_of_minors(release, tmp_path):
    machine = catalog.lsf_exclusive()
    with slurm_on(machine, release, make_devices=False) as slurm:
        gres_conf = install(slurm, tmp_path, {"slurm": {"device_paths": "stable"}})
        slurm.node.reboot_as(shuffled(machine))
        slurm.node.run(BOOT)
        slurm.configure({})
        assert slurm.start() == "idle"
        assert wrong_bindings(slurm) == []
        assert (slurm.etc / "gres.conf").read_text() == gres_conf


def test_kernel_paths_go_wrong_after_the_same_shuffle_and_the_boot_program_says_whom_that_harms(tmp_path):
    machine = catalog.lsf_exclusive()
    with slurm_on(machine, "24.11") as slurm:
        install(slurm, tmp_path, {})
        slurm.node.reboot_as(shuffled(machine))
        slurm.configure({"cgroup.conf": "ConstrainDevices=yes\n"}, "TaskPlugin=task/cgroup")
        refused = slurm.node.run(BOOT, check=False)
        assert refused.returncode == 1 and "/dev/nvidia0 is near the cores 18-35, not 0-17" in refused.stderr
        # Unconfined jobs go by their line's place, so only the files are those of other cards.
        slurm.configure({})
        assert "Jobs will be bound rightly all the same" in slurm.node.run(BOOT).stdout
        assert slurm.start() == "idle"
        assert [problem.partition(" [")[0] for problem in wrong_bindings(slurm)] == ["confines in the order"]


def install_boot_check(node):
    for folder in ("etc", "usr/local"):
        node.run("cp", "-r", f"{node.work}/out/nodes/lsf01/{folder}/.", f"/{folder}")
    (node.work / "bin/scontrol").write_text(f'#!/bin/sh\nexec chroot {node.chroot} scontrol "$@"\n')
    (node.work / "bin/scontrol").chmod(0o755)


@pytest.mark.parametrize("release", RELEASES)
def test_each_release_is_drained_with_the_cause_and_keeps_an_admins_reason(release):
    with slurm_on(catalog.lsf_exclusive(), release) as slurm:
        node = slurm.node
        files = start_rendered(slurm)
        install_boot_check(node)
        (slurm.etc / "gres.conf").write_text(files["gres.conf"].replace("nvidia3", "nvidia9"))

        def starts_with_the_reason():
            done = node.run(python36(), BOOT, "--before", "slurmd.service", check=False)
            return done.returncode == 0, slurm.run("sinfo", "-R", "--noheader", "--format=%E").stdout.strip()

        assert slurm.hold("--gres=gpu:1")
        first, second = (
            reasons.for_problems([f"/etc/slurm/gres.conf: /dev/nvidia{minor} does not exist"], had_jobs=True)
            for minor in (9, 8)
        )
        assert starts_with_the_reason() == (True, first)
        (slurm.etc / "gres.conf").write_text(files["gres.conf"].replace("nvidia3", "nvidia8"))
        assert starts_with_the_reason() == (True, second)
        for theirs in (
            f"{first}, ticket 12",
            first.replace("exist", "exist, and it leaks"),
            "Low coolant flow, do not resume",
            "gres/gpu is being replaced",
        ):
            slurm.run("scontrol", "update", "NodeName=lsf01", "State=DRAIN", f"Reason={theirs}")
            assert starts_with_the_reason() == (True, theirs)


def stop_slurmd(slurm):
    nsenter = slurm.daemons.pop("slurmd")
    os.kill(int(Path(f"/proc/{nsenter.pid}/task/{nsenter.pid}/children").read_text()), signal.SIGTERM)
    nsenter.wait()


def slurmd_may_start(node):
    return node.run(python36(), BOOT, "--before", "slurmd.service", check=False).returncode == 0


def wait_for_output(slurm, pattern, *command):
    end = time.monotonic() + 120
    while not re.search(pattern, shown := slurm.run(*command).stdout.strip()):
        assert time.monotonic() < end, shown
        time.sleep(0.3)
    return shown


def test_a_reason_that_slurm_wrote_over_ours_is_left_alone():
    machine = catalog.lsf_exclusive()
    with slurm_on(machine, "24.11") as slurm:
        start_rendered(slurm, {"slurm": {"autodetect": True}})
        install_boot_check(slurm.node)
        assert slurm.hold("--gres=gpu:1")
        stop_slurmd(slurm)
        machine.gpus.pop()
        slurm.node.reboot_as(machine)
        assert slurmd_may_start(slurm.node)
        assert slurm.start_slurmd() == "drained"
        reason = ("sinfo", "-R", "--noheader", "--format=%E")
        wait_for_output(slurm, "gres/gpu count", *reason)
        assert slurmd_may_start(slurm.node)
        assert slurm.run(*reason).stdout.startswith("gres/gpu count")


def test_a_job_that_is_sent_just_before_a_late_drain_does_not_start():
    with slurm_on(catalog.lsf_exclusive(), "24.11") as slurm:
        node = slurm.node
        files = start_rendered(slurm)

        def wait_for_second_job(*states):
            return wait_for_output(slurm, "|".join(states), "squeue", "-h", "-tall", "-j2", "-o%T")

        assert slurm.hold("--gres=gpu:1")
        stop_slurmd(slurm)
        install_boot_check(node)
        (slurm.etc / "gres.conf").write_text(files["gres.conf"].replace("Cores=0-17", "Cores=18-35"))
        real = (node.work / "bin/scontrol").read_text()
        (node.work / "bin/scontrol").write_text("#!/bin/sh\necho Unable to contact slurm controller; exit 1\n")
        assert not slurmd_may_start(node)

        (node.work / "bin/scontrol").write_text(real)
        slurm.run("sbatch", "--gres=gpu:1", "--output=/dev/null", "--wrap=touch /mnt/started")
        wait_for_second_job("RUNNING")
        assert slurmd_may_start(node)
        assert slurm.start_slurmd() == "drained"
        assert wait_for_second_job("PENDING", "COMPLETED") == "PENDING"
        assert not (node.work / "started").exists()


def break_gres_conf(slurm, files):
    (slurm.etc / "gres.conf").write_text(files["gres.conf"].replace("Cores=0-17", "Cores=18-35"))


def state_and_reason(slurm):
    shown = slurm.run("scontrol", "show", "node", "lsf01").stdout
    return " ".join(re.findall(r"(?<= State=)\S+|(?<=Reason=).*", shown))


def start_recheck(node):
    """Run the recheck as its unit would, beside a slurmd that systemd calls active. It ends with the node."""
    script = f'#!/bin/sh\n[ "$1" = show ] && echo ActiveState=active || echo "$@" >>{node.work}/systemctl-calls\n'
    (node.work / "bin/systemctl").write_text(script)
    (node.work / "bin/systemctl").chmod(0o755)
    command = [*node.enter(), python36(), BOOT, "--recheck", "0.2"]
    return subprocess.Popen(command, env=node.environment(), stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("release", RELEASES)
def test_only_a_node_that_had_no_job_since_its_drain_is_restarted_and_resumed(release):
    with slurm_on(catalog.lsf_exclusive(), release) as slurm:
        node, calls = slurm.node, slurm.node.work / "systemctl-calls"
        (node.work / "epilog").write_text("#!/bin/sh\nexit 1\n")
        (node.work / "epilog").chmod(0o755)
        files = start_rendered(slurm, extra="Epilog=/mnt/epilog")
        install_boot_check(node)

        def drain_and_mend(reason, meanwhile=lambda: None):
            break_gres_conf(slurm, files)
            recheck = start_recheck(node)
            wait_for_output(slurm, reason, "sinfo", "-R", "--noheader", "--format=%E")
            meanwhile()
            (slurm.etc / "gres.conf").write_text(files["gres.conf"])
            recheck.communicate(timeout=120)

        drain_and_mend(r"\(resumes by itself\)")
        assert state_and_reason(slurm).startswith("IDLE") and "DRAIN" not in state_and_reason(slurm)
        assert calls.read_text() == "restart --no-block -- slurmd.service\n"
        calls.unlink()

        job = slurm.hold("--gres=gpu:1", wait=60).environment["SLURM_JOB_ID"]

        def end_the_job_with_a_failing_epilog():
            slurm.run("scancel", job)
            wait_for_output(slurm, r"State=IDLE\+DRAIN\s", "scontrol", "show", "node", "lsf01")

        drain_and_mend("will not resume by itself", end_the_job_with_a_failing_epilog)
        assert re.match(r"IDLE\+DRAIN (gresgen: ready|Epilog error)", state_and_reason(slurm))
        assert not calls.exists()


@pytest.mark.parametrize("release", [release for release in RELEASES if release >= "24.11"])
def test_under_auth_slurm_slurmd_starts_for_running_jobs_and_the_recheck_drains_first(release):
    with slurm_on(catalog.lsf_exclusive(), release) as slurm:
        node = slurm.node
        (slurm.etc / "slurm.key").write_bytes(os.urandom(128))
        (slurm.etc / "slurm.key").chmod(0o600)
        files = start_rendered(slurm, extra="AuthType=auth/slurm\nCredType=cred/slurm")
        # A real node has no controller whose socket scontrol could use.
        assert slurm.run("rm", "/run/slurmctld/sack.socket").returncode == 0
        install_boot_check(node)
        stop_slurmd(slurm)
        break_gres_conf(slurm, files)
        assert not slurmd_may_start(node)

        (slurm.etc / "gres.conf").write_text(files["gres.conf"])
        assert slurm.start_slurmd() == "idle"
        assert slurm.hold("--gres=gpu:1", wait=60)
        stop_slurmd(slurm)
        break_gres_conf(slurm, files)
        assert slurmd_may_start(node)
        # The drain must not wait for another look at the GPUs.
        (node.work / "nvml/init").write_text("!hang")
        with start_recheck(node).stdout as said:
            assert slurm.start_slurmd() in ("busy", "drained")
            assert said.readline() == "slurmd runs, and the node is drained\n"
            assert re.match(r"MIXED\+DRAIN gresgen: .*near the cores 0-17, not 18-35", state_and_reason(slurm))
            assert slurm.run("squeue", "-h", "-o%T").stdout == "RUNNING\n"


def test_slurmd_waits_while_munged_is_down():
    with slurm_on(catalog.lsf_exclusive(), "24.11") as slurm:
        files = start_rendered(slurm)
        assert slurm.hold("--gres=gpu:1", wait=60)
        stop_slurmd(slurm)
        install_boot_check(slurm.node)
        break_gres_conf(slurm, files)
        assert slurm.run("mv", "/run/munge", "/run/away").returncode == 0
        refused = slurm.node.run(BOOT, "--before", "slurmd.service", check=False)
        assert (refused.returncode, "Munge" in refused.stdout) == (1, True), refused.stdout


def test_a_reason_that_outlives_a_resume_neither_holds_the_recheck_nor_blocks_a_drain():
    with slurm_on(catalog.lsf_exclusive(), "24.11") as slurm:
        files = start_rendered(slurm)
        install_boot_check(slurm.node)
        assert slurm.hold("--gres=gpu:1", wait=60)

        def leave(reason):
            for change in (["State=DRAIN", f"Reason={reason}"], ["State=RESUME"]):
                slurm.run("scontrol", "update", "NodeName=lsf01", *change)
            assert re.match(rf"MIXED\S* {re.escape(reason)}", state_and_reason(slurm))

        leave(reasons.for_problems(["GPU 3 is missing"], had_jobs=False))
        assert start_recheck(slurm.node).communicate(timeout=120)[0].count("resume") == 0
        leave("new fans")
        break_gres_conf(slurm, files)
        assert slurmd_may_start(slurm.node)
        assert re.match(r"MIXED\+DRAIN\S* gresgen: ", state_and_reason(slurm))


@pytest.mark.parametrize("release", ["20.11", "24.11"])
def test_an_admins_reboot_is_not_cancelled_and_its_next_state_stays(release):
    with slurm_on(catalog.lsf_exclusive(), release) as slurm:
        node = slurm.node
        start_rendered(slurm, extra="RebootProgram=/bin/true")
        install_boot_check(node)
        job = slurm.hold("--gres=gpu:1", wait=60).environment["SLURM_JOB_ID"]
        ours = reasons.for_problems(["x"], had_jobs=False)
        slurm.run("scontrol", "update", "NodeName=lsf01", "State=DRAIN", f"Reason={ours}")
        slurm.run("scontrol", "reboot", "ASAP", "nextstate=DOWN", "lsf01")
        scontrol = node.work / "bin/scontrol"
        scontrol.write_text(scontrol.read_text().replace("exec", f'echo "$1" >>{node.work}/asked; exec'))
        recheck = start_recheck(node)
        assert "update" not in wait_for_output(slurm, r"show\s+\w+", "cat", "/mnt/asked")

        slurm.run("scancel", job)
        wait_for_output(slurm, "reboot issued", "scontrol", "show", "node", "lsf01")
        stop_slurmd(slurm)
        slurm.start_slurmd("-b")
        assert "resumed" not in recheck.communicate(timeout=120)[0]
        assert re.match(r"DOWN\S* gresgen: .*reboot complete", state_and_reason(slurm))
