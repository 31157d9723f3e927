"""Run Slurm's rules on a cluster view."""

from collections.abc import Iterator

from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.view import ClusterView, EqualNodes
from gresgen.lint.findings import Findings
from gresgen.lint.rules import affinity, cluster, counts, lines, links, models, reading


def lint_view(view: ClusterView, findings: Findings) -> list[str]:
    """Add all that is wrong with a cluster's files to `findings`. Return the nodes that were compared with facts."""
    lint_files(view, findings)
    checked: list[str] = []
    if view.files.gres and (view.gres_conf.parsed_fully or not view.reads_gres_conf):
        types = models.ModelsOfTypes()
        for alike in view.alike_but_for_minors():
            for names, node in _lint_alike(view, alike, findings):
                checked += names
                types.add(names, node)
        models.RULES.run(types, findings)
    return checked


def _lint_alike(
    view: ClusterView, alike: list[EqualNodes], findings: Findings
) -> Iterator[tuple[list[str], SlurmNodeView]]:
    """Lint classes that differ only in their minors, and yield those that were compared with facts.

    One without a finding speaks for the rest. A finding names lines and files, so then each class gets its own.
    """
    for position, nodes in enumerate(alike):
        node, hits = view.merged(nodes), findings.hits
        if not lint_node(node, nodes.names, findings):
            continue
        if findings.hits == hits and not node.minors_matter():
            yield [name for each in alike[position:] for name in each.names], node
            return
        yield nodes.names, node


def lint_files(view: ClusterView, findings: Findings) -> None:
    """Add what is wrong with the files whichever node reads them."""
    for problem in view.problems:
        findings.add(reading.RULES.by_id[problem.id], problem.place, problem.message)
    for problem in view.unread_problems:
        findings.add(reading.FILE_UNREAD, problem.place, f"slurm.conf has no GresTypes, and here {problem.message}")
    cluster.RULES.run(view, findings, view.newest_release)


def lint_node(node: SlurmNodeView, names: list[str], findings: Findings) -> bool:
    """Follow Slurm's own steps for one class of nodes, up to the first at which a daemon exits.

    Return whether they led as far as the comparison with the hardware.
    """
    steps = (lines.RULES, counts.RULES, affinity.RULES, links.RULES)
    if not (all(rules.run(node, findings, node.release, names) for rules in steps) and node.hardware):
        return False
    from gresgen.lint.rules import binding, hardware

    binding.lint(node, findings, names)
    hardware.RULES.run(node, findings, node.release, names)
    return True
