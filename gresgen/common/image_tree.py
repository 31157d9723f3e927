"""Where the tree for node images has each kind of node's own files, and the table of which node is which kind."""

from typing import Dict

from gresgen.common import bind_conf, boot_conf, gpu_map
from gresgen.common.hostlist_syntax import expand
from gresgen.common.order_scripts import PROLOG_CONF

FOLDER = "/etc/gresgen/image"
TABLE = f"{FOLDER}/nodes"
# The files that differ between kinds. The boot program copies its own kind's to these paths.
OWN_FILES = (gpu_map.PATH, bind_conf.PATH, PROLOG_CONF, boot_conf.PATH)


def path_for_kind(kind: str, path: str) -> str:
    return f"{FOLDER}/{kind}/{path.rpartition('/')[2]}"


def kinds_by_node(table: str) -> Dict[str, str]:
    """Each line has a kind and a host list."""
    rows = (line.partition("#")[0].split() for line in table.splitlines())
    return {name: row[0] for row in rows for name in expand(",".join(row[1:]))}
