"""The tasks of pbsdsh, started from real shells through a stand-in for Torque. A folder stands for each node."""

import functools
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from gresgen.targets import torque
from tests.support import REPOSITORY, rendered, require_program
from tests.targets.test_other_schedulers import node

# Each node's minors in PCI order. `plain` does not have our files.
MINORS = {"g1": (3, 2, 1, 0), "g10": (1, 2, 3, 0), "cpu": (), "plain": (0, 1, 2, 3)}
# The minors that Torque gave the job, and where those cards stand in PCI order.
ASSIGNED = {"g1": (0,), "g10": (2, 1), "plain": (3,)}
RIGHT = {"g1": "3", "g10": "0,1", "cpu": "", "plain": "3"}
SLOTS = ("g1", "g1", "g10", "cpu", "plain")
SHOW = "printenv HOSTNAME CUDA_VISIBLE_DEVICES"
JOB_ID = "7[1].server"


@pytest.fixture(scope="module")
def torque_bin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torque")
    subprocess.run([require_program("cc"), "-o", folder / "pbsdsh", REPOSITORY / "tests/sim/pbsdsh.c"], check=True)
    return folder


@functools.cache
def node_files():
    fleet = [node(name, minors) for name, minors in MINORS.items() if name != "plain"]
    files = rendered(fleet, {"targets": ["torque"]}, "torque")
    return {path.removeprefix("nodes/"): text for path, text in files.items() if path.startswith("nodes/")}


class Job:
    def __init__(self, folder, shell, torque_bin):
        self.folder, self.shell, self.torque_bin = folder, shell, torque_bin
        self.gpu_lines = [f"{name}-gpu{minor}" for name, minors in ASSIGNED.items() for minor in minors]
        for path, text in node_files().items():
            here = text.replace(torque.PBSDSH_FOLDER, f"{folder}/{Path(path).parts[0]}{torque.PBSDSH_FOLDER}")
            self.write(path, here.replace("/etc/profile.d/", "./etc/profile.d/"))
        for name in MINORS:
            self.write(f"{name}/etc/profile.d/torque.sh", f"PATH={torque_bin}:$PATH\n")

    def write(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)
        (self.folder / path).chmod(0o755)
        return str(self.folder / path)

    def environment_on(self, name, first, submitted):
        """What a MOM sets. It takes each host whose name starts like its own for itself."""
        numbers = [line.rpartition("-gpu")[2] for line in self.gpu_lines if line.startswith(name)]
        gpu_file = {"PBS_GPUFILE": str(self.folder / "gpus")} if name == first else {}
        own = {"HOSTNAME": name, "PBS_JOBID": JOB_ID, "CUDA_VISIBLE_DEVICES": ",".join(numbers), **gpu_file}
        return {"PATH": "/usr/bin:/bin", "PBS_NODEFILE": str(self.folder / "nodes"), **submitted, **own}

    def run(self, script, slots=SLOTS, **submitted):
        """Run a job script after the login scripts of the first slot's node. Keywords are as from `qsub -v`."""
        self.write("nodes", "".join(f"{name}\n" for name in slots))
        self.write("gpus", "".join(f"{line}\n" for line in self.gpu_lines))
        for name in MINORS:
            variables = self.environment_on(name, slots[0], submitted)
            self.write(f"{name}/mom.env", "".join(f"{key}={value}\n" for key, value in variables.items()))
        login = f'set -eu; for script in ./etc/profile.d/*.sh; do . "$script"; done; exec {self.shell} -c "$1"'
        return subprocess.run(
            [self.shell, "-c", login, "login", script],
            cwd=self.folder / slots[0],
            env=self.environment_on(slots[0], slots[0], submitted) | {"PBS_TASKNUM": "1"},
            capture_output=True,
            text=True,
            timeout=20,
        )

    def cards(self, script, slots=SLOTS, **submitted):
        """The host and the CUDA_VISIBLE_DEVICES of each task of a script that works in silence."""
        done = self.run(script, slots, **submitted)
        assert (done.returncode, done.stderr) == (0, "")
        lines = done.stdout.splitlines()
        return list(zip(lines[::2], lines[1::2], strict=True))


@pytest.fixture(params=["sh", "bash"])
def job(request, tmp_path, torque_bin):
    return Job(tmp_path, request.param, torque_bin)


def right(*hosts):
    return [(host, RIGHT[host]) for host in hosts]


def test_torques_own_pbsdsh_gives_the_wrong_cards(job):
    assert job.cards(f"{job.torque_bin}/pbsdsh -u {SHOW}")[:2] == [("g1", "0,2,1"), ("g10", "2,1")]


@pytest.mark.parametrize(
    ("options", "hosts"),
    [
        ("", SLOTS),
        ("-u --", ("g1", "g10", "cpu", "plain")),
        ("-c 3 -o", SLOTS[:3]),
        ("-svn2", ("g10",)),
        ("-h g10 -e A=b", ("g10",)),
    ],
)
def test_each_task_gets_the_cards_assigned_on_its_node(job, options, hosts):
    assert job.cards(f"pbsdsh {options} {SHOW}") == right(*hosts)


def test_a_job_that_starts_on_a_node_without_gpus(job):
    assert job.cards(f"pbsdsh {SHOW}", ("cpu", "g1", "g10")) == right("cpu", "g1", "g10")


def test_the_first_nodes_cards_do_not_travel_with_its_environment(job):
    assert [cards for _, cards in job.cards(f"pbsdsh -E -c3 {SHOW}")] == [RIGHT[host] for host in SLOTS[:3]]


def test_a_task_may_call_pbsdsh_itself(job):
    assert job.cards(f"pbsdsh -h g10 pbsdsh -n0 {SHOW}", PATH=f"{job.torque_bin}:/usr/bin:/bin") == right("g1")


def test_a_login_shell_corrects_a_rank_that_got_the_first_nodes_environment(job):
    rank = f"sh -c '. ./etc/profile.d/gresgen-torque.sh; {SHOW}'"
    assert [cards for _, cards in job.cards(f"{job.torque_bin}/pbsdsh -E -n2 {rank}")] == [RIGHT["g10"]]


@pytest.mark.parametrize("call", ["pbsdsh -e CUDA_VISIBLE_DEVICES=1 -n2", "pbsdsh -n2 env CUDA_VISIBLE_DEVICES=1"])
def test_the_callers_own_choice_stays(job, call):
    assert job.cards(f"{call} {SHOW}") == [("g10", "1")]


def test_the_gpus_of_the_job_that_submitted_this_one_are_not_used(job):
    inherited = {"GRESGEN_TORQUE_GPUS": "6.server: g1-gpu1 g10-gpu0 ", "GRESGEN_TORQUE_JOB": "g1:6.server:1"}
    assert job.cards(f"{SHOW}; pbsdsh -n2 {SHOW}", **inherited) == right("g1", "g10")
    job.gpu_lines = []
    assert job.cards(f"{SHOW}; pbsdsh -n2 {SHOW}", **inherited) == [("g1", ""), ("g10", "")]


@pytest.mark.parametrize("host", ["g10", "plain"])
def test_a_task_keeps_its_arguments_and_its_environment(job, host):
    code = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    arguments = ["-n", "", "a  b", "$(id) *", "'\n\""]
    submitted = {"BASH_FUNC_module%%": "() { :; }", "odd.name": "1", "BASH_ENV": job.write("env", "export READ=1\n")}
    call = f"pbsdsh -h {host} {shlex.join([sys.executable, '-I', '-S', '-c', code, *arguments])}"
    (got, ours), (_, theirs) = (
        json.loads(job.run(f"{at}{call}", **submitted).stdout) for at in ("", f"{job.torque_bin}/")
    )
    assert got == arguments
    differing = {key for key, _ in ours.items() ^ theirs.items() if not key.startswith(("GRESGEN_", "CUDA_"))}
    assert differing <= {"PATH", "PBS_TASKNUM", "PWD", "SHLVL", "_"}


@pytest.mark.parametrize(("arguments", "status"), [("", 2), ("-u", 2), ("-n", 2), ("false", 1), ("no-such-program", 1)])
def test_a_call_fails_as_it_did(job, arguments, status):
    assert job.run(f"pbsdsh {arguments}").returncode == status


def test_a_call_with_an_unknown_option_runs_as_it_was_written(job):
    done = job.run(f"pbsdsh -x value -n2 {SHOW}")
    assert done.stdout == "g10\n2,1\n" and "does not know the option -x" in done.stderr


def test_a_sites_own_script_gets_the_call_as_it_was_written(job):
    job.write("site/pbsdsh", f"#!/bin/sh\nexec {job.torque_bin}/pbsdsh $*\n")
    job.write("g1/etc/profile.d/use-site.sh", f"PATH={job.folder}/site:$PATH\n")
    done = job.run(f"pbsdsh -n2 {SHOW}")
    assert done.stdout == "g10\n2,1\n" and "is a script" in done.stderr


def test_the_wrapper_never_calls_itself(job):
    assert job.cards(f'PATH="${{PATH%%:*}}/:${{PATH%%:*}}:$PATH"; pbsdsh -n2 {SHOW}') == right("g10")
    job.write("g1/etc/profile.d/torque.sh", "")
    assert job.run("pbsdsh true").returncode == 127


def test_a_job_without_gpus_keeps_torques_pbsdsh(job):
    job.gpu_lines = []
    assert job.run("command -v pbsdsh").stdout == f"{job.torque_bin}/pbsdsh\n"


def test_a_job_with_too_many_gpus_for_a_variable_still_runs(job):
    job.gpu_lines += [f"node{number}-gpu0" for number in range(12000)]
    assert job.cards(f"{SHOW}; pbsdsh -h plain {SHOW}") == right("g1", "plain")
