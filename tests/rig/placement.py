"""Ask real Slurm for several GPUs, with some of the node's busy, and say what the cluster view expects."""

import itertools
import json
import subprocess
import sys

from gresgen.cluster.placement import placement_of
from gresgen.cluster.view import ClusterView, SlurmFiles
from gresgen.formats.sources import Source
from gresgen.normalize.fleet import normalize
from gresgen.settings.site import Site
from tests.rig.node import HERE
from tests.rig.slurm import ENVIRONMENT
from tests.support import facts_of

WAYS = (
    "--gres=gpu:{}",
    "--gpus={}",
    "--gpus-per-node={}",
    "--gpus-per-task={} --ntasks=1",
    "--gpus-per-socket={} --sockets-per-node=1",
)


def free_sets(count, fewest=3):
    """Every set of a node's GPUs that leaves a job for two a choice, starting with the idle node."""
    sizes = range(count, fewest - 1, -1)
    return [free for size in sizes for free in itertools.combinations(range(count), size)]


def ask(slurm, sets, ways=WAYS, counts=(2,)):
    """{(free GPUs, way, count): the GPUs that the job got, or None}, for each count that leaves a choice."""
    asked = [(free, [(way, count) for count in counts if count < len(free) for way in ways]) for free in sets]
    text = json.dumps([(free, [way.format(count).split() for way, count in requests]) for free, requests in asked])
    program = [sys.executable, HERE / "ask_for_gpus.py", slurm.node.chroot, str(len(slurm.node.machine.gpus))]
    command = [*slurm.node.enter(), *program]
    done = subprocess.run(command, input=text, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, check=True)
    return {
        (free, *request): gpus
        for (free, requests), answers in zip(asked, json.loads(done.stdout), strict=True)
        for request, gpus in zip(requests, answers, strict=True)
    }


def links_among(machine, gpus):
    cards = [machine.gpus[gpu] for gpu in gpus]
    return sum(one.links.get(other.pci, 0) for one, other in itertools.combinations(cards, 2))


def placement_under(machine, version, files):
    fleet = normalize([facts_of(machine)], Site({"slurm": {"version": version}}))
    sources = SlurmFiles(gres=Source("gres.conf", files["gres.conf"]), nodes=Source("nodes.conf", files["nodes.conf"]))
    ((_, node, _),) = ClusterView(sources, fleet=fleet).node_classes()
    return placement_of(node)
