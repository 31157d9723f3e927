"""A report in words that are safe to print, laid out as text, JSON, Markdown or HTML."""

from collections.abc import Callable
from typing import NamedTuple

import click

from gresgen.drift.drift_kinds import ACTION_NAMES
from gresgen.drift.report import DriftFinding, DriftReport
from gresgen.errors import printable
from gresgen.present.describe import counted
from gresgen.present.reports import as_json, backticks, code_span
from gresgen.util.hostlist import fold

MOST_DETAILS = 5
_COLOURS = {
    "repair": "red",
    "reboot": "magenta",
    "drain": "yellow",
    "render": "cyan",
    "restart": "cyan",
    "none": "green",
}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class FindingText:
    def __init__(self, finding: DriftFinding, most_details: int = MOST_DETAILS) -> None:
        self.action, self.title = finding.action, finding.title
        self.action_name = ACTION_NAMES.get(finding.action, finding.action)
        self.hostlist = printable(finding.hostlist)
        self.node_count = counted(len(finding.nodes), "node")
        # (nodes, text). Nodes are left out where the text holds for all.
        alone = len(finding.details) == 1
        self.details = [("" if alone else fold(each.nodes), each.text) for each in finding.details[:most_details]]
        left_out = len(finding.details) - len(self.details)
        self.omitted = f"and {counted(left_out, 'more variant')}; the JSON report has all" if left_out else ""
        files = ", ".join(file.path for file in finding.files) or "None change."
        if finding.files_if_accepted:
            files += f" Accepting the loss would change {', '.join(file.path for file in finding.files_if_accepted)}"
        self.notes = [("Jobs", finding.effect), ("Files", printable(files)), ("Do", finding.advice)]
        if finding.action == "none":
            self.notes = [("Jobs", f"{finding.effect} No file changes.")]
        diffs = (file.diff for file in (*finding.files, *finding.files_if_accepted))
        self.diffs = [[printable(line.expandtabs()) for line in diff.split("\n")] for diff in diffs if diff]


def headline(report: DriftReport) -> str:
    counts = report.counts
    parts = {
        "with drift that matters": counts.matters,
        "with harmless changes": counts.harmless,
        "unchanged": counts.unchanged,
        "unknown": counts.unknown,
    }
    conclusion = "The configuration is no longer true" if report.matters else "The configuration is still true"
    if report.silent_gpu_nodes and not report.matters:
        conclusion = "Some GPU nodes could not be checked"
    elif report.unknown and not report.matters:
        conclusion = "No drift that matters on the nodes that answered"
    tallies = ", ".join(f"{number:,} {words}" for words, number in parts.items() if number)
    return f"{conclusion}. {counted(sum(parts.values()), 'node')}{': ' if tallies else ''}{tallies}."


class Remark(NamedTuple):
    """What a report says of some nodes, after its findings."""

    label: str
    text: str
    hostlist: str


def remarks(report: DriftReport) -> list[Remark]:
    rows = [
        ("unknown", "GPU nodes that did not answer", report.silent_gpu_nodes),
        ("unknown", "Not reached", set(report.unknown).difference(report.silent_gpu_nodes)),
        *(("accepted loss", loss.text, loss.nodes) for loss in report.accepted_losses),
    ]
    return [Remark(label, printable(text), printable(fold(nodes))) for label, text, nodes in rows if nodes]


def coloured_text(report: DriftReport) -> str:
    lines = [click.style(headline(report), bold=True)]
    for section in map(FindingText, report.findings):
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
    for remark in remarks(report):
        lines += ["", f"{click.style(f'[{remark.label}]', bold=True)} {remark.text}: {remark.hostlist}"]
    return "\n".join(lines) + "\n"


def text(report: DriftReport) -> str:
    return click.unstyle(coloured_text(report))


def markdown(report: DriftReport) -> str:
    lines = ["## GPU drift", "", f"**{headline(report)}**"]
    for section in map(FindingText, report.findings):
        lines += ["", f"### {section.title}: {section.action_name}", ""]
        lines.append(f"- **{section.node_count}:** {code_span(section.hostlist)}")
        lines += [f"  - {code_span(f'{nodes}: {text}' if nodes else text)}" for nodes, text in section.details]
        if section.omitted:
            lines.append(f"  - {section.omitted}")
        lines += [f"- **{label}:** {code_span(text) if label == 'Files' else text}" for label, text in section.notes]
        for diff in section.diffs:
            fence = "``" + backticks("\n".join(diff))
            lines += ["", f"{fence}diff", *diff, fence]
    for remark in remarks(report):
        lines += ["", f"### {remark.label.capitalize()}", "", code_span(f"{remark.text}: {remark.hostlist}")]
    return "\n".join(lines) + "\n"


def html(report: DriftReport) -> str:
    from gresgen.present.html import page

    return page(
        "drift",
        headline=headline(report),
        matters=report.matters or bool(report.silent_gpu_nodes),
        sections=[FindingText(finding, most_details=200) for finding in report.findings],
        remarks=remarks(report),
    )


FORMATS: dict[str, Callable[[DriftReport], str]] = {"text": text, "json": as_json, "markdown": markdown, "html": html}
