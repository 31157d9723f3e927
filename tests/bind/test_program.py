"""The installed gresgen-bind, as a process."""

import os
import re
import subprocess
import sys

import pytest

from tests.bind.nodes import PROGRAM, confine, install
from tests.sim import catalog
from tests.support import REPOSITORY, python36

PATH = {"PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"}
TASK = {**PATH, "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "4"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return install(catalog.rails(), tmp_path_factory.mktemp("node"))


def bind(root, *arguments, env=TASK, before=()):
    command = [*before, root / PROGRAM, f"--sysroot={root}", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, errors="surrogateescape", cwd=root)


def test_the_command_gets_its_variables_and_the_rest_as_given(root):
    given = {**TASK, "BASH_FUNC_module%%": "() {  :\n}", "a.b": "\udcff", "PYTHONHOME": "/none", "PWD": str(root)}
    done = bind(root, "env", "-0", env=given)
    found = dict(entry.split("=", 1) for entry in done.stdout.split("\0")[:-1])
    added = {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID", "UCX_NET_DEVICES": "mlx5_2:1"}
    assert {name: found[name] for name in found.keys() - {"_", "SHLVL"}} == given | added
    assert done.stderr == ""


def test_the_command_takes_over_the_process_with_its_arguments(root):
    done = bind(root, "--", "sh", "-c", 'printf "%s|" $PPID "$@"; exit 7', "sh", "", "--print", "a \udcff")
    assert (done.returncode, done.stdout) == (7, f"{os.getpid()}||--print|a \udcff|")


@pytest.mark.parametrize(("trap", "status"), [(":", -13), ("trap '' PIPE", 0)])
def test_sigpipe_is_as_the_caller_had_it(root, trap, status):
    before = ["sh", "-c", f'{trap}; exec "$@"', "sh"]
    assert bind(root, "sh", "-c", "kill -PIPE $$", before=before).returncode == status


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("no-such", 127),
        ("./no-such", 127),
        ("", 127),
        ("./etc", 126),
        ("./plain", 126),
        ("./foreign", 126),
        ("./bare", 5),
    ],
)
def test_exit_statuses_are_a_shells(root, command, status):
    for name, text, mode in (("plain", "", 0o644), ("foreign", "\x7fELF\0", 0o755), ("bare", "exit 5\n", 0o755)):
        (root / name).write_text(text)
        (root / name).chmod(mode)
    done = bind(root, command)
    assert done.returncode == status
    assert done.stderr.startswith(f"gresgen-bind: {command}: ") == (status != 5)


def test_where_it_cannot_tell_the_first_task_says_so_and_all_run_unbound(root):
    tasks = [{**TASK, "MPI_LOCALRANKID": rank, "CUDA_VISIBLE_DEVICES": "0,9"} for rank in "01"]
    first, second = (bind(root, "sh", "-c", "echo $CUDA_VISIBLE_DEVICES $UCX_NET_DEVICES", env=env) for env in tasks)
    assert first.stdout == second.stdout == "0,9\n"
    assert "'9', which is not one GPU that this task can open. The command runs unbound. Name only" in first.stderr
    assert second.stderr == ""


def test_a_launchers_rank_wins_over_one_that_it_inherited_or_that_a_script_copied(root):
    """`timeout` stands for a launcher: it is no shell, and it starts its command as a child."""
    torchrun = "timeout 60 env LOCAL_RANK=3 LOCAL_WORLD_SIZE=4"
    mpirun = "timeout 60 env MPI_LOCALRANKID=2 MPI_LOCALNRANKS=4"
    for launch, rank in (
        (f'export LOCAL_RANK=0 LOCAL_WORLD_SIZE=4 TORCHELASTIC_RUN_ID=1; {mpirun} "$@"', 2),
        (f'export OMPI_COMM_WORLD_LOCAL_RANK=0; {mpirun} timeout 60 "$@"', 2),
        (f'{mpirun} {torchrun} "$@"', 3),
        (f'{torchrun} {mpirun} "$@"', 2),
        (f'{mpirun} LOCAL_RANK=0 "$@"', 2),
        ('LOCAL_RANK=1 "$@"; :', 1),
        ('LOCAL_RANK=0 "$@"; :', 0),
    ):
        done = bind(root, "--print", "--keep-cpus", env=PATH, before=["sh", "-c", launch, "sh"])
        assert f" task={rank} " in done.stdout, launch + done.stderr


def test_in_a_container_it_names_what_to_mount_and_the_manuals_mounts_are_enough(root, tmp_path):
    for folder in ("sys", "proc"):
        (tmp_path / folder).symlink_to(root / folder)
    confine(tmp_path, catalog.rails().gpus, range(4))
    said = bind(root, f"--sysroot={tmp_path}", "--print").stderr
    assert "In a container, mount the node's /etc/gresgen at that same path." in said
    mounts = re.search(r"--container-mounts=(\S+)", (REPOSITORY / "docs/reference/bind.md").read_text())[1]
    for source, target, _ in (mount.split(":") for mount in mounts.split(",")):
        (tmp_path / target[1:]).parent.mkdir(parents=True)
        (tmp_path / target[1:]).symlink_to(root / source[1:])
    inside, outside = (bind(each, "--print", "--keep-cpus").stdout for each in (tmp_path, root))
    assert inside == outside != ""


def test_print_and_bad_usage(root):
    assert " task=1 gpu=0000:61:00.0 cpus=kept numa=kept " in bind(root, "--print", "--keep-cpus").stdout
    assert ["UCX_NET" in bind(root, "--print", *words).stdout for words in ([], ["--keep-nics"])] == [True, False]
    assert bind(root, "--print", env=PATH).returncode == 1
    assert [bind(root, *words).returncode for words in ([], ["--all", "true"], ["--help"])] == [2, 2, 0]


@pytest.mark.parametrize("machine", [catalog.rails, catalog.amd_four])
def test_it_runs_on_python_3_6_without_the_slow_modules(machine, tmp_path):
    install(machine(), tmp_path)
    command = [python36(), "-ISv", tmp_path / PROGRAM, "0", f"--sysroot={tmp_path}", "--print"]
    done = subprocess.run(command, env=TASK, capture_output=True, text=True)
    assert "_VISIBLE_DEVICES=1" in done.stdout
    imported = {line.split("'")[1] for line in done.stderr.splitlines() if line.startswith("import '")}
    assert "os" in imported
    assert not imported & {"typing", "re", "enum", "collections", "pynvml"}
