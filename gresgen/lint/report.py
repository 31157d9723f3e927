"""Findings as text and as GitHub's annotations."""

from collections.abc import Iterator

import click

from gresgen.common.number_list import format_list
from gresgen.errors import printable
from gresgen.formats.problems import clip
from gresgen.lint.findings import Finding, Rule
from gresgen.lint.run import Result

COLOURS = {"error": "red", "warning": "yellow"}


def as_text(result: Result) -> Iterator[str]:
    """Write a line for each finding. A rule's reason and fix stand once, under its first finding."""
    explained: set[Rule] = set()
    for finding in result.findings:
        rule = finding.rule
        severity = click.style(rule.severity, fg=COLOURS[rule.severity], bold=True)
        where = f"{printable(finding.path)}:{finding.lines[0]}"
        yield f"{where}: {severity}: {finding.summary}{_other_lines(finding)} [{rule.id}]"
        if rule not in explained:
            explained.add(rule)
            yield f"    {rule.reason}\n    Fix: {rule.fix}"


def as_github(result: Result) -> Iterator[str]:
    for finding in result.findings:
        rule = finding.rule
        path = printable(finding.path).replace("%", "%25").replace(":", "%3A").replace(",", "%2C")
        # Line breaks are escaped already, as in all printable text.
        message = (finding.explained + _other_lines(finding)).replace("%", "%25")
        yield f"::{rule.severity} file={path},line={finding.lines[0]},title={rule.id}::{message}"


def summary(result: Result) -> str:
    errors, warnings = _counted(result.errors, "error"), _counted(len(result.findings) - result.errors, "warning")
    text = f"{errors}, {warnings} in {_counted(len(result.files), 'file')}"
    if result.slurm_version:
        text += f", for Slurm {result.slurm_version}"
    if result.version_assumed:
        text += " (assumed; choose with --slurm-version)"
    if result.nodes:
        text += f"; hardware checked on {result.nodes_checked} of {_counted(result.nodes, 'node')}"
    if result.slurm_version and not result.nodes_checked:
        text += "\nGPU order and cores went unchecked. That needs a readable gres.conf, and the nodes' facts (--facts)."
    return text


def releases(rule: Rule) -> str:
    return " ".join(f"{word} {version}" for word, version in (("from", rule.since), ("before", rule.before)) if version)


def _other_lines(finding: Finding) -> str:
    others = finding.lines[1:]
    noun = "lines" if len(others) > 1 else "line"
    return f" (also {noun} {clip(format_list(others))})" if others else ""


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
