"""Modelled trays of NVLink racks."""

import functools

from msgspec.structs import replace

from gresgen.facts.fabric import with_fabrics
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import facts_of

STARTING = {"state": 2, "cluster": "0" * 32, "clique": 0}


def tray(rack, number, name=None, **answers):
    """Tray `number` of rack 1 to 9, with four GPUs. Keywords replace NVML's fabric_* answers."""
    usual = {"version": 3, "state": 3, "status": 0, "cluster": f"{rack:x}" * 32, "clique": 32766}
    usual |= {"health_mask": 2, "health_summary": 1}
    fabric = {f"fabric_{key}": value for key, value in (usual | answers).items()}
    fabric |= {"chassis": f"182000000000{rack}", "tray": number - 1}
    gpus = [
        Gpu(at(rank + 1), rank, rank // 2, "NVIDIA GB200", 189471, links={"switch": 2}, fabric=dict(fabric))
        for rank in range(4)
    ]
    return Machine(name or f"r{rack}t{number:02}", Cpus(cores_per_numa=2, threads=1), gpus, driver="580.178.04")


@functools.cache
def _first_tray(rack):
    return facts_of(tray(rack, 1))


def rack_facts(sizes):
    """Facts by node, for {rack: number of trays}. They are copied from each rack's first tray, to save time."""
    fleet = {}
    for rack, size in sizes.items():
        first = _first_tray(rack)
        for index in range(size):
            name = f"r{rack}t{index + 1:02}"
            fleet[name] = with_fabrics(replace(first, node=name), [replace(first.gpus[0].fabric, tray=index)] * 4)
    return fleet
