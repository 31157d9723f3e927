"""Give one class of equal nodes its verdict, from lint's findings and the judge's faults."""

from collections.abc import Collection

from msgspec.structs import replace

from gresgen.audit import stories
from gresgen.audit.report import AuditFinding, Judgement
from gresgen.cluster.binding import binding_of
from gresgen.cluster.node import SlurmNodeView
from gresgen.common.binding import NodeBinding
from gresgen.common.faults import Part, Scope, failing
from gresgen.common.harms import all_faults
from gresgen.lint.findings import Finding, Findings
from gresgen.lint.slurm import lint_node


def judge_class(node: SlurmNodeView, ignored: Collection[str]) -> Judgement:
    findings = Findings(ignored)
    lint_node(node, [], findings)
    found = findings.listed()
    if stopped := judge_daemons(found):
        return stopped
    listed = _first_of_each_rule([AuditFinding.from_lint(each) for each in found])
    if not node.gpus and not node.configured_count("gpu"):
        warnings = tuple(replace(each, severity="warning") for each in listed)
        return Judgement("no-gpus", "Slurm gives no job a GPU here.", warnings)
    if any(each.rule == "gpu-not-consumed" for each in listed):
        return Judgement("misbound", stories.NOT_CONSUMED, listed)
    return _judge_binding(binding_of(node), listed, ignored)


def judge_daemons(found: list[Finding]) -> Judgement | None:
    """The judgement of a node that gets no jobs at all under these findings."""
    for effect, summary in (
        ("fatal", "A Slurm daemon exits when it next reads these files."),
        ("drained", "The controller drains the node when it next registers."),
    ):
        if causes := [AuditFinding.from_lint(each) for each in found if each.rule.effect == effect]:
            return Judgement("broken", summary, _first_of_each_rule(causes))
    return None


def _judge_binding(node: NodeBinding, listed: tuple[AuditFinding, ...], ignored: Collection[str]) -> Judgement:
    faults = [fault for fault in all_faults(node) if fault.rule not in ignored]
    if harm := failing(faults, Part.AUDIT):
        return Judgement("misbound", stories.how_jobs_suffer(node, harm), listed)
    if any(fault.scope is Scope.PERHAPS_JOBS for fault in faults):
        # Lint's errors hold for one order, and mending them alone could break the node.
        return Judgement("unknown", stories.ORDER_UNKNOWN, tuple(each for each in listed if each.severity != "error"))
    listed = tuple(map(_excused, listed))
    if not node.is_complete:
        return Judgement("unknown", "The hardware does not tell which GPU each of Slurm's is.", listed)
    if faults:
        return Judgement("harmless", stories.why_harmless(node, faults) + stories.note_on_cores(node), listed)
    return Judgement("right", f"Each job runs on the GPU that it is given.{stories.note_on_cores(node)}", listed)


def _excused(finding: AuditFinding) -> AuditFinding:
    """Lint says that jobs suffer, and here they do not. One of its fixes without the other would make them."""
    return replace(finding, severity="warning", reason="", fix="") if finding.severity == "error" else finding


def _first_of_each_rule(findings: list[AuditFinding]) -> tuple[AuditFinding, ...]:
    """Keep one finding of each rule, errors first. gresgen lint lists them all."""
    first: dict[str, AuditFinding] = {}
    for finding in findings:
        first.setdefault(finding.rule, finding)
    return tuple(sorted(first.values(), key=lambda finding: finding.severity))
