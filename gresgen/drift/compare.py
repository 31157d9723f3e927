"""Compare two fleets, and group what changed."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from gresgen.drift.dedup_key import dedup_key
from gresgen.drift.drift_kinds import (
    ACTIONS,
    ADVICE,
    BOOT_WITH_TREE,
    DRAIN_AND_LOAD,
    DRIFT_KINDS,
    LOAD,
    NO_EFFECT,
    RESTART_STEPS,
    UNDO_OR_STORE,
)
from gresgen.drift.fabric import fabric_outcomes
from gresgen.drift.outcomes import NodeDiffer, NodeDrift, is_nodes_own
from gresgen.drift.report import DriftFinding, DriftReport, FindingDetail, NodeCounts
from gresgen.drift.steps import minors_detail
from gresgen.errors import printable
from gresgen.facts.fabric import without_fabric
from gresgen.facts.schema import Facts
from gresgen.normalize.borrowed import has_lenders_hardware
from gresgen.normalize.fleet import in_order, releases_of
from gresgen.present.describe import unmet_mig_layouts
from gresgen.settings.site import Site
from gresgen.util.hostlist import fold


def compare(
    old: Mapping[str, Facts],
    new: Mapping[str, Facts],
    site: Site,
    *,
    unknown: Collection[str] = (),
    on_hosts: Sequence[tuple[str, NodeDrift]] = (),
    file_diffs: bool = False,
    accept_with: str = "`gresgen collect --accept`",
) -> DriftReport:
    """Report the drift. `unknown` nodes were not reached; `on_hosts` is what a play found beside the facts."""
    # A node with a `like` may be down, and its first facts are no news if they are those that it had borrowed.
    lenders = {name: lender for name, lender in site.lender_of.items() if lender != name}
    unreached = {*unknown, *(lenders.keys() & old.keys()) - new.keys()}
    arrived = (name for name in (lenders.keys() & new.keys()) - old.keys() if lenders[name] in old)
    old = {**old, **{name: new[name] for name in arrived if has_lenders_hardware(new[name], old[lenders[name]])}}
    # No scheduler's file rests on the GPUs of a host without targets, so whatever it has now is as it should be.
    own_gpus = [name for name in old.keys() & new.keys() if not site.for_node(name).targets]
    new = {**new, **{name: replace(new[name], faults=()) for name in own_gpus}}
    old |= {name: replace(old[name], gpus=new[name].gpus, had_gpus=new[name].had_gpus) for name in own_gpus}
    names = sorted({*old, *new} - unreached)
    kept = [old[name] for name in unreached if name in old]
    differ = NodeDiffer(site, releases_of(old.values(), site), releases_of([*new.values(), *kept], site), file_diffs)
    # For each finding, the outcome of its first node, which gives the diffs, and each node's detail.
    groups: dict[Hashable, tuple[NodeDrift, list[tuple[str, str]]]] = {}
    found = ((name, outcome, outcome.detail) for name, outcome in sorted(on_hosts, key=lambda pair: pair[0]))
    for name, outcome, detail in (*_drift(names, old, new, differ), *found):
        paths = (tuple([file.path for file in files]) for files in (outcome.files, outcome.files_if_accepted))
        key = (outcome.kind, outcome.action, outcome.matters, *paths)
        groups.setdefault(key, (outcome, []))[1].append((name, detail))
    findings, kinds = [_finding(*group, site, accept_with) for group in groups.values()], list(DRIFT_KINDS)
    findings.sort(key=lambda finding: (not finding.matters, ACTIONS.index(finding.action), kinds.index(finding.kind)))
    changed = {name for finding in findings for name in finding.nodes}
    drifted = {name for finding in findings if finding.matters for name in finding.nodes}
    counts = NodeCounts(len(drifted), len(changed - drifted), len(names) - len(changed), len(unreached))
    return DriftReport(1, bool(drifted), counts, tuple(findings), tuple(sorted(unreached)))


def _finding(first: NodeDrift, detail_by_node: list[tuple[str, str]], site: Site, accept_with: str) -> DriftFinding:
    info, names = DRIFT_KINDS[first.kind], tuple(name for name, _ in detail_by_node)
    nodes_by_detail = defaultdict(list)
    for name, detail in detail_by_node:
        nodes_by_detail[detail].append(name)
    commonest_first = sorted(nodes_by_detail.items(), key=lambda entry: -len(entry[1]))
    return DriftFinding(
        kind=first.kind,
        title=info.title,
        action=first.action,
        matters=first.matters,
        hostlist=fold(names),
        nodes=names,
        details=tuple(FindingDetail(printable(text), tuple(nodes)) for text, nodes in commonest_first),
        effect=info.effect if first.matters or first.action == "drain" else NO_EFFECT,
        advice=((first.matters and info.advice) or _usual_advice(first, names, site)).format(accept=accept_with),
        files=first.files,
        files_if_accepted=first.files_if_accepted,
    )


def _usual_advice(outcome: NodeDrift, names: Sequence[str], site: Site) -> str:
    changes_lines = not all(is_nodes_own(file.path) for file in outcome.files)
    by_rollout = changes_lines and all(set(site.for_node(name).targets) == {"slurm"} for name in names)
    if outcome.action == "drain" and (by_rollout or outcome.kind.endswith("not-loaded")):
        return DRAIN_AND_LOAD
    if outcome.kind == "older-tree":
        return BOOT_WITH_TREE
    if outcome.action == "render" and not outcome.files:
        return UNDO_OR_STORE
    if outcome.action == "render" and changes_lines:
        return LOAD if by_rollout else RESTART_STEPS
    return ADVICE[outcome.action]


def _drift(
    names: list[str], old: Mapping[str, Facts], new: Mapping[str, Facts], differ: NodeDiffer
) -> Iterator[tuple[str, NodeDrift, str]]:
    cache: dict[Hashable, list[NodeDrift]] = {}
    same_controller = differ.old_releases.newest == differ.new_releases.newest
    for name in names:
        before, after = old.get(name), new.get(name)
        for outcome in fabric_outcomes(before, after, differ.site):
            yield name, outcome, outcome.detail
        if unmet := after and unmet_mig_layouts(after, differ.site.for_node(name)):
            yield name, NodeDrift("mig-not-as-declared", unmet, "drain", True), unmet
        if before != after:
            before, after = before and without_fabric(before), after and without_fabric(after)
        if before == after and not (after and after.faults) and same_controller:
            continue
        old_gpus, new_gpus = in_order(before.gpus if before else ()), in_order(after.gpus if after else ())
        for with_addresses in (False, True):
            key = dedup_key(before, after, old_gpus, new_gpus, differ.site.for_node(name), with_addresses)
            known = cache.get(key)
            outcomes = cache.setdefault(key, differ.outcomes(before, after)) if known is None else known
            # A refusal stands last, and can name a GPU that did not change.
            if not outcomes or outcomes[-1].kind != "refused":
                break
        for outcome in outcomes:
            yield name, outcome, minors_detail(old_gpus, new_gpus) if outcome.kind == "minors" else outcome.detail
