"""Run Slurm's rules on a cluster view."""

from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.view import ClusterView
from gresgen.lint.findings import Findings
from gresgen.lint.rules import affinity, cluster, counts, lines, links, reading


def lint_view(view: ClusterView, findings: Findings) -> None:
    """Add all that is wrong with a cluster's files to `findings`."""
    lint_files(view, findings)
    if view.files.gres and view.gres_conf.parsed_fully:
        for names, node, _ in view.node_classes():
            lint_node(node, names, findings)


def lint_files(view: ClusterView, findings: Findings) -> None:
    """Add what is wrong with the files whichever node reads them."""
    for problem in view.problems:
        findings.add(reading.RULES.by_id[problem.id], problem.place, problem.message)
    cluster.RULES.run(view, findings, view.newest_release)


def lint_node(node: SlurmNodeView, names: list[str], findings: Findings) -> None:
    """Follow Slurm's own steps for one class of nodes, up to the first at which a daemon exits."""
    steps = (lines.RULES, counts.RULES, affinity.RULES, links.RULES)
    if all(rules.run(node, findings, node.release, names) for rules in steps) and node.hardware:
        from gresgen.lint.rules import hardware

        hardware.RULES.run(hardware.Comparison(node, node.hardware), findings, node.release, names)
