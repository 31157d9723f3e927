"""What each task is given, on simulated nodes and with simulated launchers."""

import os
import random
import shutil

import pytest

from gresgen.common.core_shares import share_cores
from gresgen.node.bind import launcher as launchers
from gresgen.node.bind.ancestors import Ancestor
from gresgen.node.bind.choice import choose
from gresgen.node.bind.launcher import RANK_VARIABLES, CannotTell, find_task
from gresgen.node.shared.sysroot import Sysroot
from tests.bind.nodes import confine, install
from tests.sim import catalog, tree
from tests.sim.machine import Cpus

CUDA, ROCR, UCX = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "UCX_NET_DEVICES"
MPICH = ("MPI_LOCALRANKID", "MPI_LOCALNRANKS")
SLURM = RANK_VARIABLES[-1]


class Node:
    """A machine's tree, and the CPUs of the cpuset, of the launcher and of the task that runs there."""

    def __init__(self, machine, root, monkeypatch, settings=None):
        self.machine, self.root = machine, install(machine, root, settings)
        self.cpuset = self.launcher = self.pinned = set(machine.cpus.of_numa(-1))
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: (self.launcher if pid else self.pinned) & self.cpuset)
        monkeypatch.setattr(os, "sched_setaffinity", lambda _, cpus: setattr(self, "pinned", set(cpus)))
        monkeypatch.setattr(launchers, "ancestors", lambda: iter([Ancestor(2, {}, False)]))

    def task(self, rank, count, env=None, launcher=MPICH, **options):
        env = {launcher[0]: str(rank), launcher[1]: str(count), **(env or {})}
        return choose(Sysroot(self.root), env, **options)

    def tasks(self, count, env=None, **options):
        return [self.task(rank, count, env, **options) for rank in range(count)]

    def srun(self, pins, env, lists=None):
        """`lists` has each task's own CUDA_VISIBLE_DEVICES."""
        masks = ",".join(f"0x{sum(1 << cpu for cpu in pin):08X}" for pin in pins)
        env = {"SLURM_JOB_ID": "1", "SLURM_CPU_BIND_TYPE": "mask_cpu:", "SLURM_CPU_BIND_LIST": masks, **env}
        found = []
        for rank, self.pinned in enumerate(pins):
            found.append(self.task(rank, len(pins), env | ({CUDA: lists[rank]} if lists else {}), SLURM))
        return found


@pytest.fixture
def node(tmp_path, monkeypatch):
    return lambda machine, settings=None: Node(machine, tmp_path, monkeypatch, settings)


def small(kind="infiniband"):
    """GPUs 0 and 1 are near CPUs 0-3, and GPUs 2 and 3 near CPUs 4-7."""
    machine = catalog.four_v100()
    machine.cpus = Cpus(threads=1)
    return catalog.with_nics(machine, kind)


def values(tasks, name):
    return [task.variables.get(name) for task in tasks]


def cpus(tasks):
    return [task.cpus and sorted(task.cpus) for task in tasks]


def test_gpus_on_odd_numa_nodes_give_each_task_the_numa_node_of_the_sites_guide(node):
    booster = node(catalog.odd_numa())
    tasks = booster.srun([{0}, {1}, {2}, {3}], {CUDA: "0,1,2,3", "SLURM_CPUS_ON_NODE": "96"})
    assert [task.numa_node for task in tasks] == [3, 1, 7, 5]
    assert [min(task.cpus) for task in tasks] == [18, 6, 42, 30]
    assert cpus(tasks) == [booster.machine.cpus.of_numa(numa) for numa in (3, 1, 7, 5)]
    # A task that asked for more CPUs than are near gets the rest from the same socket.
    booster.pinned = booster.cpuset
    tasks = booster.tasks(4, {"SLURM_CPUS_PER_TASK": "24"}, launcher=SLURM)
    assert [(len(task.cpus), {cpu % 48 // 24 for cpu in task.cpus}) for task in tasks] == [(24, {0})] * 2 + [
        (24, {1})
    ] * 2


def test_every_launcher_gives_each_task_its_own(node):
    rails = node(small())
    for launcher in RANK_VARIABLES:
        tasks = rails.tasks(4, launcher=launcher)
        assert values(tasks, CUDA) == ["0", "1", "2", "3"]
        assert values(tasks, UCX) == ["mlx5_3:1", "mlx5_2:1", "mlx5_1:1", "mlx5_0:1"]
        # jsrun's resource sets are the user's choice of CPUs.
        assert cpus(tasks) == ([None] * 4 if "JSM" in launcher[0] else [[0, 1], [2, 3], [4, 5], [6, 7]])
    tasks = rails.tasks(8)
    assert (values(tasks, CUDA), cpus(tasks)) == (list("01230123"), [[0], [1], [4], [5], [2], [3], [6], [7]])


def test_the_innermost_launcher_counts_and_slurm_counts_this_nodes_tasks(monkeypatch):
    # As in a container that hides the launchers' processes.
    monkeypatch.setattr(launchers, "ancestors", lambda: iter([]))
    slurm = {"SLURM_LOCALID": "0", "SLURM_NODEID": "2", "SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}
    assert find_task(slurm).count == 3
    assert find_task({**slurm, "OMPI_COMM_WORLD_LOCAL_RANK": "5"}).rank == 5
    assert find_task({**slurm, "LOCAL_RANK": "5", "TORCHELASTIC_RUN_ID": "none"}).rank == 5
    for other in ({"LOCAL_RANK": "0"}, {"PMI_LOCAL_RANK": "1", "PMI_LOCAL_SIZE": "3", "PALS_LOCAL_RANKID": "1"}):
        task = find_task({**slurm, "SLURM_LOCALID": "1", **other})
        assert (task.rank, task.rank_variable) == (1, "SLURM_LOCALID")
    with pytest.raises(CannotTell, match="SLURM_LOCALID is '-1'"):
        find_task({**slurm, "SLURM_LOCALID": "-1"})


def test_no_cpu_is_outside_the_jobs_set(node):
    rails = node(small())
    job = {CUDA: "1,3", "SLURM_CPUS_ON_NODE": "4"}
    assert cpus(rails.srun([{6, 7}, {2, 3}], job)) == [[2, 3], [6, 7]]
    unpinned = rails.cpuset
    rails.cpuset = {2, 3, 6, 7}
    assert cpus(rails.srun([{2}, {3}], job)) == [[2, 3], [6, 7]]
    rails.cpuset = {0, 1, 2, 3}
    assert [(task.cpus, task.numa_node) for task in rails.tasks(2, {CUDA: "1,3"})] == [({0, 1}, 0), ({2, 3}, None)]
    rails.cpuset = rails.pinned = unpinned
    assert cpus(rails.tasks(2, {CUDA: "1,3", "LSB_BIND_CPU_LIST": "1,5"})) == [[1], [5]]
    assert cpus(rails.tasks(2, {"SLURM_JOB_ID": "1", **job})) == [None, None]
    rails.launcher, rails.pinned = {3, 4}, {3}
    assert cpus(rails.tasks(2, {CUDA: "1,3"})) == [[3], [4]]


def test_a_stale_map_and_confinement(node):
    rails = node(small())
    for position, (gpu, nic) in enumerate(zip(rails.machine.gpus, rails.machine.nics, strict=True)):
        gpu.minor, nic.name, nic.up = 3 - position, f"ibp{position}", position != 3
    tree.write_tree(rails.machine, rails.root)
    confine(rails.root, rails.machine.gpus[1::2], range(4))
    for listed in ("0,1", f"{rails.machine.gpus[1].uuid},{rails.machine.gpus[3].uuid[:12]}"):
        tasks = rails.tasks(2, {CUDA: listed})
        assert (values(tasks, CUDA), values(tasks, UCX)) == (listed.split(","), ["ibp1:1", None])
        assert cpus(tasks) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_gpus_that_slurm_dealt_to_each_task_are_kept(node):
    rails = node(small())
    env = {"SLURM_TRES_PER_TASK": "gres/gpu=2", "SLURM_GPUS_ON_NODE": "4"}
    tasks = [rails.task(rank, 2, {**env, CUDA: listed}, SLURM) for rank, listed in enumerate(["2,3", "0,1"])]
    assert (values(tasks, CUDA), cpus(tasks)) == ([None, None], [[4, 5, 6, 7], [0, 1, 2, 3]])


def test_a_task_that_cannot_see_the_other_tasks_gpus_stays_on_its_near_cores(node):
    rails = node(small())
    rails.pinned = {3, 7}
    env = {"SLURM_TRES_PER_TASK": "gres/gpu=1", "SLURM_GPUS_ON_NODE": "2"}
    tasks = [rails.task(rank, 2, {**env, CUDA: own, "SLURM_STEP_GPUS": own}, SLURM) for rank, own in enumerate("13")]
    assert cpus(tasks) == [[3], [7]]


@pytest.mark.parametrize(
    ("env", "lists"),
    [
        ({"SLURM_TRES_BIND": "gres/gpu:single:1", "SLURM_GPUS_ON_NODE": "4"}, "0123"),
        ({"SLURMD_TRES_BIND": "gpu:single:2", "SLURM_GPUS_ON_NODE": "2"}, "1133"),
        ({"SLURMD_TRES_BIND": "gpu:single:2", "SLURM_GPUS_ON_NODE": "4"}, "00112233"),
        ({"SLURMD_TRES_BIND": "gpu:single:1"}, "0123"),
        ({"SLURM_GPUS_ON_NODE": "4"}, "0123"),
    ],
    ids=["a task for each GPU", "part of the GPUs", "two tasks for each GPU", "Slurm 20.11", "a user's own wrapper"],
)
def test_near_masks_stay_where_each_task_sees_one_gpu(node, env, lists):
    size = 8 // len(lists)
    pins = [set(range(first, first + size)) for first in range(0, 8, size)]
    tasks = node(small()).srun(pins, {**env, "SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": str(size)}, lists)
    assert [(task.cpus, task.numa_node) for task in tasks] == [(pin, min(pin) // 4) for pin in pins]


def test_a_far_mask_is_replaced_where_each_task_sees_one_gpu(node):
    rails, env = node(small()), {"SLURMD_TRES_BIND": "gpu:map_gpu:3,2,1,0", "SLURM_CPUS_ON_NODE": "8"}
    pins = [{0, 1}, {2, 3}, {4, 5}, {6, 7}]
    assert cpus(rails.srun(pins, {**env, "SLURM_GPUS_ON_NODE": "4"}, "3210")) == [[6, 7], [4, 5], [2, 3], [0, 1]]
    assert cpus(rails.srun(pins[::2], {**env, "SLURM_GPUS_ON_NODE": "2"}, "30")) == [[4, 5, 6, 7], [0, 1, 2, 3]]


def test_tasks_take_turns_at_the_closest_gpus_and_at_a_users_own_list(node):
    rails, env = node(small()), {"SLURM_GPUS_ON_NODE": "4", "SLURM_CPUS_ON_NODE": "8"}
    pins = [{0, 1}, {4, 5}, {2, 3}, {6, 7}]
    tasks = rails.srun(pins, {**env, "SLURMD_TRES_BIND": "gres/gpu:closest"}, ["0,1", "2,3"] * 2)
    assert (values(tasks, CUDA), [task.cpus for task in tasks]) == (list("0213"), pins)
    tasks = rails.srun(pins[:2], {**env, "SLURMD_TRES_BIND": "gres/gpu:none", CUDA: "3,0"})
    assert (values(tasks, CUDA), cpus(tasks)) == (["3", "0"], [[4, 5, 6, 7], [0, 1, 2, 3]])


def test_a_batch_script_is_no_task_of_a_step(node):
    root = Sysroot(node(small()).root)
    env = {"SLURM_JOB_ID": "1", "SLURM_LOCALID": "0", "SLURM_STEP_ID": "-5", "SLURM_CPUS_ON_NODE": "8", CUDA: "0,1,2,3"}
    script = choose(root, env, all_gpus=True)
    assert (len(script.cards), script.cpus, script.variables[UCX].count("mlx5")) == (4, set(range(8)), 4)
    with pytest.raises(CannotTell, match="no launcher"):
        choose(root, env)


def test_what_the_user_set_is_kept(node):
    rails = node(small())
    task = rails.task(0, 2, {CUDA: "3,0", UCX: "all", "SLURM_CPU_BIND_TYPE": "map_cpu:"}, SLURM)
    assert (task.variables, task.cpus, task.numa_node) == ({CUDA: "3"}, None, None)
    one, every = rails.task(2, 4, all_gpus=True), rails.task(0, 1, {CUDA: "2,3"}, all_gpus=True)
    assert (CUDA in one.variables, one.variables[UCX], one.cpus) == (False, "mlx5_1:1", {4, 5})
    assert (every.variables, every.cpus) == ({UCX: "mlx5_1:1,mlx5_0:1"}, {4, 5, 6, 7})


@pytest.mark.parametrize(
    ("kind", "variables"), [("slingshot", {"FI_CXI_DEVICE_NAME": "cxi1"}), ("efa", {"FI_EFA_IFACE": "rdmap1"})]
)
def test_libfabric_is_given_a_nic_unless_nccl_may_need_them_all(node, kind, variables):
    rails = node(small(kind))
    assert rails.task(0, 1, {CUDA: "2"}).variables == {CUDA: "2", **variables}
    assert rails.task(0, 1, {CUDA: "2"}, keep_nics=True).variables == {CUDA: "2"}
    assert rails.task(0, 2, {CUDA: "2,3"}, all_gpus=True).variables == {}


@pytest.mark.parametrize("kind", ["infiniband", "efa", "slingshot"])
def test_a_nic_whose_device_file_is_closed_is_not_named(node, kind):
    rails = node(small(kind))
    confine(rails.root, rails.machine.gpus)
    assert rails.task(0, 1, {CUDA: "2"}).variables == {CUDA: "2"}


def test_ucx_is_told_of_no_iwarp_nic(node):
    rails = node(small("iwarp"))
    task = rails.task(0, 1, {CUDA: "2"})
    assert (task.variables, task.cards[0].row["nic_kind"]) == ({CUDA: "2"}, "iwarp")


def test_a_far_roce_nic_is_taken_before_near_iwarp_nics(node):
    machine = small("iwarp")
    machine.nics[0].kind = "roce"
    assert values(node(machine).tasks(4), UCX) == [f"{machine.nics[0].name}:1"] * 4


def test_mig_instances_and_a_withheld_card(node):
    mig = node(catalog.partly_mig(), {"withhold": [catalog.at(0x10)]})
    uuids = [tree.mig_uuid(gpu, instance) for gpu in mig.machine.gpus[1:] for _, instance in gpu.mig]
    assert sorted(values(mig.tasks(5), CUDA)) == sorted(uuids)
    tasks = mig.tasks(2, {CUDA: f"{uuids[4]},{uuids[0]}"})
    assert (values(tasks, CUDA), [task.numa_node for task in tasks]) == ([uuids[4], uuids[0]], [1, 0])
    confine(mig.root, mig.machine.gpus[2:])
    assert values(mig.tasks(2), CUDA) == uuids[3:]


def test_amd_gpus_count_as_rocm_does(node):
    amd = node(catalog.amd_four())
    assert [task.cards[0].pci for task in amd.tasks(4)] == [gpu.pci for gpu in amd.machine.gpus]
    assert amd.task(1, 2, {ROCR: "1,2", CUDA: "1,2"}).variables == {ROCR: "2", CUDA: "0"}
    task = amd.task(0, 1, {ROCR: "1,2", "HIP_VISIBLE_DEVICES": "1"})
    assert (task.variables, task.numa_node) == ({ROCR: "2", "HIP_VISIBLE_DEVICES": "0"}, 0)


def test_it_does_not_guess(node):
    machine = small()
    machine.gpus[2].model = "NVIDIA H100 PCIe"
    mixed = node(machine)
    assert mixed.task(0, 1, {CUDA: "2", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}).numa_node == 1
    for env, cause in (
        ({CUDA: "2"}, "mixes GPU models"),
        ({CUDA: ""}, "has no GPU"),
        ({CUDA: "NoDevFiles"}, "has no GPU"),
        ({CUDA: "MIG-1234"}, "not one GPU"),
        ({"SLURM_JOB_ID": "1"}, "Slurm job without GPUs"),
        ({MPICH[0]: ""}, "no launcher"),
    ):
        with pytest.raises(CannotTell, match=cause):
            mixed.task(0, 1, env)
    shutil.rmtree(mixed.root / "etc")
    with pytest.raises(CannotTell, match="cannot read /etc/gresgen/gpu"):
        mixed.task(0, 1)


def test_shares_are_in_the_jobs_set_and_apart_and_near_where_they_can_be():
    rng = random.Random(1)
    for _ in range(500):
        cores = [{core, core + 16} for core in sorted(rng.sample(range(16), rng.randint(1, 16)))]
        places = [{cpu for cpu in range(32) if cpu % 16 // 4 == numa} for numa in range(4)]
        near, allowed = rng.choices(places, k=rng.randint(1, 10)), set().union(*cores)
        least = rng.randint(1, max(1, len(allowed) // len(near)))
        shares = share_cores(cores, near, least)
        assert all(len(share) >= least and share <= allowed for share in shares)
        if len(allowed) >= len(near):
            assert sum(map(len, shares)) == len(set().union(*shares))
        if least == 1 and all(len(place & allowed) >= 2 * near.count(place) for place in places):
            assert all(share <= own for share, own in zip(shares, near, strict=True))
