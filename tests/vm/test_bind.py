"""gresgen-bind under real Slurm and real Open MPI. The CPUs, NUMA nodes and cgroups are real, and the cards are not."""

import copy
import json

import pytest

from tests.bind.nodes import node_files
from tests.sim.catalog import with_nics
from tests.support import facts_of, rendered
from tests.vm.machine import USER, VirtualMachine, small_machine
from tests.vm.slurm import start_slurm

pytestmark = pytest.mark.xdist_group("vm-mpi")
REPORT = """\
#!/usr/bin/python3 -IS
import ctypes, os
cuda, address, cards = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(32), []
cuda.cuInit(0)
while cuda.cuDeviceGetPCIBusId(address, 32, len(cards)) == 0:
    cards.append(address.value.decode().lower())
found = {
    "cards": cards,
    "cpus": sorted(os.sched_getaffinity(0)),
    "memory": open("/proc/self/numa_maps").readline().split()[1],
    "nics": os.environ.get("UCX_NET_DEVICES", ""),
    "open": sum(os.access(f"/dev/nvidia{minor}", os.R_OK) for minor in range(4)),
}
os.write(1, (str(found).replace("'", '"') + "\\n").encode())
"""
MPIRUN = "mpirun --oversubscribe"


def machine_with_nics():
    """The GPUs count against the sockets, so that the launchers' own pinning is wrong for every task."""
    machine = small_machine()
    for gpu in machine.gpus:
        gpu.numa = 1 - gpu.numa
    return with_nics(machine)


# Since the facts were collected, the minors and the NICs' names have changed.
COLLECTED, MACHINE = machine_with_nics(), machine_with_nics()
for position, (gpu, nic) in enumerate(zip(MACHINE.gpus, MACHINE.nics, strict=True)):
    gpu.minor, nic.name = (position + 1) % 4, f"ibp{position}"
BESIDE = {gpu.pci: (gpu.numa, f"{nic.name}:1") for gpu, nic in zip(MACHINE.gpus, MACHINE.nics, strict=True)}


@pytest.fixture(scope="module")
def node():
    # The guest shows only /sys/bus/pci of the simulated tree, so the devices must lie there.
    guest = copy.deepcopy(MACHINE)
    for device in (*guest.gpus, *guest.nics):
        device.path = ()
    files = node_files(facts_of(COLLECTED)) | {"/usr/local/bin/report": REPORT}
    with VirtualMachine(guest, files, image="vm-mpi") as vm:
        vm.run("systemctl", "is-system-running", "--wait")
        vm.sh("mkdir -p /dev/infiniband; cd /dev/infiniband; touch uverbs0 uverbs1 uverbs2 uverbs3")
        yield vm


@pytest.fixture(scope="module", params=[True, False], ids=["confined", "not-confined"])
def cluster(node, request):
    out = rendered([facts_of(MACHINE)], {"slurm": {"version": "24.11"}}, "slurm")
    files = {name: out[f"slurm/{name}"] for name in ("gres.conf", "nodes.conf")}
    if not request.param:
        files["cgroup.conf"] = "ConstrainCores=no\nConstrainDevices=no\n"
    assert start_slurm(node, files) == ("idle", "none")
    return node


def tasks_of(vm, script):
    done = vm.run("sh", "-ec", script, user=USER)
    assert "gresgen-bind" not in done.stderr
    return sorted(map(json.loads, done.stdout.splitlines()), key=lambda task: task["cards"])


def assert_each_has_its_own(tasks, count):
    assert len(tasks) == len({task["cards"][0] for task in tasks}) == count
    cpus = [cpu for task in tasks for cpu in task["cpus"]]
    assert len(cpus) == len(set(cpus))
    assert_each_is_near(tasks)


def assert_each_is_near(tasks):
    for task in tasks:
        (card,) = task["cards"]
        numa, nic = BESIDE[card]
        assert set(task["cpus"]) <= set(MACHINE.cpus.of_numa(numa))
        assert (task["memory"], task["nics"]) == (f"prefer:{numa}", nic)


def test_srun_on_the_whole_node(cluster):
    tasks = tasks_of(cluster, "srun -n4 --gres=gpu:4 gresgen-bind report")
    assert_each_has_its_own(tasks, 4)
    assert [task["open"] for task in tasks] == [4] * 4


def test_srun_with_a_gpu_for_each_task(cluster):
    assert_each_has_its_own(tasks_of(cluster, "srun -n4 --gpus-per-task=1 gresgen-bind report"), 4)


def test_srun_with_more_tasks_than_gpus(cluster):
    tasks = tasks_of(cluster, "salloc -Q -n4 --gres=gpu:4 srun -n8 --overcommit gresgen-bind report")
    assert [task["cards"] for task in tasks] == [[card] for card in BESIDE for _ in range(2)]
    assert_each_is_near(tasks)


def test_mpirun_on_the_whole_node(cluster):
    assert_each_has_its_own(
        tasks_of(cluster, f"salloc -Q -n4 --gres=gpu:4 srun -n1 -c4 {MPIRUN} -n 4 gresgen-bind report"), 4
    )


@pytest.fixture
def other_job(cluster):
    """A job that holds a GPU and a core of each socket. Gives the cards and CPUs that it leaves."""
    submit = "sbatch -Q -n2 --ntasks-per-socket=1 --gres=gpu:2 --gpus-per-socket=1 --sockets-per-node=2 -o held"
    cluster.sh(f"rm -f held; {submit} --wrap 'report; exec sleep 3000'", user=USER)
    cluster.wait_for(f"grep -q cards /home/{USER}/held")
    held = json.loads(cluster.sh("cat held", user=USER))
    yield set(BESIDE) - set(held["cards"]), {0, 1, 2, 3} - set(held["cpus"])
    cluster.sh("scancel --me", user=USER)


def test_part_of_a_node(cluster, other_job):
    cards, cpus = other_job
    for launch in (
        "srun -n2 --gres=gpu:2",
        "srun -n2 --gpus-per-task=1",
        f"srun -n1 -c2 --gres=gpu:2 {MPIRUN} -n 2",
    ):
        tasks = tasks_of(cluster, f"{launch} gresgen-bind report")
        assert_each_has_its_own(tasks, 2)
        assert ({task["cards"][0] for task in tasks}, {cpu for task in tasks for cpu in task["cpus"]}) == (cards, cpus)


def test_cpus_that_the_user_named_are_kept(cluster):
    tasks = tasks_of(cluster, "srun -n4 --gres=gpu:4 --cpu-bind=map_cpu:1,0,3,2 gresgen-bind report")
    assert [task["cpus"] for task in tasks] == [[1], [0], [3], [2]]


def test_mpirun_without_a_scheduler(node):
    assert_each_has_its_own(tasks_of(node, f"{MPIRUN} --bind-to core -n 4 gresgen-bind report"), 4)
