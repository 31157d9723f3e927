"""Drift's report of what the admin's tasks changed on the nodes of a rollout."""

from collections.abc import Mapping, Set

from msgspec.structs import replace

from gresgen.drift.compare import compare
from gresgen.drift.formats import FORMATS
from gresgen.drift.report import DriftFinding
from gresgen.facts.schema import Facts
from gresgen.plan.state.known_fleet import KnownFleet

_MENDED = "Nothing. The rollout has installed and loaded the new files."


def describe_upgrade(known: KnownFleet, before: Mapping[str, Facts], done: Set[str]) -> str:
    """A change on nodes that are `done` no longer matters."""
    after = {name: facts for name in before if isinstance(facts := known.hosts[name].facts, Facts)}
    accept_with = "`gresgen.gpu.rollout -e gresgen_accept=NODE`"
    report = compare(before, after, known.site, unknown=before.keys() - after.keys(), accept_with=accept_with)
    findings = tuple(_as_it_is_now(finding, done) for finding in report.findings)
    matters = len({name for finding in findings if finding.matters for name in finding.nodes})
    counts = replace(report.counts, matters=matters, harmless=report.counts.harmless + report.counts.matters - matters)
    return FORMATS["text"](replace(report, matters=bool(matters), counts=counts, findings=findings))


def _as_it_is_now(finding: DriftFinding, done: Set[str]) -> DriftFinding:
    if finding.action in ("drain", "render", "restart") and done >= set(finding.nodes):
        return replace(finding, matters=False, effect="They are bound rightly.", advice=_MENDED)
    return finding
