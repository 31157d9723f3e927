"""A simulated node with gresgen-bind's files, under a folder."""

from tests.rig.node import device_files
from tests.sim import tree
from tests.support import facts_of, rendered

PROGRAM = "usr/local/bin/gresgen-bind"


def node_files(facts, settings=None):
    """{path on the node: text} of the map and of gresgen-bind."""
    files = rendered([facts], settings, "map") | rendered([facts], settings, "bind")
    return {path.removeprefix(f"nodes/{facts.node}"): text for path, text in files.items()}


def install(machine, root, settings=None):
    tree.write_tree(machine, root)
    for path, text in node_files(facts_of(machine), settings).items():
        file = root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    (root / PROGRAM).chmod(0o755)
    return root


def confine(root, gpus, nics=()):
    """Leave only the device files of these GPUs, and of the NICs with these numbers, as a container does."""
    for path in [*(path for gpu in gpus for path in device_files(gpu)), *(f"/dev/infiniband/uverbs{n}" for n in nics)]:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (root / path[1:]).touch()
