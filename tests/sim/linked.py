"""Machines whose GPUs are unevenly linked. The wiring follows the vendors' diagrams, and the rest is modelled."""

from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine


def wired(name, count, sockets, lanes, model="NVIDIA A100 80GB PCIe", vendor="nvidia"):
    """`lanes` maps pairs of GPUs to the number of links between them."""
    first_minor = 128 if vendor == "amd" else 0
    gpus = [Gpu(at(0x10 * (n + 1)), first_minor + n, n * sockets // count, model, vendor=vendor) for n in range(count)]
    for (one, other), number in lanes.items():
        gpus[one].links[gpus[other].pci] = gpus[other].links[gpus[one].pci] = number
    return Machine(name, Cpus(sockets=sockets, cores_per_numa=16, threads=1), gpus)


def four_in_pairs(name="pairs4"):
    return wired(name, 4, 1, {(0, 1): 12, (2, 3): 12})


def crossed_pairs(name="crossed4"):
    return wired(name, 4, 1, {(0, 2): 12, (1, 3): 12})


def eight_in_pairs(name="pairs8"):
    return wired(name, 8, 2, {(n, n + 1): 12 for n in range(0, 8, 2)})


def groups_of_four(name="fours8"):
    lanes = {(one, other): 6 for other in range(8) for one in range(other) if one // 4 == other // 4}
    return wired(name, 8, 1, lanes, "NVIDIA H200 NVL")


def v100_mesh(name="mesh8"):
    single = [(0, 1), (0, 2), (1, 3), (2, 6), (3, 7), (4, 5), (4, 6), (5, 7)]
    double = [(0, 3), (0, 4), (1, 2), (1, 5), (2, 3), (4, 7), (5, 6), (6, 7)]
    return wired(name, 8, 2, dict.fromkeys(single, 1) | dict.fromkeys(double, 2), "Tesla V100-SXM2-32GB")


def mi250x(name="mi250x"):
    """Four cards of two dies each."""
    single = [(0, 2), (1, 3), (1, 5), (3, 7), (4, 6), (5, 7)]
    lanes = dict.fromkeys(single, 1) | {(0, 6): 2, (2, 4): 2} | {(n, n + 1): 4 for n in range(0, 8, 2)}
    return wired(name, 8, 1, lanes, "AMD Instinct MI250X", "amd")


MACHINES = {
    make.__name__: make for make in (four_in_pairs, eight_in_pairs, groups_of_four, v100_mesh, mi250x, crossed_pairs)
}
