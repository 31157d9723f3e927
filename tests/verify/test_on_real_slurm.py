"""`gresgen verify` against real Slurm in the namespace rig, whose nodes have only Python 3.6."""

import contextlib
import json
import shutil
import signal
import subprocess
import time
from collections import Counter

import jsonschema
import pytest

from tests.rig.scenario import slurm_on, start_rendered
from tests.rig.slurm import ENVIRONMENT
from tests.sim import catalog, tree
from tests.sim.catalog import at
from tests.sim.linked import four_in_pairs
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import GRESGEN, REPOSITORY, python36

SCHEMA = REPOSITORY / "schemas/verify.schema.json"


def pair():
    return Machine("n1", Cpus(), [Gpu(at(1), 1, 0), Gpu(at(2), 0, 1)])


@contextlib.contextmanager
def cluster(machine, release="24.11", settings=None, extra="", files=None, job_submit=None):
    """Running Slurm on these files or ours, with its clients in the node's PATH."""
    with slurm_on(machine, release) as slurm:
        node = slurm.node
        shutil.copy(tree.build_library(tree.HERE / "cuda.c", "libcuda.so.1"), node.work / "lib")
        node.run("mount", "--bind", "-o", "ro", python36().resolve().parents[1], node.chroot / "opt")
        variables = " ".join(f"{k}={v}" for k, v in (ENVIRONMENT | {"PATH": "/usr/bin:/bin:/opt/bin"}).items())
        for client in ("srun", "scontrol", "squeue", "scancel"):
            script = node.work / "bin" / client
            script.write_text(f'#!/bin/sh\nexec chroot {node.chroot} env {variables} {client} "$@"\n')
            script.chmod(0o755)
        if job_submit:
            (slurm.etc / "job_submit.lua").write_text(job_submit)
        if files:
            slurm.configure(files, extra)
            assert slurm.start() == "idle", slurm.reason
        else:
            start_rendered(slurm, settings, extra)
        yield slurm


def verify(slurm, *arguments):
    """The exit status, the node's report, and its checks that were not right."""
    done = slurm.node.run(GRESGEN, "verify", "--format=json", *arguments, check=False)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    jsonschema.validate(report, json.loads(SCHEMA.read_text()))
    (node,) = report["nodes"]
    checks = (item for gpu in node["gpus"] for item in gpu["checks"].items())
    return done.returncode, node, {name for name, check in checks if check["outcome"] in ("wrong", "not checked")}


def queued(slurm):
    return slurm.run("squeue", "--noheader", "--format=%A").stdout.split()


@pytest.mark.parametrize("release", ["20.11", "22.05", "24.11"])
def test_our_files_are_right_and_a_node_without_cuda_or_with_a_job_is_not(release):
    machine = pair()
    if release == "20.11":
        # Its files would need the links that the boot program makes.
        machine.gpus[0].minor, machine.gpus[1].minor = 0, 1
    with cluster(machine, release) as slurm:
        status, node, open_checks = verify(slurm)
        assert (status, node["verdict"], open_checks) == (0, "right", set()), node
        assert [(gpu["got"], gpu["cpus"]) for gpu in node["gpus"]] == [(at(1), "0,8"), (at(2), "4,12")]

        (slurm.node.work / "lib/libcuda.so.1").unlink()
        status, node, open_checks = verify(slurm)
        assert (status, node["verdict"], open_checks) == (2, "partly checked", {"card", "whole_node"}), node

        other = slurm.hold(wait=60).environment["SLURM_JOB_ID"]
        status, node, _ = verify(slurm, "--nodes=n1")
        assert (status, node["verdict"], node["gpus"]) == (2, "not checked", [])
        assert queued(slurm) == [other]


def test_a_hung_driver_hangs_nothing_and_no_job_is_left():
    with cluster(pair()) as slurm:
        (slurm.node.work / "nvml/init").write_text("!hang")
        status, node, _ = verify(slurm, "--deadline=3")
        assert (status, node["verdict"], node["notes"]) == (2, "not checked", ["the deadline of 3 s has passed"])
        wait_until(lambda: not queued(slurm))

        command = [*slurm.node.enter(), "sh", "-c", f"echo $$; exec {GRESGEN} verify"]
        with subprocess.Popen(command, env=slurm.node.environment(), stdout=subprocess.PIPE, text=True) as running:
            pid = running.stdout.readline().strip()
            wait_until(lambda: queued(slurm))
            slurm.node.run("sh", "-c", f"kill -{int(signal.SIGTERM)} {pid}")
            assert "the run was stopped" in running.communicate(timeout=120)[0]
        assert running.returncode == 2
        wait_until(lambda: not queued(slurm))


def test_the_type_is_wrong_for_the_jobs_that_got_another_model():
    models = ("Tesla V100-SXM2-16GB", "Tesla V100-SXM2-16GB", "NVIDIA A100-SXM4-40GB")
    machine = Machine("n1", Cpus(), [Gpu(at(1 + minor), minor, 0, model) for minor, model in enumerate(models)])
    files = {
        "gres.conf": "Name=gpu Type=old File=/dev/nvidia[0-1]\nName=gpu Type=fast File=/dev/nvidia2\n",
        "nodes.conf": "GresTypes=gpu\nNodeName=n1 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 "
        "Gres=gpu:old:2,gpu:fast:1\n",
    }
    with cluster(machine, files=files) as slurm:
        rows = [(gpu["type"], gpu["model"], gpu["checks"]["type"]["outcome"]) for gpu in verify(slurm)[1]["gpus"]]
    # CUDA counts the fastest first.
    assert rows == [("old", models[2], "wrong"), ("old", models[0], "right"), ("fast", models[1], "wrong")]


def wait_until(condition):
    end = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.2)


def test_a_withheld_card_is_passed_over():
    with cluster(pair(), settings={"withhold": [at(1)]}) as slurm:
        status, node, _ = verify(slurm)
        assert (status, [gpu["got"] for gpu in node["gpus"]]) == (0, [None, at(2)]), node


def test_mig_instances_are_told_apart_under_autodetect():
    machine = catalog.partly_mig("n1")
    machine.gpus = machine.gpus[1:2]
    with cluster(machine) as slurm:
        status, node, _ = verify(slurm)
        assert (status, len({gpu["got"] for gpu in node["gpus"]})) == (0, 3), node


def test_a_site_that_counts_memory_and_has_no_default_partition_and_a_node_that_turns_busy():
    with cluster(pair(), extra="SelectTypeParameters=CR_Core_Memory") as slurm:
        assert slurm.run("scontrol", "update", "PartitionName=all", "Default=NO").returncode == 0
        assert verify(slurm)[0] == 0

        # Another job takes a GPU just before verify's first one starts.
        srun = slurm.node.work / "bin/srun"
        client = srun.read_text().splitlines()[1].removeprefix("exec ").removesuffix(' srun "$@"')
        other = f"{client} salloc --no-shell --partition=all --gres=gpu:1 --mem=10 </dev/null"
        srun.write_text(f'#!/bin/sh\nmkdir /run/once 2>/dev/null && {other}\nexec {client} srun "$@"\n')
        status, node, _ = verify(slurm, "--", "--immediate=5")
        assert (status, node["verdict"], node["notes"][0]) == (2, "not checked", "its state is MIXED"), node
        assert len(queued(slurm)) == 1


@pytest.mark.parametrize(
    ("second_model", "lines", "expected"),
    [
        ("A100", [("a100", 0, "4-7"), ("a100", 1, "0-3")], {"card", "cores", "whole_node"}),
        ("A100", [("a100", 1, "4-7"), ("a100", 0, "0-3")], {"cores"}),
        ("V100", [("v100", 1, "0-3"), ("a100", 0, "4-7")], {"type"}),
        ("H100", [("a100", 1, "0-3"), ("h100", 0, "4-7")], {"card", "type", "cores", "whole_node"}),
    ],
    ids=["minor order", "crossed cores", "crossed types", "no order variable"],
)
def test_mistakes_in_a_sites_own_files(second_model, lines, expected):
    machine = pair()
    machine.gpus[1].model = f"NVIDIA {second_model}"
    gres = ",".join(f"gpu:{name}:{count}" for name, count in Counter(line[0] for line in lines).items())
    files = {
        "gres.conf": "".join("Name=gpu Type={} File=/dev/nvidia{} Cores={}\n".format(*line) for line in lines),
        "nodes.conf": f"GresTypes=gpu\nNodeName=n1 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres={gres}\n",
    }
    with cluster(machine, files=files) as slurm:
        status, node, open_checks = verify(slurm)
        assert (status, node["verdict"], open_checks) == (1, "wrong", expected), node


def test_backfill_starts_the_jobs_behind_one_that_waits_and_within_the_partitions_time_limit():
    # A cloud node that never comes up keeps its job, so the next job for it waits for resources.
    extra = (
        "SchedulerParameters=bf_interval=1\nSuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=600\n"
        "ResumeTimeout=600\nNodeName=n2 NodeAddr=127.0.0.9 CPUs=1 State=CLOUD"
    )
    with cluster(pair(), extra=extra) as slurm:
        slurm.run("scontrol", "update", "PartitionName=all", "MaxTime=4")
        for _ in range(2):
            slurm.run("sbatch", "--nodelist=n2", "--priority=1000", "--output=/dev/null", "--wrap=true")
        wait_until(lambda: "Resources" in slurm.run("squeue", "--format=%r").stdout)
        assert slurm.hold("--nodelist=n1", "--time=1", wait=1) is None
        status, node, _ = verify(slurm, "--nodes=n1")
        assert (status, node["verdict"]) == (0, "right"), node
        assert slurm.run("scontrol", "show", "job").stdout.count("Scheduler=Backfill") >= 3


JOB_SUBMIT = """
function slurm_job_submit(job)
    if job.min_mem_per_node then slurm.log_user("memory follows the GPUs here") return slurm.ERROR end
    if job.comment == "closed" then slurm.log_user("name a project") return slurm.ERROR end
    if job.comment == "held" then job.priority = 0 end
    return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
"""


def test_a_sites_rules_are_met_or_named():
    extra = "SelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=1\nJobSubmitPlugins=lua"
    with cluster(pair(), extra=extra, job_submit=JOB_SUBMIT) as slurm:
        assert verify(slurm)[0] == 0
        (note,) = verify(slurm, "--", "--comment=closed")[1]["notes"]
        assert ("name a project" in note, "memory" in note) == (True, False), note
        (note,) = verify(slurm, "--", "--comment=held")[1]["notes"]
        assert note.startswith("a job did not start, for Slurm's reason JobHeld")
        assert not queued(slurm)


@pytest.mark.parametrize("hidden", ["nodes", "partitions"])
def test_private_data_is_named(hidden):
    with cluster(pair(), extra=f"PrivateData={hidden}") as slurm:
        script = slurm.node.work / "bin/scontrol"
        script.write_text(script.read_text().replace("exec chroot", "exec chroot --userspec=nobody"))
        done = slurm.node.run(GRESGEN, "verify", check=False)
        assert (done.returncode, f"With PrivateData={hidden} in slurm.conf" in done.stderr) == (2, True), done


@pytest.mark.parametrize(
    ("settings", "said"),
    [(None, "got 0,1 (links: 12), and no pair"), ({"slurm": {"autodetect": True}}, "got 0,2 (links: 0) and not 0,1")],
)
def test_a_job_for_two_gpus_tells_whether_they_are_linked(settings, said):
    with cluster(four_in_pairs(), settings=settings) as slurm:
        status, node, _ = verify(slurm)
    (note,) = node["notes"]
    assert status == 0 and said in note
