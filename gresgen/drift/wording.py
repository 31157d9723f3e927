"""A report in words, which text, Markdown and HTML each lay out. All of it is safe to print."""

from msgspec import Struct

from gresgen.drift.meanings import ACTION_NAMES
from gresgen.drift.report import Action, Finding, Report
from gresgen.errors import printable
from gresgen.present.describe import counted
from gresgen.util.hostlist import fold

MOST_DETAILS = 5


class Section(Struct, frozen=True):
    action: Action
    action_name: str
    title: str
    hostlist: str
    node_count: str
    # (nodes, text). Nodes are left out where the text holds for all.
    details: list[tuple[str, str]]
    omitted: str
    # (label, text)
    notes: list[tuple[str, str]]
    diffs: list[list[str]]


def headline(report: Report) -> str:
    counts = report.counts
    parts = {
        "with drift that matters": counts.matters,
        "with harmless changes": counts.harmless,
        "unchanged": counts.unchanged,
        "unknown": counts.unknown,
    }
    verdict = "The configuration is no longer true" if report.matters else "The configuration is still true"
    if report.unknown and not report.matters:
        verdict = "No drift that matters on the nodes that answered"
    tallies = ", ".join(f"{number:,} {words}" for words, number in parts.items() if number)
    return f"{verdict}. {counted(sum(parts.values()), 'node')}{': ' if tallies else ''}{tallies}."


def unknown_nodes(report: Report) -> str:
    return printable(fold(report.unknown))


def sections(report: Report, most_details: int | None = MOST_DETAILS) -> list[Section]:
    return [_section(finding, most_details) for finding in report.findings]


def _section(finding: Finding, most_details: int | None) -> Section:
    alone = len(finding.details) == 1
    details = [("" if alone else fold(each.nodes), each.text) for each in finding.details[:most_details]]
    left_out = len(finding.details) - len(details)
    files = ", ".join(file.path for file in finding.files) or "none change"
    if finding.files_if_accepted:
        files += f"; once it is accepted, {', '.join(file.path for file in finding.files_if_accepted)}"
    notes = [("Jobs", finding.effect), ("Files", printable(files)), ("Do", finding.advice)]
    if finding.action == "none":
        notes = [("Jobs", f"{finding.effect} No file changes.")]
    diffs = (file.diff for file in (*finding.files, *finding.files_if_accepted))
    return Section(
        action=finding.action,
        action_name=ACTION_NAMES[finding.action],
        title=finding.title,
        hostlist=printable(finding.hostlist),
        node_count=counted(len(finding.nodes), "node"),
        details=details,
        omitted=f"and {counted(left_out, 'more variant')}; the JSON report has all" if left_out else "",
        notes=notes,
        diffs=[[printable(line.expandtabs()) for line in diff.split("\n")] for diff in diffs if diff],
    )
