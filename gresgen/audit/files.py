"""Audit one set of Slurm files for the nodes that read it, under their Slurm release and under later ones."""

from collections.abc import Collection, Iterator

from gresgen.audit.report import FAILING, Audit, AuditFinding, Judgement
from gresgen.audit.verdicts import judge_class, judge_daemons
from gresgen.cluster.binding import binding_of
from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.view import ClusterView
from gresgen.common.binding import depends_on_variable
from gresgen.common.slurm_releases import NEWEST, OLDEST_READ
from gresgen.lint.findings import Finding, Findings
from gresgen.lint.rules import all_rules, models
from gresgen.lint.rules.topology import UNCHECKED
from gresgen.lint.slurm import lint_files
from gresgen.lint.topology_files import files_beside, lint_topology_files

# The audit sees each node's own gres.conf, and knows on which nodes CUDA's order matters.
_JUDGED_BY_NODE = ("gres-conf-missing", "node-left-out")
_HOW_TO_SET_ORDER = (
    "To give all jobs PCI order, run gresgen.gpu.adopt and follow its steps. They change the node's lines and Slurm's "
    "TaskProlog at one restart. Do not make just one of these changes, because a node that works would then break."
)
_ONLY_BY_LOGIN = (
    "It has GPUs of several models, and only your login script sets CUDA_DEVICE_ORDER. So the verdict does not hold "
    "for a job that does not inherit it, such as one with --export=NONE. A TaskProlog reaches every job."
)
_BY_SOME_LOGINS = (
    "It has GPUs of several models, and a script in /etc/profile.d or /etc/environment sets CUDA_DEVICE_ORDER. But "
    "that is gresgen's own script, or only some hosts have it, so some jobs may inherit the variable and others not."
)
# By whether login scripts set the variable.
_ON_ORDER = {True: _ONLY_BY_LOGIN, None: f"{_BY_SOME_LOGINS} {_HOW_TO_SET_ORDER}", False: _HOW_TO_SET_ORDER}


def audit_files(audit: Audit, view: ClusterView, ignored: Collection[str]) -> None:
    """Judge the nodes in `view.only`."""
    general = _general_findings(view, ignored)
    today: dict[str, Judgement] = {}
    types = models.ModelsOfTypes()
    for names, node, judgement in _judge_nodes(view, general, ignored):
        today |= dict.fromkeys(names, judgement)
        types.add(names, node)
        if node.release.assumed and node.gpus:
            text = (
                f"Its Slurm version was not found, so it is judged as if it ran {node.version}. If it runs another, "
                "give that in the setting slurm.version."
            )
            audit.note("version", text, names)
        if depends_on_variable(binding_of(node)):
            _note_order(audit, view, names)
    audit.judgements |= today
    across_nodes = Findings(ignored)
    models.RULES.run(types, across_nodes)
    for finding in general + across_nodes.listed():
        audit.note("files", describe(AuditFinding.from_lint(finding)), [], finding.rule.severity)
    _note_upgrades(audit, view, today, ignored)


def _note_order(audit: Audit, view: ClusterView, names: list[str]) -> None:
    """Name those of these nodes whose jobs get CUDA_DEVICE_ORDER from no TaskProlog."""
    prolog, sources = view.slurm_conf.value("taskprolog"), view.order_sources
    assert sources, "the audit has read the hosts"
    if unset := [name for name in names if not sources.prolog_sets_order(name, prolog)]:
        audit.note("cuda-order", _ON_ORDER[sources.login_sets_order], unset)


def describe(finding: AuditFinding) -> str:
    parts = (f"{finding.file}:{finding.line}: {finding.message}.", finding.reason, finding.fix, f"[{finding.rule}]")
    return " ".join(filter(None, parts))


def _general_findings(view: ClusterView, ignored: Collection[str]) -> list[Finding]:
    findings = Findings({*ignored, *_JUDGED_BY_NODE})
    lint_files(view, findings)
    topology = Findings(ignored)
    if view.slurm_conf.is_main_config:
        lint_topology_files(view, files_beside(view), topology)
    # The audit may see only some of a rack's nodes, so it leaves the racks to lint.
    return findings.listed() + [
        each for each in topology.listed() if each.rule.effect == "fatal" or each.rule is UNCHECKED
    ]


def _judge_nodes(
    view: ClusterView, general: list[Finding], ignored: Collection[str]
) -> Iterator[tuple[list[str], SlurmNodeView, Judgement]]:
    stopped = judge_daemons([finding for finding in general if finding.rule.effect == "fatal"])
    for names, node, _ in view.node_classes():
        yield names, node, stopped or judge_class(node, ignored)


def _note_upgrades(audit: Audit, view: ClusterView, today: dict[str, Judgement], ignored: Collection[str]) -> None:
    """Name, for each node, the first later release under which it fares worse."""
    assert view.fleet, "only nodes with facts are judged"
    releases, nodes = view.fleet.slurm_releases, view.fleet.nodes
    running = {name: releases.of_node(nodes[name].hardware.slurm_version).slurmd for name in today}
    pending = {name for name, judgement in today.items() if judgement.verdict != "broken"}
    for release in _releases_with_changes():
        if not (older := [name for name in pending if running[name] < release]):
            continue
        later = view.under_release(release, older)
        for names, _, judgement in _judge_nodes(later, _general_findings(later, ignored), ignored):
            if judgement.verdict in FAILING and judgement.verdict != today[names[0]].verdict:
                causes = [describe(each) for each in judgement.findings if each.severity == "error"]
                audit.note("upgrade", " ".join([f"From Slurm {release}: {judgement.summary}", *causes]), names)
                pending.difference_update(names)


def _releases_with_changes() -> list[str]:
    bounds = (bound for rule in all_rules().values() for bound in (rule.since, rule.before))
    return sorted({NEWEST, *filter(None, bounds)} - {OLDEST_READ})
