"""Each kind of change, made on a simulated machine. The tests of the command and of the playbook share this table."""

from collections.abc import Callable
from typing import NamedTuple

from tests.sim import catalog
from tests.sim.machine import Cpus, Gpu, Machine, link_all

NODE = "gpu01"
OTHER_UUID = "GPU-00000000-1111-2222-3333-444444444444"


class Change(NamedTuple):
    name: str
    before: Callable[[], Machine]
    after: Callable[[], Machine]
    kind: str
    action: str
    matters: bool


def linked():
    """Four V100s on two sockets, each linked to all others."""
    machine = catalog.four_v100(NODE)
    machine.cpus = Cpus()
    return machine


def unlinked():
    machine = linked()
    for gpu in machine.gpus:
        gpu.links = {}
    return machine


def mig():
    return catalog.partly_mig(NODE)


def amd():
    return catalog.amd_four(NODE)


def edited(make, *edits):
    def machine():
        made = make()
        for edit in edits:
            edit(made)
        return made

    return machine


def setting(**values):
    return lambda machine: vars(machine).update(values)


def on_gpu(position, **values):
    return lambda machine: vars(machine.gpus[position]).update(values)


def on_all(**values):
    return lambda machine: [vars(gpu).update(values) for gpu in machine.gpus]


def reverse_minors(machine):
    for gpu, minor in zip(machine.gpus, [gpu.minor for gpu in reversed(machine.gpus)], strict=True):
        gpu.minor = minor


def pull_second(machine):
    """As after a reboot: the others close up their minors, and their links to it are down."""
    gone = machine.gpus.pop(1)
    for minor, gpu in enumerate(machine.gpus):
        gpu.minor = minor
        gpu.links.pop(gone.pci, None)


def add_first(machine):
    for gpu in machine.gpus:
        gpu.minor += 1
    machine.gpus.insert(0, Gpu(catalog.at(0x10), 0, 0, machine.gpus[0].model, 16384, uuid=OTHER_UUID))


def swap_cards(machine):
    first, last = machine.gpus[0], machine.gpus[-1]
    first.uuid, last.uuid = last.uuid, first.uuid


def cut_link(machine):
    first, second = machine.gpus[:2]
    del first.links[second.pci], second.links[first.pci]


def bridge(machine):
    link_all(machine.gpus[:2], 2)


def rails():
    return catalog.with_nics(linked())


def on_nic(position, **values):
    return lambda machine: vars(machine.nics[position]).update(values)


def _change(name, make, edit, kind, action, matters=True):
    return Change(name, make, edited(make, edit), kind, action, matters)


CHANGES = [
    _change("driver", linked, setting(driver="580.65.06", params={"NewOption": 1}), "driver", "none", False),
    _change("minors", linked, reverse_minors, "minors", "drain"),
    _change("gpu-lost", linked, on_gpu(1, state="lost"), "gpu-lost", "repair"),
    _change("gpu-lost-unknown-error", linked, on_gpu(1, state="lost_unknown"), "gpu-lost", "repair"),
    _change("gpu-off-the-bus", linked, pull_second, "gpu-lost", "repair"),
    _change("gpu-to-vfio", linked, on_gpu(1, state="vfio"), "gpu-lost", "repair"),
    _change("driver-mismatch", linked, setting(nvml="mismatch", driver="580.65.06"), "driver-fault", "repair"),
    _change("nvml-removed", linked, setting(nvml="missing"), "facts-incomplete", "repair"),
    _change("confined", linked, on_gpu(1, state="hidden"), "facts-incomplete", "repair"),
    _change("gpu-added", linked, add_first, "gpu-added", "drain"),
    _change("gpu-replaced", linked, on_gpu(2, uuid=OTHER_UUID), "gpu-replaced", "render"),
    _change("gpu-upgraded", linked, on_gpu(3, uuid=OTHER_UUID, model="NVIDIA A10"), "gpu-replaced", "drain"),
    _change("gpu-moved", unlinked, on_gpu(0, pci=catalog.at(0xC0), numa=1), "gpu-moved", "drain"),
    _change("gpus-swapped", linked, swap_cards, "gpu-moved", "render"),
    _change("model-renamed", linked, on_all(model="Tesla PG503-216"), "model", "drain"),
    _change("locality", linked, on_gpu(1, numa=1), "locality", "render"),
    _change("smt-off", linked, setting(cpus=Cpus(threads=1)), "cpu-lost", "repair"),
    Change("smt-on", edited(linked, setting(cpus=Cpus(threads=1))), linked, "cpus", "drain", True),
    _change("memory-lost", linked, setting(memory_mib=241_500), "memory-lost", "repair"),
    _change("link-lost", linked, cut_link, "link-lost", "repair"),
    _change("nic-down", rails, on_nic(1, up=False), "nic-lost", "repair"),
    _change("nic-renamed", rails, on_nic(1, name="ibp97s0"), "nic-renamed", "render"),
    Change("nic-up", edited(rails, on_nic(1, up=False)), rails, "nics", "render", True),
    _change("link-added", unlinked, bridge, "links", "render"),
    _change("nvlink-disabled", linked, setting(params={"NvLinkDisable": 1}), "module-option", "render"),
    _change("other-option", linked, setting(params={"RmProfilingAdminOnly": 0}), "module-option", "none", False),
    _change("compute-mode", linked, on_gpu(2, compute_mode=3), "compute-mode", "render"),
    _change("persistence-mode", linked, on_all(persistence_mode=0), "persistence-mode", "none", False),
    _change("mig-enabled", mig, on_gpu(0, mig=[("7g.40gb", 0)]), "mig-layout", "drain"),
    _change("mig-layout", mig, on_gpu(1, mig=[("3g.20gb", 2), ("1g.5gb", 9)]), "mig-layout", "drain"),
    _change("mig-profile", mig, on_gpu(2, mig=[("3g.21gb", 1), ("3g.21gb", 2)]), "mig-profile", "drain"),
    _change("mig-lost", mig, on_gpu(2, mig=[]), "mig-lost", "repair"),
    _change("amd-partitions", amd, on_all(partitions=2), "partitions", "drain"),
    _change("amd-order", amd, lambda machine: machine.gpus.reverse(), "order", "drain"),
    _change("amd-minors", amd, reverse_minors, "minors", "drain"),
    _change("amd-link-lost", amd, cut_link, "link-lost", "repair"),
    Change(
        "unusable-card",
        edited(unlinked, on_gpu(3, state="nouveau")),
        edited(unlinked, on_gpu(3, state="vfio")),
        "unavailable",
        "none",
        False,
    ),
]
