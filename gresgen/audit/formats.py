"""An audit's report as text, JSON, Markdown or HTML."""

import textwrap
from collections.abc import Callable

from gresgen.audit.files import describe
from gresgen.audit.report import AuditReport, NodeClass
from gresgen.present.describe import counted
from gresgen.present.reports import as_json, code_span

WIDTH = 110
VERDICT_NAMES = {
    "broken": "broken",
    "misbound": "bound wrongly",
    "unknown": "not judged",
    "harmless": "harmless",
    "right": "bound rightly",
    "no-gpus": "no GPUs",
}
NOTE_NAMES = {
    "files": "Slurm's files",
    "not-loaded": "not yet loaded",
    "cuda-order": "CUDA's order",
    "upgrade": "later Slurm",
    "copies": "differing copies",
    "version": "Slurm's version",
    "next-step": "what to do",
}


def headline(report: AuditReport) -> str:
    counts = report.counts
    if counts["misbound"]:
        conclusion = "Jobs are bound wrongly"
    elif counts["broken"] or any(note.severity == "error" for note in report.notes):
        conclusion = "Slurm will not work with these files"
    elif not report.passed:
        conclusion = "No GPU node was judged"
    else:
        conclusion = "Jobs are bound rightly" + (" on the nodes that were judged" if counts["unknown"] else "")
    words = VERDICT_NAMES | {"harmless": "with a harmless mismatch", "no-gpus": "without GPUs for jobs"}
    tallies = ", ".join(f"{number:,} {words[verdict]}" for verdict, number in counts.items() if number)
    return f"{conclusion}. {counted(len(report.nodes), 'host')}: {tallies}."


def _shown(report: AuditReport) -> list[NodeClass]:
    """The classes of which there is more to say than the headline does."""
    return [each for each in report.classes if each.verdict != "no-gpus" or each.findings]


def text(report: AuditReport) -> str:
    lines = [headline(report)]
    for each in _shown(report):
        lines += ["", f"[{VERDICT_NAMES[each.verdict]}] {each.hostlist}", _wrapped(each.summary)]
        lines += [_wrapped(describe(finding), "- ") for finding in each.findings]
    for note in report.notes:
        lines += ["", f"[{NOTE_NAMES[note.kind]}] {note.hostlist}".rstrip(), _wrapped(note.text)]
    return "\n".join(lines) + "\n"


def _wrapped(paragraph: str, bullet: str = "") -> str:
    first, rest = f"  {bullet}", " " * (2 + len(bullet))
    return textwrap.fill(
        paragraph, WIDTH, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )


def markdown(report: AuditReport) -> str:
    lines = ["## GPU audit", "", f"**{headline(report)}**"]
    for each in _shown(report):
        lines += ["", f"### {counted(len(each.nodes), 'node')}: {VERDICT_NAMES[each.verdict]}", ""]
        lines += [f"- **Nodes:** {code_span(each.hostlist)}", f"- **Jobs:** {code_span(each.summary)}"]
        lines += [f"- **{finding.severity.title()}:** {code_span(describe(finding))}" for finding in each.findings]
    if report.notes:
        lines += ["", "### Also", ""]
    for note in report.notes:
        said = f"{note.hostlist}: {note.text}" if note.hostlist else note.text
        lines.append(f"- **{NOTE_NAMES[note.kind]}:** {code_span(said)}")
    return "\n".join(lines) + "\n"


def html(report: AuditReport) -> str:
    from gresgen.present.html import page

    names = {"verdict_names": VERDICT_NAMES, "note_names": NOTE_NAMES}
    return page("audit", report=report, headline=headline(report), classes=_shown(report), counted=counted, **names)


FORMATS: dict[str, Callable[[AuditReport], str]] = {"text": text, "json": as_json, "markdown": markdown, "html": html}
