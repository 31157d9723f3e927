"""How often a job gets the best linked GPUs that are free. tests/real_slurm holds this model to real Slurm."""

import itertools

from gresgen.cluster.placement import JOB_SIZES, PER_JOB, PER_NODE, choose
from tests.rig.placement import links_among, placement_under
from tests.sim.linked import MACHINES
from tests.support import facts_of, rendered


def share_of_best(machine, sockets, links, controller, option):
    """In per cent, over both sizes of job and every set of a socket's GPUs that leaves a choice."""
    results = [
        links_among(machine, choose(option, count, free, links, controller))
        == max(links_among(machine, gpus) for gpus in itertools.combinations(free, count))
        for socket, count in itertools.product(sockets, JOB_SIZES)
        for size in range(count + 1, len(socket) + 1)
        for free in itertools.combinations(socket, size)
    ]
    return round(100 * sum(results) / len(results))


def placement(_scratch, _seed):
    print("Per cent of jobs that get the best linked GPUs, as --gres / --gpus: gresgen, true Links=, no Links=")
    for version, (name, make) in itertools.product(("22.05", "24.11"), MACHINES.items()):
        machine = make()
        files = rendered([facts_of(machine)], {"slurm": {"version": version}}, "slurm")
        wiring, ours, _ = placement_under(machine, version, {path[6:]: text for path, text in files.items()})
        shares = (
            " / ".join(str(share_of_best(machine, wiring.sockets, links, version, way)) for way in (PER_NODE, PER_JOB))
            for links in (ours, wiring.lanes, None)
        )
        print(f"| {version} | {name} | {' | '.join(shares)} |")
