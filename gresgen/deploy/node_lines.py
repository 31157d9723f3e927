"""Whose GRES differ between two versions of a Slurm file?"""

from gresgen.errors import GresgenError
from gresgen.node.agent.file_install import node_line_digests
from gresgen.util import hostlist


def lines_by_node(digests: dict[str, str]) -> dict[str, str]:
    """From the digest of each NodeName= list, which is all that a host sends of its file."""
    try:
        return {node: lines for listed, lines in digests.items() for node in hostlist.expand(listed)}
    except hostlist.HostlistError as error:
        raise GresgenError(f"a NodeName= in the installed Slurm files is not a host list: {error}") from error


def gres_by_node(text: str) -> dict[str, str]:
    return lines_by_node(node_line_digests(text.encode()))


def changed_nodes(before: dict[str, str], after: dict[str, str]) -> set[str]:
    return {node for node in before.keys() & after.keys() if before[node] != after[node]}
