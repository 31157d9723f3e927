"""Lint's errors about node lines and partitions are just the cases in which real Slurm does harm."""

import re
import subprocess
import time

import pytest

from tests.lint.linting import lint, verdict
from tests.rig.scenario import slurm_on
from tests.rig.slurm import numbers
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import RELEASES, facts_of

each_release = pytest.mark.parametrize("release", RELEASES)

TRUE_COUNTS = "Sockets=2 CoresPerSocket=4 ThreadsPerCore=2"
PARAMETERS = """
RealMemory=auto RealMemory=4G RealMemory=4k RealMemory=-1 RealMemory=089 RealMemory=0x10 RealMemory=UNLIMITED
Weight=high Weight=4294967295 Weight=4294967296 TmpDisk=big MemSpecLimit=1G CoreSpecCount=70000 CPUs=1k CPUs=0x2
State=bogus State=drained State=IDLE+DRAIN State=CLOUD,DRAIN State=RESUME State=EXTERNAL State=FUTURE
CpuBind=bogus NodeAddr=127.0.0.[2-3] NodeAddr=127.0.0.[2-4] NodeAddr=127.0.0.[2-5] NodeAddr=127.0.0.2
NodeAddr=a[3-1] NodeHostname=m[1-2] BcastAddr=127.0.0.[2-3] Port=7000-7002 Port=7000,7001 Port=x Port=0
Port=70000 TRESWeights=x TRESWeights=CPU=1
"""
LINES = [
    *(f"NodeName=m[1-3] {parameter}" for parameter in PARAMETERS.split()),
    f"NodeName=m1 CPUs=2 {TRUE_COUNTS}",
    f"NodeName=m1 CPUs=12 {TRUE_COUNTS}",
    "PartitionName=p Nodes=n[1-2]",
    "PartitionName=p Nodes=N1",
    'PartitionName=p Nodes=""',
    "PartitionName=DEFAULT Nodes=n2\nPartitionName=p",
    "PartitionName=DEFAULT Nodes=n2\nPartitionName=p Nodes=n1",
    "NodeSet=s Nodes=n[1-2]",
    "NodeSet=s Nodes=n[1-2]\nPartitionName=p Nodes=s",
    "NodeSet=s Feature=none\nPartitionName=p Nodes=s,n1",
    "NodeName=m1 NodeHostname=m2\nPartitionName=p Nodes=m2",
    "MaxNodeCount=9\nPartitionName=p Nodes=n[1-2]",
]


def machine():
    return Machine("n1", Cpus(), [Gpu(at(1), 0, 0), Gpu(at(2), 1, 1)])


def gpu_lines(*cores):
    return "".join(f"Name=gpu File=/dev/nvidia{minor} Cores={each}\n" for minor, each in enumerate(cores))


def configure(slurm, counts, gres_conf, extra="", *replaced):
    slurm.configure({"gres.conf": gres_conf, "nodes.conf": f"GresTypes=gpu\nNodeName=n1 {counts} Gres=gpu:2\n"}, extra)
    if replaced:
        (slurm.etc / "slurm.conf").write_text((slurm.etc / "slurm.conf").read_text().replace(*replaced))


def lint_verdict(slurm, folder):
    files = {path.name: path.read_text() for path in slurm.etc.iterdir()}
    return verdict(lint(folder, files, slurm.version, [facts_of(slurm.node.machine)]))


def controller_starts(slurm):
    """Start a controller on an empty state folder, and end it again."""
    command = "rm -rf /var/spool/slurmctld/*; echo $$; exec slurmctld -D 2>&1"
    with slurm.spawn("sh", "-c", command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as controller:
        pid = controller.stdout.readline().strip()
        started = any("Running as primary" in line for line in controller.stdout)
        if started:
            slurm.run("sh", "-c", f"kill -9 {pid}")
    return started


@each_release
def test_lines_on_which_the_controller_exits(release, tmp_path):
    with slurm_on(machine(), release) as slurm:
        with open(slurm.node.work / "hosts", "a") as hosts:
            hosts.write("127.0.0.2 m1 m2 m3\n")
        real, linted = {}, {}
        for line in LINES:
            if "MaxNodeCount" not in line or slurm.version >= "22.05":
                slurm.configure({"gres.conf": "", "nodes.conf": f"NodeName=n1\n{line}\n"})
                files = {path.name: path.read_text() for path in slurm.etc.iterdir()}
                linted[line] = verdict(lint(tmp_path, files, slurm.version)) != "fatal"
                real[line] = controller_starts(slurm)
    assert linted == real
    assert set(real.values()) == {True, False}


@pytest.mark.parametrize(
    ("gres_conf", "refused", "release"),
    [
        *(pytest.param(gpu_lines("0-3", "4-7"), True, each, id=f"by socket-{each}") for each in RELEASES),
        *(pytest.param(gpu_lines("0-3", "0-7"), False, each, id=f"one near all-{each}") for each in RELEASES),
        # Debian has no NVML plugin for 20.11.
        *(pytest.param("AutoDetect=nvml\n", True, each, id=f"detected-{each}") for each in RELEASES[1:]),
    ],
)
def test_select_linear_refuses_a_gpu_that_is_near_only_some_cores(gres_conf, refused, release, tmp_path):
    with slurm_on(machine(), release) as slurm:
        configure(slurm, TRUE_COUNTS, gres_conf, "", "cons_tres\nSelectTypeParameters=CR_Core", "linear")
        assert slurm.start() == "idle"
        assert slurm.run("sbatch", "--test-only", "--gres=gpu:1", "--wrap=true").returncode == refused
        assert lint_verdict(slurm, tmp_path) == ("drained" if refused else "right")


@pytest.mark.parametrize(
    ("memory", "extra"),
    [
        (257642, ""),
        (258048, ""),
        (300000, "SlurmdParameters=config_overrides"),
        (300000, "SlurmctldParameters=node_reg_mem_percent=80"),
    ],
)
@each_release
def test_memory_above_the_nodes(memory, extra, release, tmp_path):
    with slurm_on(machine(), release) as slurm:
        configure(slurm, f"{TRUE_COUNTS} RealMemory={memory}", gpu_lines("0-3", "4-7"), extra)
        state = slurm.start().replace("idle", "right")
        # Slurm checks a stale errno after it has read the percentage, so now and then it drops a valid one.
        was_dropped = "Unable to convert node_reg_mem_percent" in slurm.log("slurmctld")
        assert lint_verdict(slurm, tmp_path) == ("right" if was_dropped else state), slurm.reason


def pinned_sockets(slurm):
    """For each GPU index, the sockets of the CPUs to which task/affinity would pin its job."""
    gpu_of_job = {}
    for _ in slurm.node.machine.gpus:
        granted = slurm.run("salloc", "--no-shell", "--immediate=5", "--gres=gpu:1", "--gres-flags=enforce-binding")
        job = re.search(r"Granted job allocation (\d+)", granted.stderr)[1]
        gpu_of_job[job] = numbers(re.search(r"IDX:([\d-]+)", slurm.run("scontrol", "-d", "show", "job", job).stdout)[1])
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    for job in gpu_of_job:
        # The simulated CPUs do not exist, so the step fails, but slurmd logs its mask first.
        slurm.daemons[job] = slurm.spawn("srun", "--jobid", job, "-n1", "--cpu-bind=cores", "true", **quiet)
    end, masks = time.monotonic() + 30, {}
    while len(masks) < len(gpu_of_job):
        assert time.monotonic() < end, slurm.log("slurmd")[-2000:]
        masks = dict(re.findall(r"generate_cpu_bind jobid \[(\d+)\]: .* (0x\w+)\n", slurm.log("slurmd")))
        time.sleep(0.05)
    cores = slurm.node.machine.cpus.cores()
    return {
        gpu_of_job[job][0]: {core.socket for core in cores for cpu in core.cpus if int(mask, 16) >> cpu & 1}
        for job, mask in masks.items()
    }


@pytest.mark.parametrize(
    ("counts", "cores"),
    [
        ("Sockets=2 CoresPerSocket=4 ThreadsPerCore=1", ("0-3", "4-7")),
        ("Sockets=2 CoresPerSocket=8 ThreadsPerCore=1", ("0-7", "8-15")),
        ("Sockets=2 CoresPerSocket=2 ThreadsPerCore=2", ("0-1", "2-3")),
        ("Sockets=4 CoresPerSocket=2 ThreadsPerCore=2", ("0-1", "4-5")),
        ("CPUs=16", ("0-3", "4-7")),
        ("CPUs=16", ("0-7", "8-15")),
    ],
)
@each_release
def test_counts_that_differ_from_the_hardware(counts, cores, release, tmp_path):
    with slurm_on(machine(), release) as slurm:
        configure(slurm, counts, gpu_lines(*cores), "SlurmdDebug=debug3", "task/none", "task/affinity")
        if (real := slurm.start()) == "idle":
            real = "right" if pinned_sockets(slurm) == {0: {0}, 1: {1}} else "misbound"
        assert lint_verdict(slurm, tmp_path) == real


@each_release
def test_one_socket_in_place_of_two(release, tmp_path):
    with slurm_on(machine(), release) as slurm:
        configure(slurm, "Sockets=1 CoresPerSocket=8 ThreadsPerCore=2", gpu_lines("0-3", "4-7"))
        if (real := slurm.start()) == "idle":
            jobs = [slurm.hold("--gres=gpu:1", "--gres-flags=enforce-binding") for _ in range(2)]
            is_near = all(job and job.cpu_ids[0] // 8 == int(job.environment["CUDA_VISIBLE_DEVICES"]) for job in jobs)
            real = "right" if is_near else "misbound"
        assert lint_verdict(slurm, tmp_path) == real
