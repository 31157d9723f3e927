"""Seeded fleets to time. Each kind of node is collected from a simulated machine, and then copied."""

import random
import uuid
from pathlib import Path

from msgspec.structs import replace

from gresgen.facts import codec
from tests.sim import catalog
from tests.support import facts_of

SLURM_CONF = "ClusterName=bench\nSlurmctldHost=gpu000\nSelectType=select/cons_tres\n"


def kinds(seed):
    machines = [make() for make in (*catalog.FIELD_MACHINES, catalog.switched, catalog.amd_four)]
    return [facts_of(machine) for machine in [*machines, *(catalog.random_machine(seed + n) for n in range(5))]]


def write_fleet(folder, kinds, count, seed, *, every_node_differs=False, driver=None):
    """Racks of 40 equal nodes. With every_node_differs, each has its own minors, and its own memory size."""
    rng = random.Random(seed)
    Path(folder).mkdir(parents=True)
    for number in range(count):
        if number % 40 == 0:
            kind = rng.choice(kinds)
        gpus = [replace(gpu, uuid=f"GPU-{uuid.UUID(int=rng.getrandbits(128))}") for gpu in kind.gpus]
        if every_node_differs:
            minors = rng.sample(range(128, 192) if gpus[0].vendor == "amd" else range(64), len(gpus))
            gpus = [replace(g, minor=n, memory_mib=20000 + number) for g, n in zip(gpus, minors, strict=True)]
        facts = replace(kind, node=f"gpu{number:06}", gpus=tuple(gpus), slurm_version="24.11.5")
        if driver and facts.driver:
            facts = replace(facts, driver=replace(facts.driver, version=driver))
        Path(folder, f"{facts.node}.json").write_bytes(codec.encode(facts))
    return folder


def write_site(folder, rendered):
    """A hand-written site: the rendered lines without gresgen's header, and the node lines in slurm.conf."""
    texts = (Path(rendered, name).read_text().splitlines(keepends=True) for name in ("gres.conf", "nodes.conf"))
    gres, nodes = ("".join(line for line in lines if not line.startswith("#")) for lines in texts)
    Path(folder).mkdir()
    Path(folder, "gres.conf").write_text(gres)
    Path(folder, "slurm.conf").write_text(f"{SLURM_CONF}{nodes}PartitionName=all Nodes=ALL\n")
    return folder
