"""Collect from trees that a test has changed or unpacked."""

import subprocess
from pathlib import Path

from gresgen.facts import codec
from tests.sim import tree
from tests.support import CORPUS, gresgen

NO_NVML = {"SIM_NVML": "", "LD_LIBRARY_PATH": ""}


def change(root, files):
    """None removes a file."""
    for path, text in files.items():
        file = Path(root, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink() if text is None else file.write_text(text)
    return root


def collect_tree(root, status=0, env=NO_NVML):
    return codec.decode(gresgen("collect", "--name", "n1", "--sysroot", root, status=status, env=env).stdout, "n1")


def collect_changed(machine, root, files, status=0):
    change(tree.write_tree(machine, root), files)
    return collect_tree(root, status, tree.environment(machine, root))


def unpack(archive, folder, strip=1):
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-xf", CORPUS / archive, "-C", folder, f"--strip-components={strip}"], check=True)
    return folder


def unavailable(facts):
    return [(card.pci, card.reason) for card in facts.unavailable]


def faults(facts):
    return [(fault.kind, fault.pci) for fault in facts.faults]
