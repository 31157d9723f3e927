"""Pick this node's own files from the tree that it has booted with."""

import os
import socket
from typing import Dict, Optional

from gresgen.common import atomic, boot_conf
from gresgen.common.content import to_bytes
from gresgen.common.image_tree import OWN_FILES, TABLE, kinds_by_node, path_for_kind
from gresgen.node.boot import configless
from gresgen.node.boot.slurm_files import read_config
from gresgen.node.probe import pci
from gresgen.node.shared.slurmd import find_slurmd
from gresgen.node.shared.sysroot import Sysroot


def pick_own_files(check_only: bool, fetch: bool) -> bool:
    """Returns whether the node has anything to check. Raises ValueError on a GPU node that the tree does not know."""
    sysroot = Sysroot()
    table = sysroot.text(TABLE)
    if table is None:
        return True
    has_gpus = bool(pci.read_cards(sysroot))
    kind = _kind(kinds_by_node(table), fetch and has_gpus)
    if kind:
        if not check_only:
            copy_own_files(sysroot, kind)
        return os.path.exists(path_for_kind(kind, boot_conf.PATH))
    if has_gpus and not os.path.exists(boot_conf.PATH):
        raise ValueError(
            f"{socket.gethostname()} has GPUs, and the tree in its image does not list it in {TABLE}. Give it "
            "`image: true`, and build the image with the tree that the next play writes"
        )
    return os.path.exists(boot_conf.PATH)


def _kind(kinds: Dict[str, str], fetch: bool) -> Optional[str]:
    hostname = socket.gethostname()
    by_host = kinds.get(hostname) or kinds.get(hostname.partition(".")[0])
    if by_host:
        return by_host
    slurmd = find_slurmd()
    return kinds.get(read_config(slurmd, configless.current_conf(slurmd) if fetch else slurmd.conf(), {}).name)


def copy_own_files(root: Sysroot, kind: str) -> None:
    for path in OWN_FILES:
        text = root.text(path_for_kind(kind, path))
        if text is None and os.path.exists(root.prefix + path):
            os.unlink(root.prefix + path)
        elif text != root.text(path):
            atomic.write(root.prefix + path, to_bytes(f"{text}\n"))
