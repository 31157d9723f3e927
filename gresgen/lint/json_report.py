"""The JSON report. schemas/lint.schema.json is made from these types."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from gresgen.errors import printable
from gresgen.lint.findings import Effect, Severity
from gresgen.lint.run import Result


class ReportedFinding(Struct, kw_only=True, forbid_unknown_fields=True):
    rule: str
    severity: Severity
    effect: Annotated[Effect, Meta(description="A daemon exits, the node is drained, or jobs are bound wrongly.")]
    file: str
    line: int
    other_lines: Annotated[tuple[int, ...], Meta(description="More lines of the file with the same finding.")]
    nodes: Annotated[str, Meta(description="A host list; empty if the finding is not about certain nodes.")]
    message: str
    reason: str
    fix: str


class LintReport(Struct, kw_only=True, forbid_unknown_fields=True):
    """What gresgen lint found."""

    format: Literal[1]
    slurm_version: str | None
    slurm_version_assumed: Annotated[bool, Meta(description="Neither option, settings nor facts gave the release.")]
    nodes: Annotated[int, Meta(description="How many nodes the files of Slurm and Torque name.")]
    nodes_checked: Annotated[int, Meta(description="How many of them were compared with their facts.")]
    files: list[str]
    errors: int
    warnings: int
    findings: list[ReportedFinding]


def as_json(result: Result) -> str:
    findings = [
        ReportedFinding(
            rule=rule.id,
            severity=rule.severity,
            effect=rule.effect,
            file=printable(path),
            line=lines[0],
            other_lines=lines[1:],
            nodes=nodes,
            message=message,
            reason=rule.reason,
            fix=rule.fix,
        )
        for rule, path, lines, nodes, message in result.findings
    ]
    report = LintReport(
        format=1,
        slurm_version=result.slurm_version,
        slurm_version_assumed=result.version_assumed,
        nodes=result.nodes,
        nodes_checked=result.nodes_checked,
        files=list(map(printable, result.files)),
        errors=result.errors,
        warnings=len(findings) - result.errors,
        findings=findings,
    )
    return msgspec.json.format(msgspec.json.encode(report), indent=2).decode()
