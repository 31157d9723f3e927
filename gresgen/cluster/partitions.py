"""Which nodes are in which of slurm.conf's partitions."""

from collections.abc import Iterator
from typing import NamedTuple

from gresgen.cluster.slurm_conf import SlurmConf
from gresgen.formats.lists import Expander
from gresgen.formats.slurm import Statement, pairs_of
from gresgen.formats.sources import SourceLocation
from gresgen.util.hostlist import HostlistError


class NodeGroup(NamedTuple):
    """A partition or a NodeSet. `listed` are the nodes that it names, itself or through a NodeSet, defined or not."""

    place: SourceLocation
    name: str
    listed: frozenset[str]
    members: frozenset[str]


def partitions_of(slurm_conf: SlurmConf) -> list[NodeGroup]:
    """Read the PartitionName lines, with Nodes=ALL, NodeSets and a DEFAULT line worked out."""
    hosts = Expander("nodes")
    node_sets = {group.name: group for group in _node_sets(slurm_conf, hosts)}
    everyone = frozenset(slurm_conf.line_of)
    partitions, default_nodes = [], ""
    for statement in slurm_conf.lines_with("partitionname"):
        nodes = pairs_of(statement.rest).get("nodes", default_nodes)
        if statement.value.upper() == "DEFAULT":
            default_nodes = nodes
        elif nodes.upper() == "ALL":
            partitions.append(NodeGroup(statement.place, statement.value, frozenset(), everyone))
        else:
            names = _expand(nodes, statement, hosts)
            sets = [node_sets[name] for name in names & node_sets.keys()]
            listed = names.difference(node_sets).union(*(each.listed for each in sets))
            members = (listed & everyone).union(*(each.members for each in sets))
            partitions.append(NodeGroup(statement.place, statement.value, listed, members))
    return partitions


def _node_sets(slurm_conf: SlurmConf, hosts: Expander) -> Iterator[NodeGroup]:
    for statement in slurm_conf.lines_with("nodeset"):
        pairs = pairs_of(statement.rest)
        is_all = pairs.get("nodes", "").upper() == "ALL"
        listed = frozenset() if is_all else _expand(pairs.get("nodes", ""), statement, hosts)
        lines = (line for line in slurm_conf.node_lines if is_all or pairs.get("feature") in line.spec.features)
        members = listed.intersection(slurm_conf.line_of).union(*(line.names for line in lines))
        yield NodeGroup(statement.place, statement.value, listed, members)


def _expand(nodes: str, statement: Statement, hosts: Expander) -> frozenset[str]:
    try:
        return frozenset(hosts.expand(nodes, statement.place))
    except HostlistError:
        return frozenset([nodes])
