"""Rules, and what they find."""

from collections.abc import Callable, Collection, Iterable
from itertools import chain
from typing import Generic, Literal, NamedTuple, TypeVar, get_args

from gresgen.common.slurm_releases import SlurmRelease
from gresgen.errors import GresgenError, printable
from gresgen.formats.problems import MAX_FINDINGS
from gresgen.formats.sources import SourceLocation
from gresgen.util.hostlist import fold

# fatal: a daemon exits. drained: the node gets no jobs. misbound: jobs get the wrong device or the wrong cores.
Effect = Literal["fatal", "drained", "misbound", "none"]
Severity = Literal["error", "warning"]
Hits = Iterable[tuple[SourceLocation, str]]
Subject = TypeVar("Subject")
Check = Callable[[Subject], Hits]


class Rule(NamedTuple):
    """One kind of mistake. It holds for the Slurm releases from `since`, and before `before`."""

    id: str
    effect: Effect
    reason: str
    fix: str
    since: str | None = None
    before: str | None = None

    @property
    def severity(self) -> Severity:
        return "warning" if self.effect == "none" else "error"

    def holds_for(self, release: SlurmRelease) -> bool:
        version = release.controller if self.effect == "drained" else release.slurmd
        return (self.since or version) <= version and (self.before is None or version < self.before)


class Finding(NamedTuple):
    """One broken rule, in printable text. `nodes` is a host list, and empty unless it is about certain nodes."""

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

    def describe(self, *, with_nodes: bool = True, fix: str = "") -> str:
        """The whole finding on one line, for a message. A `fix` takes the place of the rule's own."""
        rule, said = self.rule, self.summary if with_nodes else self.message
        return f"{self.path}:{self.lines[0]}: {said}. {rule.reason} {fix or rule.fix} [{rule.id}]"


class Findings:
    """Collects findings. The same message for the same file stands once, with all of its lines and nodes."""

    def __init__(self, ignored: Collection[str] = (), *, with_warnings: bool = True) -> None:
        self.ignored, self.with_warnings = ignored, with_warnings
        # How often add() was called, also for what is silenced.
        self.hits = 0
        self._found: dict[tuple[Rule, str, str], tuple[set[int], dict[int, Collection[str]]]] = {}

    def wants(self, rule: Rule) -> bool:
        return rule.id not in self.ignored and (self.with_warnings or rule.severity == "error")

    def add(self, rule: Rule, place: SourceLocation, message: str, nodes: Collection[str] = ()) -> bool:
        """Record a finding. Return False if the rule is silenced there."""
        self.hits += 1
        if not self.wants(rule) or place.source.silences(rule.id, place.line):
            return False
        lines, groups = self._found.setdefault((rule, place.source.path, message), (set(), {}))
        lines.add(place.line)
        groups[id(nodes)] = nodes
        if len(self._found) > MAX_FINDINGS:
            raise GresgenError(f"{place}: more than the limit of {MAX_FINDINGS:,} findings; the last is {rule.id}")
        return True

    def listed(self) -> list[Finding]:
        found = [
            Finding(rule, path, tuple(sorted(lines)), printable(fold(chain(*groups.values()))), printable(message))
            for (rule, path, message), (lines, groups) in self._found.items()
        ]
        return sorted(found, key=lambda f: (f.path, f.lines[0], f.rule.severity, f.rule.id, f.message))


class RuleSet(Generic[Subject]):
    """The rules that look at one kind of subject. The check def count_too_low() is the rule count-too-low."""

    def __init__(self, title: str, fatal_reason: str = "") -> None:
        self.title = title
        self.by_id: dict[str, Rule] = {}
        self._usual_reasons = {"fatal": fatal_reason, "drained": "The controller drains the node."}
        self._checks: list[tuple[Rule, Check[Subject]]] = []
        self._holding: dict[SlurmRelease | None, list[tuple[Rule, Check[Subject]]]] = {None: self._checks}
        # The decorators, one for each effect.
        self.fatal, self.drained, self.misbound, self.warning = map(self._decorator, get_args(Effect))

    def declare(self, id: str, effect: Effect, *, fix: str, reason: str = "", **releases: str) -> Rule:
        """Add a rule, with its effect's usual reason if it has no other. `releases` are Rule's `since` and `before`."""
        self.by_id[id] = Rule(id, effect, reason or self._usual_reasons[effect], fix, **releases)
        return self.by_id[id]

    def _decorator(self, effect: Effect) -> Callable[..., Callable[[Check[Subject]], Check[Subject]]]:
        """Make the decorator for checks with this effect. It takes the keywords of declare()."""

        def register(check: Check[Subject], details: dict[str, str]) -> Check[Subject]:
            self._checks.append((self.declare(check.__name__.replace("_", "-"), effect, **details), check))
            return check

        return lambda **details: lambda check: register(check, details)

    def run(
        self, subject: Subject, findings: Findings, release: SlurmRelease | None = None, nodes: Collection[str] = ()
    ) -> bool:
        """Run the checks. Return False if a daemon would exit, by a rule that is not silenced."""
        if release and release not in self._holding:
            self._holding[release] = [entry for entry in self._checks if entry[0].holds_for(release)]
        survives = True
        for rule, check in self._holding[release]:
            if not findings.wants(rule):
                continue
            for place, message in check(subject):
                if findings.add(rule, place, message, nodes) and rule.effect == "fatal":
                    survives = False
        return survives
