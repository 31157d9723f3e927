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
    """A rule's reason and fix stand once, under its first finding."""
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
        path = _escaped(printable(finding.path)).replace(":", "%3A").replace(",", "%2C")
        message = _escaped(finding.explained + _other_lines(finding))
        yield f"::{rule.severity} file={path},line={finding.lines[0]},title={rule.id}::{message}"


def summary(result: Result) -> str:
    counts = {"error": result.errors, "warning": len(result.findings) - result.errors, "file": len(result.files)}
    text = "{}, {} in {}".format(*(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items()))
    if result.slurm_version:
        text += f", for Slurm {result.slurm_version}" + " (choose with --slurm-version)" * result.version_assumed
    return text


def releases(rule: Rule) -> str:
    return " ".join(f"{word} {version}" for word, version in (("from", rule.since), ("before", rule.before)) if version)


def _other_lines(finding: Finding) -> str:
    others = finding.lines[1:]
    return f" (also line{'s' * (len(others) > 1)} {clip(format_list(others))})" if others else ""


def _escaped(text: str) -> str:
    """Line breaks are escapes already, as in all printable text."""
    return text.replace("%", "%25")
