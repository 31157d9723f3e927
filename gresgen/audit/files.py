"""Audit one set of Slurm files for the nodes that read it, under their Slurm release and under later ones."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gresgen.audit.report import FAILING, Audit, AuditFinding, Judgement
from gresgen.audit.verdicts import judge_class, judge_daemons
from gresgen.cluster.cuda_order import has_mixed_models
from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.view import ClusterView
from gresgen.common.slurm_releases import NEWEST, OLDEST_READ
from gresgen.lint.findings import Finding, Findings
from gresgen.lint.rules import all_rules
from gresgen.lint.slurm import lint_files

# The audit sees each node's own gres.conf, and knows on which nodes CUDA's order matters.
_JUDGED_BY_NODE = ("mixed-models-unordered", "cuda-order-unset", "gres-conf-missing", "node-left-out")
_HOW_TO_SET_ORDER = (
    "To give all jobs PCI order, run gresgen.gpu.adopt and follow its steps. They change the node's lines and Slurm's "
    "TaskProlog at one restart. Do not make just one of these changes, because a node that works would then break."
)
_ONLY_BY_LOGIN = (
    "It has GPUs of several models, and only your login script sets CUDA_DEVICE_ORDER. So the verdict does not hold "
    "for a job that does not inherit it, such as one with --export=NONE. A TaskProlog reaches every job."
)


class JobOrder(NamedTuple):
    """What gives jobs CUDA_DEVICE_ORDER=PCI_BUS_ID."""

    # The nodes whose TaskProlog does.
    by_prolog: Collection[str]
    by_login_script: bool


def audit_files(audit: Audit, view: ClusterView, ignored: Collection[str], order: JobOrder) -> None:
    """Judge the nodes in `view.only`."""
    general = _general_findings(view, ignored)
    for finding in general:
        audit.note("files", describe(AuditFinding.from_lint(finding)), [], finding.rule.severity)
    today: dict[str, Judgement] = {}
    for names, node, judgement in _judge_nodes(view, general, ignored, order):
        today |= dict.fromkeys(names, judgement)
        if node.release.assumed and node.gpus:
            text = (
                f"Its Slurm version was not found, so it is judged as if it ran {node.version}. If it runs another, "
                "give that in the setting slurm.version."
            )
            audit.note("version", text, names)
        if _order_matters(node) and (unset := [name for name in names if name not in order.by_prolog]):
            audit.note("cuda-order", _ONLY_BY_LOGIN if order.by_login_script else _HOW_TO_SET_ORDER, unset)
    audit.judgements |= today
    _note_upgrades(audit, view, today, ignored, order)


def describe(finding: AuditFinding) -> str:
    parts = (f"{finding.file}:{finding.line}: {finding.message}.", finding.reason, finding.fix, f"[{finding.rule}]")
    return " ".join(filter(None, parts))


def _general_findings(view: ClusterView, ignored: Collection[str]) -> list[Finding]:
    findings = Findings({*ignored, *_JUDGED_BY_NODE})
    lint_files(view, findings)
    return findings.listed()


def _judge_nodes(
    view: ClusterView, general: list[Finding], ignored: Collection[str], order: JobOrder
) -> Iterator[tuple[list[str], SlurmNodeView, Judgement]]:
    stopped = judge_daemons([finding for finding in general if finding.rule.effect == "fatal"])
    for names, node, _ in view.node_classes():
        depends_on_prolog = _order_matters(node) and not order.by_login_script
        for order_is_known in (True, False):
            if alike := [
                name for name in names if (name in order.by_prolog or not depends_on_prolog) == order_is_known
            ]:
                yield alike, node, stopped or judge_class(node, ignored, order_is_known)


def _order_matters(node: SlurmNodeView) -> bool:
    """Whether a job with one GPU sees NVIDIA GPUs of several models, and is told of its own by a number."""
    if not (node.gpus and node.hardware and has_mixed_models(node.hardware.gpus)):
        return False
    sees_others = not node.confined or len(node.gpus) < len(
        [gpu for gpu in node.hardware.gpus if gpu.vendor == "nvidia"]
    )
    return sees_others and not any("env_uuid" in (line.entry.flags or "").lower() for line in node.lines)


def _note_upgrades(
    audit: Audit, view: ClusterView, today: dict[str, Judgement], ignored: Collection[str], order: JobOrder
) -> None:
    """Name, for each node, the first later release under which it fares worse."""
    assert view.fleet, "only nodes with facts are judged"
    releases, nodes = view.fleet.slurm_releases, view.fleet.nodes
    running = {name: releases.of_node(nodes[name].hardware.slurm_version).slurmd for name in today}
    pending = {name for name, judgement in today.items() if judgement.verdict != "broken"}
    for release in _releases_with_changes():
        if not (older := [name for name in pending if running[name] < release]):
            continue
        later = ClusterView(
            view.files, view.fleet, opener=view.opener, slurm_version=release, assume_confined=False, only=older
        )
        for names, _, judgement in _judge_nodes(later, _general_findings(later, ignored), ignored, order):
            if judgement.verdict in FAILING and judgement.verdict != today[names[0]].verdict:
                causes = [describe(each) for each in judgement.findings if each.severity == "error"]
                audit.note("upgrade", " ".join([f"From Slurm {release}: {judgement.summary}", *causes]), names)
                pending.difference_update(names)


def _releases_with_changes() -> list[str]:
    bounds = (bound for rule in all_rules().values() for bound in (rule.since, rule.before))
    return sorted({NEWEST, *filter(None, bounds)} - {OLDEST_READ})
