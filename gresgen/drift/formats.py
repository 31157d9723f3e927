"""A report as text, JSON, Markdown or HTML."""

import re
from collections.abc import Callable

import click
import msgspec

from gresgen.drift import report_text
from gresgen.drift.report import DriftReport

_COLOURS = {"repair": "red", "reboot": "magenta", "drain": "yellow", "render": "cyan", "none": "green"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def coloured_text(report: DriftReport) -> str:
    lines = [click.style(report_text.headline(report), bold=True)]
    for section in map(report_text.FindingText, report.findings):
        action = click.style(f"[{section.action_name}]", fg=_COLOURS[section.action], bold=True)
        heading = f"{action} {section.title} on {click.style(section.hostlist, bold=True)}"
        if len(section.details) == 1:
            lines += ["", f"{heading}: {section.details[0][1]}"]
        else:
            lines += ["", heading, *(f"  {nodes}: {text}" for nodes, text in section.details)]
        if section.omitted:
            lines.append(f"  {section.omitted}")
        lines += [f"  {click.style(f'{label}:'.ljust(6), dim=True)} {text}" for label, text in section.notes]
        lines += [f"    {click.style(line, fg=_DIFF_COLOURS.get(line[:1]))}" for diff in section.diffs for line in diff]
    if report.unknown:
        lines += ["", f"{click.style('[unknown]', bold=True)} Not reached: {report_text.unknown_nodes(report)}"]
    return "\n".join(lines) + "\n"


def text(report: DriftReport) -> str:
    return click.unstyle(coloured_text(report))


def json(report: DriftReport) -> str:
    return msgspec.json.format(msgspec.json.encode(report), indent=2).decode() + "\n"


def markdown(report: DriftReport) -> str:
    lines = ["## GPU drift", "", f"**{report_text.headline(report)}**"]
    for section in map(report_text.FindingText, report.findings):
        lines += ["", f"### {section.title}: {section.action_name}", ""]
        lines.append(f"- **{section.node_count}:** {_code(section.hostlist)}")
        lines += [f"  - {_code(f'{nodes}: {text}' if nodes else text)}" for nodes, text in section.details]
        if section.omitted:
            lines.append(f"  - {section.omitted}")
        lines += [f"- **{label}:** {_code(text) if label == 'Files' else text}" for label, text in section.notes]
        for diff in section.diffs:
            fence = "``" + _ticks("\n".join(diff))
            lines += ["", f"{fence}diff", *diff, fence]
    if report.unknown:
        lines += ["", "### Unknown", "", f"Not reached: {_code(report_text.unknown_nodes(report))}"]
    return "\n".join(lines) + "\n"


def html(report: DriftReport) -> str:
    from gresgen.present.html import page

    return page(
        "drift",
        headline=report_text.headline(report),
        matters=report.matters,
        sections=[report_text.FindingText(finding, most_details=200) for finding in report.findings],
        unknown=report_text.unknown_nodes(report),
    )


def _ticks(content: str) -> str:
    """Return more backticks than the content has in a row, so that it cannot end its own quoting."""
    return "`" + max(re.findall("`+", content), key=len, default="")


def _code(content: str) -> str:
    """Quote text as a code span, in which it makes no link, tag or mention."""
    padding = " " if "`" in content else ""
    return f"{_ticks(content)}{padding}{content}{padding}{_ticks(content)}"


FORMATS: dict[str, Callable[[DriftReport], str]] = {"text": text, "json": json, "markdown": markdown, "html": html}
