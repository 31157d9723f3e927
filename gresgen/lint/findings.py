"""Rules, and what they find."""

from collections.abc import Callable, Collection, Iterable
from typing import Generic, Literal, NamedTuple, TypeVar

from gresgen.errors import GresgenError, printable
from gresgen.formats.sources import SourceLocation
from gresgen.lint.versions import Versions
from gresgen.util.hostlist import fold

# fatal: a daemon exits. drained: the node gets no jobs. misbound: jobs get the wrong device or the wrong cores.
Effect = Literal["fatal", "drained", "misbound", "none"]
Severity = Literal["error", "warning"]
Hits = Iterable[tuple[SourceLocation, str]]
Subject = TypeVar("Subject")

MAX_FINDINGS = 50_000


class Rule(NamedTuple):
    """It holds for the Slurm releases from `since`, and before `before`."""

    id: str
    effect: Effect
    reason: str
    fix: str
    since: str | None = None
    before: str | None = None

    @property
    def severity(self) -> Severity:
        return "warning" if self.effect == "none" else "error"

    def holds_for(self, versions: Versions) -> bool:
        version = versions.controller if self.effect == "drained" else versions.slurmd
        return (self.since or version) <= version and (self.before is None or version < self.before)


class Finding(NamedTuple):
    """Its texts are printable. `nodes` is a folded list, and empty where the finding is not about certain nodes."""

    rule: Rule
    path: str
    lines: tuple[int, ...]
    nodes: str
    message: str

    @property
    def summary(self) -> str:
        return f"{self.nodes}: {self.message}" if self.nodes else self.message

    @property
    def explained(self) -> str:
        return f"{self.summary}. {self.rule.reason} {self.rule.fix}"


class Findings:
    """The same message for the same file stands once, with all of its lines and nodes."""

    def __init__(self, ignored: Collection[str] = ()) -> None:
        self._ignored = ignored
        self._found: dict[tuple[Rule, str, str], tuple[set[int], dict[int, Collection[str]]]] = {}

    def add(self, rule: Rule, place: SourceLocation, message: str, nodes: Collection[str] = ()) -> bool:
        """False if the rule is silenced there."""
        if rule.id in self._ignored or place.source.silences(rule.id, place.line):
            return False
        lines, groups = self._found.setdefault((rule, place.source.path, message), (set(), {}))
        lines.add(place.line)
        groups[id(nodes)] = nodes
        if len(self._found) > MAX_FINDINGS:
            raise GresgenError(f"{place}: more than the limit of {MAX_FINDINGS:,} findings; the last is {rule.id}")
        return True

    def listed(self) -> list[Finding]:
        found = [
            Finding(rule, path, tuple(sorted(lines)), printable(_folded(groups.values())), printable(message))
            for (rule, path, message), (lines, groups) in self._found.items()
        ]
        return sorted(found, key=lambda f: (f.path, f.lines[0], f.rule.severity, f.rule.id, f.message))


def _folded(groups: Iterable[Collection[str]]) -> str:
    return fold(name for group in groups for name in group)


class RuleSet(Generic[Subject]):
    """The rules that look at one kind of subject."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.rules: list[Rule] = []
        self._checks: list[tuple[Rule, Callable[[Subject], Hits]]] = []
        self._holding: dict[Versions | None, list[tuple[Rule, Callable[[Subject], Hits]]]] = {None: self._checks}

    def declare(self, id: str, effect: Effect, *, reason: str, fix: str, since: str | None = None) -> Rule:
        """A rule that a reader reports as it goes."""
        self.rules.append(Rule(id, effect, reason, fix, since))
        return self.rules[-1]

    def rule(
        self, id: str, effect: Effect, *, reason: str, fix: str, since: str | None = None, before: str | None = None
    ) -> Callable[[Callable[[Subject], Hits]], Callable[[Subject], Hits]]:
        def register(check: Callable[[Subject], Hits]) -> Callable[[Subject], Hits]:
            self.rules.append(Rule(id, effect, reason, fix, since, before))
            self._checks.append((self.rules[-1], check))
            return check

        return register

    def run(
        self, subject: Subject, findings: Findings, versions: Versions | None = None, nodes: Collection[str] = ()
    ) -> bool:
        """False if a daemon would exit, after which nothing more can be said. A silenced rule hides no others."""
        if versions and versions not in self._holding:
            self._holding[versions] = [entry for entry in self._checks if entry[0].holds_for(versions)]
        survives = True
        for rule, check in self._holding[versions]:
            for place, message in check(subject):
                if findings.add(rule, place, message, nodes) and rule.effect == "fatal":
                    survives = False
        return survives


def clip(text: str, length: int = 80) -> str:
    """A value from a file, short enough for a message."""
    return text if len(text) <= length else f"{text[:length]}..."
