"""What goes wrong with a machine. Each gives a new one."""

from dataclasses import replace


def lose_a_gpu(machine):
    return replace(machine, gpus=[*machine.gpus[:-1], replace(machine.gpus[-1], state="lost")])


def drop_a_gpu_from_the_bus(machine):
    return replace(machine, gpus=machine.gpus[1:])


def drop_every_gpu_from_the_bus(machine):
    return replace(machine, gpus=[])


def turn_smt_off(machine):
    return replace(machine, cpus=replace(machine.cpus, threads=1))


def take_cores_offline(machine):
    """The last core of each socket."""
    cores = machine.cpus.cores()
    last = {core.socket: core for core in cores}.values()
    return replace(machine, cpus=replace(machine.cpus, offline=frozenset(cpu for core in last for cpu in core.cpus)))


def lose_half_the_memory(machine):
    return replace(machine, memory_mib=machine.memory_mib // 2)


def boot_a_larger_kernel(machine):
    return replace(machine, memory_mib=machine.memory_mib - 150)


def mismatch_the_driver(machine):
    return replace(machine, nvml="mismatch")


FAULTS = [
    lose_a_gpu,
    drop_a_gpu_from_the_bus,
    drop_every_gpu_from_the_bus,
    turn_smt_off,
    take_cores_offline,
    lose_half_the_memory,
    boot_a_larger_kernel,
    mismatch_the_driver,
]
