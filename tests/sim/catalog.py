"""Known machines, and seeded random ones.

Addresses, minors and locality come from the public report that each docstring names, where it gives them.
Everything else (UUIDs, driver versions, caches, link counts) is modelled.
"""

import random

from tests.sim.machine import Cpus, Gpu, Machine, MigProfile, Nic, link_all

MODELS = ["NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB", "Tesla V100-SXM2-16GB", "NVIDIA A10", "NVIDIA L40S"]


def at(bus):
    return f"0000:{bus:02x}:00.0"


def reversed_minors(name="reversed01"):
    """Minors against PCI order, and four NUMA nodes in one socket (NERSC's Perlmutter, in a SchedMD ticket)."""
    gpus = [Gpu(at(bus), minor=3 - rank, numa=3 - rank) for rank, bus in enumerate([0x03, 0x41, 0x81, 0xC1])]
    return Machine(name, Cpus(sockets=1, numa_per_socket=4, cores_per_numa=16, l3_per_numa=2), link_all(gpus, 4))


def torque_eight(name="torque01"):
    """Eight GPUs that CUDA by default counts 2,3,0,1,4,5,6,7 (hwloc-users, February 2014). The minors are modelled."""
    buses, minors = [9, 10, 13, 14, 40, 43, 48, 51], [2, 3, 0, 1, 4, 5, 6, 7]
    gpus = [Gpu(at(bus), minor, bus // 40, "Tesla M2070", 5375) for bus, minor in zip(buses, minors, strict=True)]
    return Machine(name, Cpus(cores_per_numa=6, numbering="round_robin"), gpus, driver="390.157")


def lsf_exclusive(name="lsf01"):
    """Four GTX 1080s in exclusive-process mode (the Lilac cluster's GPU primer)."""
    gpus = [
        Gpu(at(bus), minor, bus // 0x80, "GeForce GTX 1080", 8114, compute_mode=3)
        for minor, bus in enumerate([0x02, 0x03, 0x83, 0x84])
    ]
    return Machine(name, Cpus(cores_per_numa=18), gpus, driver="515.65.01")


def odd_numa(name="booster01"):
    """Four A100s on NUMA nodes 3, 1, 7 and 5 (JUWELS Booster's user guide)."""
    places = [(0x03, 3), (0x44, 1), (0x84, 7), (0xC4, 5)]
    gpus = [Gpu(at(bus), minor, numa) for minor, (bus, numa) in enumerate(places)]
    return Machine(name, Cpus(numa_per_socket=4, cores_per_numa=6, l3_per_numa=2), link_all(gpus, 4))


def four_v100(name="volta01"):
    """The same site's other partition: four V100s on two NUMA nodes."""
    buses = [0x60, 0x61, 0x88, 0x89]
    gpus = [Gpu(at(bus), minor, minor // 2, "Tesla V100-SXM2-16GB", 16384) for minor, bus in enumerate(buses)]
    return Machine(name, Cpus(cores_per_numa=20), link_all(gpus, 2))


def switched(name="hgx01"):
    """Eight H100s behind NVSwitches, with the minors 4,5,6,7,0,1,2,3 seen on a cloud's machines."""
    gpus = [
        Gpu(at(0x18 + 0x10 * rank), (rank + 4) % 8, rank // 4, "NVIDIA H100 80GB HBM3", 81559, links={"switch": 18})
        for rank in range(8)
    ]
    switches_and_bmc = [(at(5), 0x10DE, 0x068000), (at(6), 0x10DE, 0x068000), (at(2), 0x1A03, 0x030000)]
    return Machine(name, Cpus(cores_per_numa=8), gpus, other_devices=switches_and_bmc)


def partly_mig(name="mig01"):
    """Modelled: three A100s with minors against PCI order, the last two partitioned."""
    layouts = [None, [("3g.20gb", 2), ("1g.5gb", 9), ("1g.5gb", 10)], [("3g.20gb", 1), ("3g.20gb", 2)]]
    gpus = [Gpu(at(0x10 * (rank + 1)), 2 - rank, rank // 2, mig=mig) for rank, mig in enumerate(layouts)]
    return Machine(name, Cpus(), gpus)


def seven_slices(gb=40):
    """The profiles of an A100 or H100, with the placements that `nvidia-smi mig -lgipp` lists."""
    return (
        MigProfile(f"1g.{gb // 8}gb", 0, 19, 7, 1, tuple(range(7))),
        MigProfile(f"2g.{gb // 4}gb", 1, 14, 3, 2, (0, 2, 4)),
        MigProfile(f"3g.{gb // 2}gb", 2, 9, 2, 4, (0, 4)),
        MigProfile(f"4g.{gb // 2}gb", 3, 5, 1, 4, (0,)),
        MigProfile(f"7g.{gb}gb", 4, 0, 1, 8, (0,)),
        MigProfile(f"1g.{gb // 8}gb+me", 7, 20, 1, 1, tuple(range(7))),
        MigProfile(f"1g.{gb // 4}gb", 9, 15, 4, 2, (0, 2, 4, 6)),
    )


def four_slices():
    """Modelled: the profiles of an A30."""
    return (
        MigProfile("1g.6gb", 0, 14, 4, 1, (0, 1, 2, 3)),
        MigProfile("2g.12gb", 1, 5, 2, 2, (0, 2)),
        MigProfile("4g.24gb", 3, 0, 1, 4, (0,)),
        MigProfile("1g.6gb+me", 7, 21, 1, 1, (0, 1, 2, 3)),
        MigProfile("2g.12gb+me", 8, 6, 1, 2, (0, 2)),
    )


def splittable(name="split01", mig=(None, None)):
    """Modelled: two sockets, each with an A100 that lists its MIG profiles. The minors are against PCI order."""
    gpus = [Gpu(at(0x10 * (n + 1)), 1 - n, n, mig=each, mig_profiles=seven_slices()) for n, each in enumerate(mig)]
    return Machine(name, Cpus(), gpus)


def two_models(name="mixed01", cuda="ok"):
    """Modelled: two T4s before two A100s, which CUDA by default counts first."""
    models = [("Tesla T4", 15360)] * 2 + [("NVIDIA A100-PCIE-40GB", 40960)] * 2
    gpus = [Gpu(at(0x10 * (rank + 1)), rank, rank // 2, *model) for rank, model in enumerate(models)]
    return Machine(name, Cpus(), gpus, cuda=cuda)


def amd_four(name="amd01", partitions=1):
    """Modelled: four linked AMD GPUs that KFD lists out of PCI order, with render minors in neither order."""
    places = [(0x63, 1, 136), (0x43, 1, 128), (0x03, 0, 152), (0x26, 0, 144)]
    gpus = [
        Gpu(at(bus), minor, numa, "AMD Instinct MI210", 65520, "amd", partitions=partitions)
        for bus, numa, minor in places
    ]
    return Machine(name, Cpus(cores_per_numa=8), link_all(gpus, 1))


def with_nics(machine, kind="infiniband"):
    """Modelled: put each GPU on a PCIe switch with a NIC of its own. machine.nics[i] is beside machine.gpus[i].

    The names count against the GPUs, so that a GPU's number is no guide to its NIC.
    """
    stem = {"slingshot": "cxi", "efa": "rdmap"}.get(kind, "mlx5_")
    for position, gpu in enumerate(machine.gpus):
        slot = gpu.pci.rpartition(":")[0]
        switch = (slot, f"{slot}:01.0", f"{slot}:02.0")
        gpu.path = (*switch, f"{slot}:03.0")
        name = f"{stem}{len(machine.gpus) - 1 - position}"
        machine.nics.append(Nic(f"{slot}:10.0", name, gpu.numa, (*switch, f"{slot}:04.0"), kind))
    return machine


def rails(name="rails01"):
    """Modelled: four GPUs on two NUMA nodes, each with an InfiniBand NIC on its switch."""
    return with_nics(four_v100(name))


def h200_vm(name="h200vm"):
    """One H200 in a virtual machine, from the project's own capture. Its UUID is replaced."""
    uuid = "GPU-00000000-1111-2222-3333-444444444444"
    gpu = Gpu("0000:00:06.0", 0, -1, "NVIDIA H200", 143771, uuid=uuid, links={"switch": 18})
    cpus = Cpus(sockets=1, cores_per_numa=16, threads=1)
    return Machine(name, cpus, [gpu], "580.178.04", {"NvLinkDisable": 1}, memory_mib=128868)


def no_gpus(name="head"):
    return Machine(name, Cpus(sockets=1), [], other_devices=[(at(2), 0x1A03, 0x030000)])


FIELD_MACHINES = [reversed_minors, torque_eight, lsf_exclusive, odd_numa, four_v100]


def random_machine(seed, name="n1"):
    rng = random.Random(seed)
    count = rng.choice([1, 2, 3, 4, 4, 6, 8, 8, 10, 16])
    sockets, numa_per_socket = rng.choice([1, 2, 2, 4]), rng.choice([1, 1, 2, 4])
    homes = sorted(rng.randrange(sockets * numa_per_socket) for _ in range(count))
    cpus = Cpus(
        sockets=sockets,
        numa_per_socket=numa_per_socket,
        # Room for one job beside each GPU.
        cores_per_numa=max(2, *map(homes.count, homes)) + rng.randrange(2),
        threads=rng.choice([1, 2]),
        numbering=rng.choice(["blocks", "round_robin", "adjacent"]),
        core_id_step=rng.choice([1, 1, 4]),
        memory_only_nodes=rng.choice([0, 0, 2]),
    )
    if rng.random() < 0.5:
        rng.shuffle(homes)
    if rng.random() < 0.1:
        homes = [-1] * count
    domains = rng.choice([[0], [0], [0, 1, 2], [0xA, 0xFFFF, 0x10000]])
    addresses = sorted((rng.choice(domains), bus) for bus in rng.sample(range(1, 256), count))
    minors = rng.sample(range(count + rng.choice([0, 0, 3])), count)
    kinds = rng.sample(MODELS, rng.choice([1, 1, 2, 3]))
    models = [rng.choice(kinds) for _ in range(count)]
    if rng.random() < 0.6:
        models.sort(key=kinds.index)
    gpus = [
        Gpu(f"{domain:04x}:{bus:02x}:00.0", minor, home, model)
        for (domain, bus), minor, home, model in zip(addresses, minors, homes, models, strict=True)
    ]
    wiring = rng.choice(["none", "pairs", "switch"])
    for first in range(0, count - 1, 2) if wiring == "pairs" else ():
        link_all(gpus[first : first + 2], rng.choice([2, 4, 12]))
    for gpu in gpus if wiring == "switch" else ():
        gpu.links = {"switch": 12}
    return Machine(name, cpus, gpus)
