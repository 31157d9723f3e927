"""The main job on the simulated node: collect, render, and hand the result to real Slurm."""

import contextlib
import json

from tests.rig.node import SimulatedNode
from tests.rig.slurm import Slurm
from tests.support import GRESGEN, slurm_chroot


@contextlib.contextmanager
def slurm_on(machine, release, **options):
    with SimulatedNode(machine, slurm_chroot(release), **options) as node:
        yield Slurm(node)


def collect_and_render(node, settings=None):
    """The output folder, after the real command ran on the node."""
    (node.work / "settings.yml").write_text(json.dumps(settings or {}))
    node.run(GRESGEN, "collect", "-o", node.work / "facts")
    node.run(GRESGEN, "render", node.work / "facts", "-o", node.work / "out", "-c", node.work / "settings.yml")
    return node.work / "out"


def slurm_files(out):
    return {name: (out / "slurm" / name).read_text() for name in ("gres.conf", "nodes.conf")}


def start_rendered(slurm, settings=None, extra=""):
    files = slurm_files(collect_and_render(slurm.node, settings))
    slurm.configure(files, extra)
    assert slurm.start() == "idle", slurm.reason + files["gres.conf"] + files["nodes.conf"]
    return files
