"""The tasks of pbsdsh, started from real shells through a stand-in for Torque. A folder stands for each node."""

import contextlib
import functools
import json
import re
import shlex
import subprocess
import sys
import time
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
    moms_set_cards = True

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
        cards = {"CUDA_VISIBLE_DEVICES": ",".join(numbers)} if self.moms_set_cards else {}
        own = {"HOSTNAME": name, "PBS_JOBID": JOB_ID, **cards, **gpu_file}
        return {"PATH": "/usr/bin:/bin", "PBS_NODEFILE": str(self.folder / "nodes"), **submitted, **own}

    def login_command(self, script):
        login = f'set -eu; for script in ./etc/profile.d/*.sh; do . "$script"; done; exec {self.shell} -c "$1"'
        return [self.shell, "-c", login, "login", script]

    def run(self, script, slots=SLOTS, **submitted):
        """Run a job script after the login scripts of the first slot's node. Keywords are as from `qsub -v`."""
        self.write("nodes", "".join(f"{name}\n" for name in slots))
        self.write("gpus", "".join(f"{line}\n" for line in self.gpu_lines))
        for name in MINORS:
            variables = self.environment_on(name, slots[0], submitted)
            self.write(f"{name}/mom.env", "".join(f"{key}={value}\n" for key, value in variables.items()))
        return subprocess.run(
            self.login_command(script),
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


class TcshJob(Job):
    def login_command(self, script):
        path = self.write("script", f"#!/bin/sh\n{script}\n")
        login = f"set loginsh; setenv PATH {self.torque_bin}:$PATH:q; source .{self.shell}; {path}"
        return [require_program("tcsh"), "-f", "-c", login]


@pytest.fixture
def bash_job(tmp_path, torque_bin):
    return Job(tmp_path, "bash", torque_bin)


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


def test_the_manuals_form_corrects_a_rank_that_got_the_first_nodes_environment(job):
    (form,) = re.findall(r"(?m)^    mpirun (.*) COMMAND", (REPOSITORY / "docs/reference/torque.md").read_text())
    job.write("bin/show", '#!/bin/sh\necho "$1" "$CUDA_VISIBLE_DEVICES"\n')
    rank = f"{form.replace('/etc/', './etc/')} show 'a  b'"
    done = job.run(f"PATH={job.folder}/bin:$PATH; {job.torque_bin}/pbsdsh -E -n2 {rank}")
    assert (done.stdout, done.stderr) == (f"a  b {RIGHT['g10']}\n", "")


def cards_after_a_login(job, call):
    """The cards of the tasks on g1, g10 and plain, each of which reads its node's login scripts once more."""
    task = "for script in ./etc/profile.d/*.sh; do . $script; done; echo $CUDA_VISIBLE_DEVICES"
    done = job.run(f"{call} sh -c '{task}'", ("g1", "g10", "plain"))
    assert done.stderr == ""
    return done.stdout.splitlines()


@pytest.mark.parametrize(
    ("call", "cards"),
    [
        ("pbsdsh -e CUDA_VISIBLE_DEVICES=1", "1"),
        ("pbsdsh -e A=b,CUDA_VISIBLE_DEVICES=1,2,C=d", "1,2"),
        ("pbsdsh env CUDA_VISIBLE_DEVICES=1", "1"),
        ("CUDA_VISIBLE_DEVICES=1 pbsdsh -E", "1"),
        ("CUDA_VISIBLE_DEVICES= pbsdsh -E", ""),
        ("CUDA_VISIBLE_DEVICES=1 pbsdsh -e CUDA_VISIBLE_DEVICES", "1"),
    ],
)
def test_the_callers_own_choice_stays_on_every_node(job, call, cards):
    assert cards_after_a_login(job, call) == [cards] * 3


@pytest.mark.parametrize(
    "call",
    [
        "pbsdsh -E",
        "pbsdsh -e CUDA_VISIBLE_DEVICES",
        "pbsdsh -e CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES",
        "pbsdsh -e MY_CUDA_VISIBLE_DEVICES=x,CUDA_VISIBLE_DEVICES_TOO=y",
        "CUDA_VISIBLE_DEVICES=1 pbsdsh",
        "unset CUDA_VISIBLE_DEVICES; pbsdsh -E",
    ],
)
def test_a_call_that_hands_on_no_choice_gives_each_node_its_own_cards(job, call):
    job.gpu_lines[-1] = "plain-gpu2"
    assert cards_after_a_login(job, call) == [RIGHT["g1"], RIGHT["g10"], "2"]


def test_the_other_variables_of_a_list_arrive(job):
    assert job.cards("C=d pbsdsh -n2 -e 'A=a  *,CUDA_VISIBLE_DEVICES,C' printenv A C") == [("a  *", "d")]


def test_a_job_that_sets_the_path_of_its_submission(job):
    submitted = {"PBS_O_PATH": f"{job.torque_bin}:/usr/bin:/bin"}
    assert job.cards(f"export PATH=$PBS_O_PATH; env pbsdsh -n2 {SHOW}", **submitted) == right("g10")


@pytest.mark.parametrize("rest", ["$PATH", "/usr/bin:/bin"])
def test_a_bash_job_that_puts_torques_folder_first(bash_job, rest):
    assert bash_job.cards(f"PATH={bash_job.torque_bin}:{rest}; pbsdsh -n2 {SHOW}") == right("g10")


def test_no_function_where_no_node_is_numbered_differently():
    files = rendered([node("g1", (0, 1))], {"targets": ["torque"]}, "torque")
    assert "export -f" not in files[f"nodes/g1{torque.PBSDSH_PATH_SCRIPT}"]


def test_the_function_works_on_once_the_wrapper_is_gone(bash_job):
    assert bash_job.cards(f"rm .{torque.PBSDSH}; pbsdsh -h plain {SHOW}") == right("plain")


def test_a_job_can_kill_a_call_in_the_background(bash_job):
    task = "sh -c 'echo $PPID >../pid; exec sleep 6' >/dev/null 2>&1"
    bash_job.run(f"pbsdsh -n0 {task} & until [ -s ../pid ]; do sleep 0.1; done; kill $!")
    command_line = Path(f"/proc/{int((bash_job.folder / 'pid').read_text())}/cmdline")
    deadline = time.monotonic() + 4
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        while command_line.read_bytes():
            assert time.monotonic() < deadline
            time.sleep(0.1)


def test_a_call_in_the_background_runs_to_its_end(bash_job):
    assert bash_job.cards(f"(pbsdsh -n2 sh -c 'sleep 1.5; {SHOW}' &) | cat") == right("g10")


@pytest.mark.parametrize("login_script", torque.TCSH_HOOKS)
def test_a_job_whose_login_shell_is_tcsh(tmp_path, torque_bin, login_script):
    job, odd = TcshJob(tmp_path, login_script, torque_bin), "/a  b/'\"`id`!*$x~{"
    script = f"{SHOW}; pbsdsh -E -c3 {SHOW}; printenv CUDA_DEVICE_ORDER PBS_O_PATH"
    *tasks, last = job.cards(script, PBS_O_PATH=odd)
    assert [cards for _, cards in tasks] == [RIGHT[host] for host in ("g1", *SLOTS[:3])]
    assert last == ("PCI_BUS_ID", f"{tmp_path}/g1{torque.PBSDSH_FOLDER}:{odd}")
    assert job.cards(f"pbsdsh {SHOW}", ("cpu", "g1")) == right("cpu", "g1")
    job.gpu_lines = []
    assert job.cards(f"{SHOW}; command -v pbsdsh printenv | head -1; echo") == [
        ("g1", ""),
        (f"{torque_bin}/pbsdsh", ""),
    ]


def test_a_task_keeps_the_exported_options_of_the_shell(bash_job):
    task = bash_job.write("rate=1/task", "#!/bin/bash\necho $- $BASHOPTS; false; echo went on\n")
    start = "set -eu; shopt -s nullglob; export SHELLOPTS BASHOPTS;"
    ours, theirs = (bash_job.run(f"{start} {at}pbsdsh -E -n2 {task}") for at in ("", f"{bash_job.torque_bin}/"))
    assert (ours.stdout, ours.stderr) == (theirs.stdout, theirs.stderr) and "nullglob" in ours.stdout


def test_a_task_whose_path_lacks_the_systems_programs(job):
    assert job.cards(f"pbsdsh -n2 -e PATH=/nowhere /usr/bin/{SHOW}") == right("g10")


def test_a_node_where_the_job_has_no_gpu_and_torque_sets_no_variable(job):
    job.gpu_lines, job.moms_set_cards = ["g1-gpu0"], False
    assert job.cards("pbsdsh -n2 sh -c 'echo $HOSTNAME; echo ${CUDA_VISIBLE_DEVICES-unset}'") == [("g10", "unset")]


def test_the_gpus_of_the_job_that_submitted_this_one_are_not_used(job):
    inherited = {"GRESGEN_TORQUE_GPUS": "6.server: g1-gpu1 g10-gpu0 ", "GRESGEN_TORQUE_JOB": "g10:6.server"}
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
    assert differing <= {"PATH", "PBS_TASKNUM", "PWD", "SHLVL", "_", "BASH_FUNC_pbsdsh%%"}


@pytest.mark.parametrize("arguments", ["", "-u", "-n", "--help", "-n2 false"])
def test_a_call_fails_as_it_did(job, arguments):
    ours, theirs = (job.run(f"{at}pbsdsh {arguments}") for at in ("", f"{job.torque_bin}/"))
    assert (ours.returncode, ours.stderr) == (theirs.returncode, theirs.stderr.replace(f"{job.torque_bin}/", ""))


def test_a_task_whose_program_is_missing_fails(job):
    assert "task 2 exit status" in job.run("pbsdsh -n2 no-such-program").stderr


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
