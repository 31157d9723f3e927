"""The result of an audit. schemas/audit.schema.json is made from these types."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from gresgen.errors import printable
from gresgen.lint.findings import Finding, Severity
from gresgen.util.hostlist import fold

# Worst first.
Verdict = Literal["broken", "misbound", "unknown", "harmless", "right", "no-gpus"]
NoteKind = Literal["files", "not-loaded", "cuda-order", "upgrade", "copies", "version", "next-step"]
FAILING: tuple[Verdict, ...] = ("broken", "misbound")
_PASSED = "A GPU node was judged, no node is broken or misbound, and no note is an error."
_VERDICTS = (
    "broken: a daemon exits, or the node is drained. misbound: jobs get the wrong GPU or the wrong cores. "
    "unknown: it could not be judged. harmless: the files do not match the hardware, and jobs do not suffer. "
    "right: jobs are bound rightly. no-gpus: Slurm gives no job a GPU there."
)


class AuditFinding(Struct, frozen=True):
    """One mistake in a file."""

    rule: Annotated[str, Meta(description="The id of a lint rule.")]
    severity: Severity
    file: str
    line: int
    message: str
    reason: str
    fix: str

    @classmethod
    def from_lint(cls, finding: Finding) -> "AuditFinding":
        rule = finding.rule
        path = printable(finding.path)
        return cls(rule.id, rule.severity, path, finding.lines[0], finding.message, rule.reason, rule.fix)


class Judgement(Struct, frozen=True):
    """What holds for a node. Equal judgements make one class in the report."""

    verdict: Verdict
    summary: str
    findings: tuple[AuditFinding, ...] = ()


class NodeClass(Struct, frozen=True):
    """The nodes of which the same can be said."""

    verdict: Verdict
    hostlist: str
    nodes: tuple[str, ...]
    summary: str
    findings: tuple[AuditFinding, ...]


class Note(Struct, frozen=True):
    """Something to know that is no verdict on a node."""

    kind: NoteKind
    severity: Severity
    hostlist: Annotated[str, Meta(description="Empty if it is about the whole cluster.")]
    text: str


class AuditReport(Struct, frozen=True):
    """What the playbook gresgen.gpu.audit found. Classes stand worst first."""

    format: Literal[1]
    passed: Annotated[
        bool, Meta(description="A GPU node was judged, and none is broken or misbound. No note is an error.")
    ]
    counts: dict[Verdict, int]
    nodes: Annotated[dict[str, Verdict], Meta(description=_VERDICTS)]
    classes: tuple[NodeClass, ...]
    notes: tuple[Note, ...]


class Audit:
    """Collects judgements and notes."""

    def __init__(self) -> None:
        self.judgements: dict[str, Judgement] = {}
        self._notes: defaultdict[tuple[NoteKind, Severity, str], set[str]] = defaultdict(set)

    def note(self, kind: NoteKind, text: str, nodes: list[str], severity: Severity = "warning") -> None:
        self._notes[kind, severity, printable(text)].update(nodes)

    def report(self) -> AuditReport:
        verdicts = {printable(name): each.verdict for name, each in sorted(self.judgements.items())}
        tally = Counter(verdicts.values())
        notes = [Note(kind, level, printable(fold(nodes)), text) for (kind, level, text), nodes in self._notes.items()]
        notes.sort(key=lambda note: (note.severity, get_args(NoteKind).index(note.kind), note.text))
        has_errors = any(tally[verdict] for verdict in FAILING) or any(note.severity == "error" for note in notes)
        passed = not has_errors and bool(tally["right"] or tally["harmless"])
        counts = {verdict: tally[verdict] for verdict in get_args(Verdict)}
        return AuditReport(1, passed, counts, verdicts, _classes(self.judgements), tuple(notes))


def _classes(judgements: Mapping[str, Judgement]) -> tuple[NodeClass, ...]:
    names: defaultdict[Judgement, list[str]] = defaultdict(list)
    for name, judgement in sorted(judgements.items()):
        names[judgement].append(printable(name))
    classes = (
        NodeClass(each.verdict, fold(nodes), tuple(nodes), printable(each.summary), each.findings)
        for each, nodes in names.items()
    )
    return tuple(sorted(classes, key=lambda each: (get_args(Verdict).index(each.verdict), -len(each.nodes))))
