"""Cores and sockets as slurmd counts them."""

import pytest
from hypothesis import given, strategies

from gresgen.facts.schema import Cpu, NumaNode, Package
from gresgen.normalize.cores import local_cores, locality, slurm_cores, topology_of

# CPUs alternate between two sockets, each with two NUMA nodes of one cache.
ALTERNATING = Cpu(
    packages=(Package(0, ("0,8", "2,10", "4,12", "6,14")), Package(1, ("1,9", "3,11", "5,13", "7,15"))),
    numa_nodes=(
        *(NumaNode(node, f"{node},{node + 4},{node + 8},{node + 12}") for node in range(4)),
        NumaNode(255, ""),
    ),
    l3_caches=("0,2,4,6,8,10,12,14", "1,3,5,7,9,11,13,15"),
)
HYBRID = Cpu(packages=(Package(0, ("0-1", "2-3", "4", "5", "6", "7")),), efficiency_cpus="4-7")


def shape(counted):
    return counted.sockets, counted.cores_per_socket, counted.threads_per_core, counted.even


def test_cores_are_numbered_by_socket_then_numa_node():
    counted = slurm_cores(topology_of(ALTERNATING))
    assert [core.cpus[0] for core in counted.cores] == [0, 4, 2, 6, 1, 5, 3, 7]
    assert local_cores(counted, "2,14") == (2, 3)


@pytest.mark.parametrize(("kind", "sockets"), [("package", 2), ("numa", 4), ("l3", 2)])
def test_a_memory_only_node_is_no_socket(kind, sockets):
    assert shape(slurm_cores(topology_of(ALTERNATING), kind)) == (sockets, 8 // sockets, 2, True)


@pytest.mark.parametrize("kind", ["numa", "l3"])
def test_without_numa_nodes_or_caches_a_socket_is_a_package(kind):
    assert shape(slurm_cores(topology_of(Cpu(packages=ALTERNATING.packages)), kind)) == (2, 4, 2, True)


def test_efficiency_cores_count_only_on_request():
    topology = topology_of(HYBRID)
    assert shape(slurm_cores(topology)) == (1, 2, 2, True)
    assert local_cores(slurm_cores(topology), "0-7") == (0, 1)
    assert shape(slurm_cores(topology, ecores=True)) == (1, 6, 1, True)


def test_uneven_sockets_give_no_core_past_slurms_count():
    counted = slurm_cores(topology_of(Cpu(packages=(Package(0, ("0", "1", "2")), Package(1, ("3", "4"))))))
    assert shape(counted) == (2, 2, 1, False)
    assert local_cores(counted, "0-4") == (0, 1, 2, 3)


@pytest.mark.parametrize(
    ("cpus", "numa_node", "expected"),
    [
        ("1", None, ("1,9", 1)),
        (None, 2, ("2,6,10,14", 0)),
        ("0-15", None, ("0-15", None)),
        (None, 255, (None, None)),
        (None, None, (None, None)),
    ],
)
def test_locality(cpus, numa_node, expected):
    assert locality(topology_of(ALTERNATING), cpus, numa_node) == expected


@given(strategies.permutations(range(24)), strategies.sampled_from([1, 2, 3, 4]), strategies.sampled_from([1, 2]))
def test_a_sockets_cores_are_consecutive_under_any_numbering(numbers, sockets, threads):
    cores = [",".join(map(str, numbers[first : first + threads])) for first in range(0, 24, threads)]
    packages = tuple(Package(socket, tuple(cores[socket::sockets])) for socket in range(sockets))
    counted = slurm_cores(topology_of(Cpu(packages=packages)))
    by_lowest_cpu = sorted(packages, key=lambda package: min(map(int, ",".join(package.cores).split(","))))
    for socket, package in enumerate(by_lowest_cpu):
        assert local_cores(counted, ",".join(package.cores)) == tuple(counted.socket_cores(socket))
