"""Jobs and their tasks, started through the real job starter with the environment that a MOM gives them."""

import itertools
import json
import subprocess
import sys

import pytest

from gresgen.targets import torque
from gresgen.targets.merging import MergeError
from gresgen.targets.rendering import NodeRenderError
from tests.support import rendered, require_program
from tests.targets.test_other_schedulers import node

# Each node's minors in PCI order.
MINORS = {"g1": (3, 2, 1, 0), "g2": (1, 2, 3, 0), "cpu": ()}
# The minors that Torque gave the job, and where those cards stand in PCI order.
ASSIGNED = {"g1": (0,), "g2": (2, 1)}
RIGHT = {"g1": "3", "g2": "0,1"}
WHOLE_NODES = dict.fromkeys(ASSIGNED, (3, 2, 1, 0))
JOB_ID = "7[1].server"
OUR_LINE = f"$job_starter {torque.STARTER}\n"
PRINT_ENVIRONMENT = (sys.executable, "-ISc", "import json, os; print(json.dumps(dict(os.environ)))")


def files_for(minors=MINORS, overrides=(), **settings):
    settings = {"targets": ["torque"], "torque": settings, "overrides": list(overrides)}
    return rendered([node(name, each) for name, each in minors.items()], settings, "torque")


class Job:
    """A job whose first node is g1. `submitted` are its variables from qsub."""

    def __init__(self, folder, assigned=ASSIGNED, files=None, **submitted):
        self.folder, self.assigned, self.submitted = folder, assigned, submitted
        self.files = files or files_for(translate=True)
        self.gpu_file = folder / f"{JOB_ID}gpu"

    def start(self, host, *command, passed=None, script=""):
        """Start the first task, or with `passed` a later one that gets those variables from its caller."""
        hook, starter = self.folder / "hook", self.folder / "starter"
        hook.write_text(self.files[f"nodes/{host}{torque.HOOK}"])
        starter.write_text(self.files[f"nodes/{host}{torque.STARTER}"].replace(torque.HOOK, str(hook)))
        starter.chmod(0o755)
        own = {"PBS_JOBID": JOB_ID, "CUDA_VISIBLE_DEVICES": ",".join(map(str, self.assigned[host]))}
        own |= {"PBS_TASKNUM": "1", "SHELL": command[0]} if passed is None else {"PBS_TASKNUM": "2"}
        self.gpu_file.unlink(missing_ok=True)
        if host == "g1":
            self.gpu_file.write_text("".join(f"{name}-gpu{n}\n" for name, each in self.assigned.items() for n in each))
            own["PBS_GPUFILE"] = str(self.gpu_file)
        variables = {"PATH": "/usr/bin:/bin", "HOME": str(self.folder), **self.submitted, **own, **(passed or {})}
        done = subprocess.run([starter, *command], env=variables, input=script, capture_output=True, text=True)
        self.errors = done.stderr
        return done.stdout

    def environment(self, host="g1", passed=None):
        command = ("/usr/bin/env", *PRINT_ENVIRONMENT)
        return json.loads(self.start(host, *command, passed=passed))

    def cards(self, host, passed):
        cards = self.start(host, "printenv", "CUDA_VISIBLE_DEVICES", passed=passed).strip()
        assert self.errors == ""
        return cards


@pytest.mark.parametrize("minors", list(itertools.permutations(range(3))), ids=str)
def test_by_default_a_task_that_misses_the_hook_lands_on_no_other_jobs_card(minors, tmp_path):
    if minors != (0, 1, 2):
        with pytest.raises(NodeRenderError, match=r"share a card.*Set torque\.translate") as refusal:
            files_for({"g1": minors, "g2": (0, 1, 2)})
        assert refusal.value.nodes == {"g1"}
        return
    files = files_for({"g1": minors})
    assert [path for path in files if path.startswith("nodes/")] == [f"nodes/g1{torque.HOOK}"]
    script = f"{files[f'nodes/g1{torque.HOOK}']}\necho $CUDA_VISIBLE_DEVICES"
    for number in minors:
        (tmp_path / "7gpu").write_text(f"g1-gpu{number}\n")
        variables = {"PBS_JOBID": "7", "PBS_GPUFILE": str(tmp_path / "7gpu")}
        assert subprocess.check_output(["sh", "-c", script], env=variables, text=True) == f"{number}\n"


@pytest.mark.parametrize("shell", ["sh", "bash", "tcsh"])
def test_the_first_shell_is_a_login_shell_with_the_jobs_cards(shell, tmp_path):
    script = "echo $0 $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER\n"
    output = Job(tmp_path).start("g1", require_program(shell), script=script)
    assert output.splitlines()[-1] == f"-{shell} {RIGHT['g1']} PCI_BUS_ID"


@pytest.mark.parametrize("host", RIGHT)
def test_each_task_gets_the_cards_assigned_on_its_node(host, tmp_path):
    job = Job(tmp_path)
    # pbsdsh hands on nothing. Open MPI hands on everything, and some scripts unset the cards first.
    everything = job.environment()
    without_cards = {key: value for key, value in everything.items() if key != "CUDA_VISIBLE_DEVICES"}
    from_a_task = job.environment(host, {})
    for passed in ({}, everything, without_cards, from_a_task):
        assert job.cards(host, passed) == RIGHT[host]


def test_a_task_that_inherits_the_first_shells_variables_is_no_login_shell(tmp_path):
    job = Job(tmp_path)
    passed = job.environment() | {"SHELL": "/bin/sh"}
    assert job.start("g2", "/bin/sh", passed=passed, script="echo $0") == "/bin/sh\n"


@pytest.mark.parametrize(
    ("assigned", "choice", "cards"),
    [(WHOLE_NODES, "2,1", "2,1"), (ASSIGNED, "1", "1"), (ASSIGNED, "2", "0,1"), (ASSIGNED, "", "0,1")],
)
def test_a_job_may_choose_among_its_own_cards_only(assigned, choice, cards, tmp_path):
    job = Job(tmp_path, assigned)
    assert job.cards("g2", job.environment() | {"CUDA_VISIBLE_DEVICES": choice}) == cards


def test_the_first_nodes_cards_are_no_choice_on_another_node(tmp_path):
    job = Job(tmp_path, {"g1": (3,), "g2": (2, 1)})
    assert job.cards("g2", job.environment()) == "0,1"


def test_the_gpus_of_the_job_that_submitted_this_one_are_not_used(tmp_path):
    (tmp_path / "6.servergpu").write_text("g2-gpu0\n")
    inherited = {"GRESGEN_TORQUE_GPUS": "6.server: g1-gpu1 g2-gpu0 ", "PBS_GPUFILE": str(tmp_path / "6.servergpu")}
    job = Job(tmp_path, **inherited)
    assert {host: job.cards(host, {}) for host in RIGHT} == RIGHT


def test_a_job_without_gpus_gets_none(tmp_path):
    job = Job(tmp_path, {"g1": (), "g2": ()})
    assert [job.cards(host, passed) for host in RIGHT for passed in ({}, job.environment())] == [""] * 4


def test_a_job_with_too_many_gpus_for_a_variable_still_runs(tmp_path):
    job = Job(tmp_path, ASSIGNED | {f"node{number}": (0,) for number in range(12000)})
    assert job.cards("g1", job.environment()) == RIGHT["g1"] and job.cards("g2", {}) == RIGHT["g2"]


def test_a_task_keeps_its_arguments_and_its_environment(tmp_path):
    job, arguments = Job(tmp_path), ["-n", "", "a  b", "$(id) *", "'\n\""]
    assert job.start("g2", "printf", "%s|", *arguments, passed={}) == "|".join([*arguments, ""])
    (tmp_path / "env").write_text("export READ=1\n")
    passed = {
        "BASH_FUNC_module%%": "() { :; }",
        "odd.name": "1",
        "BASH_ENV": str(tmp_path / "env"),
        "SHELLOPTS": "xtrace",
    }
    got = job.environment("g2", passed)
    assert got.items() >= passed.items() and not {"READ", "BASHOPTS"} & got.keys()


def test_tasks_start_once_the_hook_is_gone(tmp_path):
    job = Job(tmp_path)
    job.files[f"nodes/g2{torque.STARTER}"] = job.files[f"nodes/g2{torque.STARTER}"].replace(torque.HOOK, "/nowhere")
    assert job.cards("g2", {}) == "2,1"


def test_all_gpu_nodes_get_the_starter_once_one_translates():
    overrides = [{"nodes": "g1", "torque": {"translate": True}}, {"nodes": "own", "torque": {"job_starter": False}}]
    files = files_for({"g1": (1, 0), "g2": (0, 1), "own": (0, 1), "cpu": ()}, overrides)
    assert [path.split("/")[1] for path in files if path.endswith(torque.STARTER)] == ["g1", "g2"]
    assert OUR_LINE in files["torque/mom_priv/config"] and OUR_LINE not in files["torque/mom_priv/config.any-build"]


@pytest.mark.parametrize(
    "line",
    [
        "$JOB_STARTER\t/opt/start # ours",
        "\ufeff$job_starter_run_privileged True",
        "$checkpoint_run_exe /usr/bin/cr_run",
        "$source_login_batch off",
        "  $source_login_interactive 0",
    ],
)
def test_the_starter_changes_nothing_that_the_site_has_asked_its_mom_for(line):
    with pytest.raises(MergeError, match=r"Set torque\.job_starter: false"):
        torque.merge_config(f"{line}\r\n", OUR_LINE)
    assert torque.merge_config(f"{line}\r\n", "") == f"{line}\r\n"


@pytest.mark.parametrize("theirs", ["", "# $job_starter /opt/start\r\n$job_starter_run_privileged no\r\n"])
def test_the_starters_line_comes_once_and_goes_again(theirs):
    merged = torque.merge_config(theirs, OUR_LINE)
    assert torque.config_values(merged)["job_starter"] == torque.STARTER
    assert torque.merge_config(merged, OUR_LINE) == merged and torque.merge_config(merged, "") == theirs
