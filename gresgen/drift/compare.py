"""Compare two fleets, and group what changed."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType

from gresgen.drift.likeness import likeness
from gresgen.drift.meanings import ADVICE, MEANINGS, NO_EFFECT, UNDO_OR_STORE
from gresgen.drift.outcomes import Judge, Outcome
from gresgen.drift.report import ACTIONS, KINDS, Counts, Detail, FileChange, Finding, Report
from gresgen.drift.steps import minors_detail
from gresgen.errors import printable
from gresgen.facts.schema import Facts
from gresgen.normalize.fleet import in_order
from gresgen.settings.site import Site
from gresgen.util.hostlist import fold


class _Group:
    """The nodes of one finding. Its diffs are those of the first."""

    def __init__(self, first: Outcome) -> None:
        self.first = first
        self.nodes: list[str] = []
        self.details: defaultdict[str, list[str]] = defaultdict(list)

    def finding(self) -> Finding:
        first, meaning = self.first, MEANINGS[self.first.kind]
        commonest_first = sorted(self.details.items(), key=lambda entry: -len(entry[1]))
        usual_advice = UNDO_OR_STORE if first.action == "render" and not first.files else ADVICE[first.action]
        return Finding(
            kind=first.kind,
            title=meaning.title,
            action=first.action,
            matters=first.matters,
            hostlist=fold(self.nodes),
            nodes=tuple(self.nodes),
            details=tuple(Detail(printable(text), tuple(nodes)) for text, nodes in commonest_first),
            effect=meaning.effect if first.matters else NO_EFFECT,
            advice=(first.matters and meaning.advice) or usual_advice,
            files=first.files,
            files_if_accepted=first.files_if_accepted,
        )


def compare(
    old: Mapping[str, Facts],
    new: Mapping[str, Facts],
    site: Site,
    *,
    unknown: Collection[str] = (),
    stale_files: Mapping[str, Sequence[str]] = MappingProxyType({}),
    file_diffs: bool = False,
) -> Report:
    """`unknown` are nodes that could not be reached; `stale_files` are installed paths that differ, by node."""
    unreached = set(unknown)
    names = sorted({*old, *new, *stale_files} - unreached)
    kept = [old[name] for name in unreached if name in old]
    judge = Judge(site, _newest_slurm(old.values(), site), _newest_slurm([*new.values(), *kept], site), file_diffs)
    groups: dict[Hashable, _Group] = {}
    for name, outcome, detail in (*_drift(names, old, new, judge), *_staleness(names, stale_files)):
        paths = (tuple([file.path for file in files]) for files in (outcome.files, outcome.files_if_accepted))
        key = (outcome.kind, outcome.action, outcome.matters, *paths)
        group = groups.get(key) or groups.setdefault(key, _Group(outcome))
        group.nodes.append(name)
        group.details[detail].append(name)
    findings = sorted(
        (group.finding() for group in groups.values()),
        key=lambda finding: (not finding.matters, ACTIONS.index(finding.action), KINDS.index(finding.kind)),
    )
    changed = {name for finding in findings for name in finding.nodes}
    drifted = {name for finding in findings if finding.matters for name in finding.nodes}
    counts = Counts(len(drifted), len(changed - drifted), len(names) - len(changed), len(unreached))
    return Report(1, bool(drifted), counts, tuple(findings), tuple(sorted(unreached)))


def _drift(
    names: list[str], old: Mapping[str, Facts], new: Mapping[str, Facts], judge: Judge
) -> Iterator[tuple[str, Outcome, str]]:
    judged: dict[Hashable, list[Outcome]] = {}
    for name in names:
        before, after = old.get(name), new.get(name)
        if before == after and not (after and after.faults) and judge.old_slurm == judge.new_slurm:
            continue
        old_gpus, new_gpus = in_order(before.gpus if before else ()), in_order(after.gpus if after else ())
        for with_addresses in (False, True):
            key = likeness(before, after, old_gpus, new_gpus, judge.site.for_node(name), with_addresses)
            known = judged.get(key)
            outcomes = judged.setdefault(key, judge.outcomes(before, after)) if known is None else known
            # A refusal stands last, and can name a GPU that did not change.
            if not outcomes or outcomes[-1].kind != "refused":
                break
        for outcome in outcomes:
            yield name, outcome, minors_detail(old_gpus, new_gpus) if outcome.kind == "minors" else outcome.detail


def _staleness(names: list[str], stale_files: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, Outcome, str]]:
    for name in names:
        if paths := stale_files.get(name):
            files = tuple(map(FileChange, sorted(paths)))
            detail = "they differ from what the stored facts render"
            yield name, Outcome("stale-files", detail, "render", True, files), detail


def _newest_slurm(fleet: Iterable[Facts], site: Site) -> str | None:
    versions = (site.for_node(facts.node).slurm.version or facts.slurm_version for facts in fleet)
    return max(filter(None, versions), default=None)
