"""Audit one set of Slurm files for the nodes that read it, under their Slurm release and under later ones."""

from collections.abc import Collection, Iterator

from gresgen.audit.report import FAILING, Audit, AuditFinding, Judgement
from gresgen.audit.verdicts import judge_class, judge_daemons
from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.view import ClusterView
from gresgen.lint.findings import Finding, Findings
from gresgen.lint.rules import all_rules
from gresgen.lint.slurm import lint_files
from gresgen.slurm_releases import NEWEST, OLDEST_READ

# The audit sees each node's own gres.conf, and knows on which nodes CUDA's order matters.
_JUDGED_BY_NODE = ("mixed-models-unordered", "cuda-order-unset", "gres-conf-missing", "node-left-out")
_ORDER_UNSET = (
    "It has GPUs of several models, and neither the TaskProlog nor a login script sets CUDA_DEVICE_ORDER. CUDA then "
    "counts the fastest GPU first, so the verdict holds only for jobs that set it to PCI_BUS_ID themselves. Have the "
    'TaskProlog run: echo "export CUDA_DEVICE_ORDER=PCI_BUS_ID"'
)


def audit_files(audit: Audit, view: ClusterView, ignored: Collection[str], sets_order: Collection[str]) -> None:
    """Judge the nodes in `view.only`. On those in `sets_order`, something sets CUDA_DEVICE_ORDER for jobs."""
    general = _general_findings(view, ignored)
    for finding in general:
        audit.note("files", describe(AuditFinding.from_lint(finding)), [], finding.rule.severity)
    today: dict[str, Judgement] = {}
    for names, node, judgement in _judge_nodes(view, general, ignored):
        today |= dict.fromkeys(names, judgement)
        if node.release.assumed and node.gpus:
            text = (
                f"Its Slurm version was not found, so it is judged as if it ran {node.version}. If it runs another, "
                "give that in the setting slurm.version."
            )
            audit.note("version", text, names)
        if _order_matters(node) and (unset := [name for name in names if name not in sets_order]):
            audit.note("cuda-order", _ORDER_UNSET, unset)
    audit.judgements |= today
    _note_upgrades(audit, view, today, ignored)


def describe(finding: AuditFinding) -> str:
    parts = (f"{finding.file}:{finding.line}: {finding.message}.", finding.reason, finding.fix, f"[{finding.rule}]")
    return " ".join(filter(None, parts))


def _general_findings(view: ClusterView, ignored: Collection[str]) -> list[Finding]:
    findings = Findings({*ignored, *_JUDGED_BY_NODE})
    lint_files(view, findings)
    return findings.listed()


def _judge_nodes(
    view: ClusterView, general: list[Finding], ignored: Collection[str]
) -> Iterator[tuple[list[str], SlurmNodeView, Judgement]]:
    stopped = judge_daemons([finding for finding in general if finding.rule.effect == "fatal"])
    for names, node, _ in view.node_classes():
        if names:
            yield names, node, stopped or judge_class(node, ignored)


def _order_matters(node: SlurmNodeView) -> bool:
    """Whether a job with one GPU sees NVIDIA GPUs of several models."""
    gpus = [gpu for gpu in node.hardware.gpus if gpu.vendor == "nvidia"] if node.hardware else []
    sees_others = not node.confined or len(node.gpus) < len(gpus)
    return bool(node.gpus) and sees_others and len({gpu.model for gpu in gpus}) > 1


def _note_upgrades(audit: Audit, view: ClusterView, today: dict[str, Judgement], ignored: Collection[str]) -> None:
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
        for names, _, judgement in _judge_nodes(later, _general_findings(later, ignored), ignored):
            if judgement.verdict in FAILING and judgement.verdict != today[names[0]].verdict:
                causes = [describe(each) for each in judgement.findings if each.severity == "error"]
                audit.note("upgrade", " ".join([f"From Slurm {release}: {judgement.summary}", *causes]), names)
                pending.difference_update(names)


def _releases_with_changes() -> list[str]:
    bounds = (bound for rule in all_rules().values() for bound in (rule.since, rule.before))
    return sorted({NEWEST, *filter(None, bounds)} - {OLDEST_READ})
