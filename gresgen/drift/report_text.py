"""A report in words, which text, Markdown and HTML each lay out. All of it is safe to print."""

from gresgen.drift.change_kinds import ACTION_NAMES
from gresgen.drift.report import DriftFinding, DriftReport
from gresgen.errors import printable
from gresgen.present.describe import counted
from gresgen.util.hostlist import fold

MOST_DETAILS = 5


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
        files = ", ".join(file.path for file in finding.files) or "none change"
        if finding.files_if_accepted:
            files += f"; once it is accepted, {', '.join(file.path for file in finding.files_if_accepted)}"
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
    if report.unknown and not report.matters:
        conclusion = "No drift that matters on the nodes that answered"
    tallies = ", ".join(f"{number:,} {words}" for words, number in parts.items() if number)
    return f"{conclusion}. {counted(sum(parts.values()), 'node')}{': ' if tallies else ''}{tallies}."


def unknown_nodes(report: DriftReport) -> str:
    return printable(fold(report.unknown))
