"""Nodes that have the same hardware and the same lines, so that one of them stands for all."""

from collections.abc import Iterable
from typing import NamedTuple

from gresgen.cluster.hardware import ActualHardware
from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.slurm_conf import NodeLine
from gresgen.cluster.view import ClusterView
from gresgen.common.slurm_releases import FleetReleases
from gresgen.facts.schema import Facts
from gresgen.formats.slurm_node_line import LIST_KEYS
from gresgen.lint.findings import Finding, Findings
from gresgen.lint.slurm import lint_node
from gresgen.normalize.model import Fleet


class NodeClass(NamedTuple):
    names: list[str]
    # What Slurm makes of the site's files for these nodes.
    node: SlurmNodeView
    hardware: ActualHardware
    line: NodeLine
    # The facts of the node that stands for all.
    facts: Facts
    releases: FleetReleases

    @property
    def parameters(self) -> dict[str, str]:
        """The node line's values that are the same for all of its nodes, by lower-case key."""
        return _shared_parameters(self.line)


def classes_in(views: Iterable[ClusterView], fleet: Fleet) -> list[NodeClass]:
    """The classes of the nodes that have GPUs in their facts and in their Gres=."""
    classes: dict[object, NodeClass] = {}
    for view in views:
        conf = view.slurm_conf
        lines = (*conf.settings.values(), *(conf.cgroup or {}).values())
        cluster_key = frozenset((line.key.lower(), line.value) for line in lines)
        for names, node, hardware in view.node_classes():
            if not (hardware and hardware.gpus and node.line and node.configured_count("gpu")):
                continue
            key = (
                cluster_key,
                fleet.nodes[names[0]].hardware,
                node.line.place.source.path,
                frozenset(_shared_parameters(node.line).items()),
                node.detector,
                node.environment,
                *((line.for_all_nodes, *line.entry.pairs.items()) for line in node.lines),
            )
            if key not in classes:
                classes[key] = NodeClass(
                    [], node, hardware, node.line, fleet.nodes[names[0]].facts, fleet.slurm_releases
                )
            classes[key].names.extend(names)
    return list(classes.values())


def errors_of(node: SlurmNodeView) -> list[Finding]:
    findings = Findings(with_warnings=False)
    lint_node(node, [], findings)
    return findings.listed()


def _shared_parameters(line: NodeLine) -> dict[str, str]:
    return {key: value for key, value in line.spec.pairs.items() if key not in LIST_KEYS}
