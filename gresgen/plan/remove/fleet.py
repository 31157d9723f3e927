"""Plan a removal. It proposes the backups, and the same comparison judges them as judges an install."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct

from gresgen.common import image_tree
from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.common.order_scripts import is_our_prolog
from gresgen.facts.schema import Facts
from gresgen.formats.slurm import pairs_of
from gresgen.formats.sources import Source
from gresgen.holds import Hold
from gresgen.lint.findings import Finding
from gresgen.normalize.fleet import normalize
from gresgen.normalize.model import Fleet
from gresgen.plan.causes import RemovalCause
from gresgen.plan.compare import Changes, Comparison, needs_drain
from gresgen.plan.consent import Consent
from gresgen.plan.in_service import needs_to_be_drained
from gresgen.plan.job_order import wrong_orders_of_types
from gresgen.plan.kinds import Change, ChangeKind
from gresgen.plan.remove.host_files import HostRemovalPlan, names_path, plan_hosts
from gresgen.plan.state.host import Host
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.plan.wording import describe_errors
from gresgen.protocol import RemovalSurvey
from gresgen.targets.slurm.task_prolog import chained_prolog
from gresgen.util.hostlist import expand, fold

_FIT_THE_FILES = "Change slurm.conf, or the backup that ends in .before-gresgen, so that they fit"
# Pairs of a node and a hold. An empty name stands for nodes that are not in the run.
NodeHolds = Iterator[tuple[str, Hold]]


class RemovalPlan(Struct, frozen=True, kw_only=True):
    # With any of these, nothing is removed on any host.
    holds: Collection[tuple[str, Hold]]
    changes: Changes
    nodes_to_drain: Collection[str]
    # The nodes whose jobs the earlier files bind wrongly.
    misbound: Collection[str]
    hosts: Mapping[str, HostRemovalPlan]
    # Whether some host outside the run may keep gresgen's files.
    is_partial: bool
    fleet: Fleet


def plan_removal(known: KnownFleet, surveys: Mapping[str, RemovalSurvey], consent: Consent) -> RemovalPlan:
    """`surveys` has, by node name, each host that the removal may touch."""
    removal = _Removal(known, normalize(_best_facts(known).values(), known.site), surveys)
    holds = list(removal.holds_for_unseen_files())
    with_tree = (name for name in surveys if image_tree.TABLE in known.hosts[name].before.files)
    holds += [(name, RemovalCause.TREE_IN_IMAGE.hold(folder=image_tree.FOLDER)) for name in with_tree]
    changes: dict[str, list[Change]] = {}
    to_drain: set[str] = set()
    misbound: set[str] = set()
    errors: list[tuple[str, Finding]] = []
    losses: list[tuple[str, list[Change]]] = []
    for proposed, names in removal.comparisons():
        comparison = proposed
        if needs := list(removal.holds_for_needed_files(proposed, names)):
            in_run = [name for name in names if name in known.hosts] or [""]
            holds += [(name, hold) for hold in needs for name in in_run]
            comparison = _with_all_files_kept(proposed)
        holds += removal.holds_for_one_side_only(comparison, names)
        if not comparison.is_unchanged:
            new_errors, of_nodes = _new_errors(comparison, names), removal.changes(comparison, names)
            with_fix = {error: _with_fix(error, comparison.after) for error in {error for _, error in new_errors}}
            errors += [(name, with_fix[error]) for name, error in new_errors]
            losses += _unasked_losses(of_nodes, consent)
            to_drain.update(name for name in names if comparison.needs_drain(name) or needs_drain(of_nodes[name]))
            bound_wrongly = set(_misbound(comparison, names))
            misbound |= bound_wrongly
            holds += [(name, RemovalCause.LEFT_BEHIND.hold()) for name in sorted(bound_wrongly & removal.left_behind)]
            for name in {name for name, error in new_errors if error.rule.effect == "drained"}:
                of_nodes[name].append(Change(ChangeKind.NODES, "the earlier files drain it", False))
            changes |= of_nodes
    holds += _holds_for_errors_and_losses(errors, losses, consent)
    in_service = RemovalCause.REMOVAL_IN_SERVICE.hold(how_to_allow=consent.how_to_allow([ChangeKind.IN_SERVICE]))
    holds += [(name, in_service) for name in sorted(filter(needs_to_be_drained(known, consent), to_drain))]
    hosts = plan_hosts(known, removal.fleet, surveys, removal.is_partial)
    return RemovalPlan(
        holds=holds,
        changes=changes,
        nodes_to_drain=to_drain,
        misbound=misbound,
        hosts=hosts,
        is_partial=removal.is_partial,
        fleet=removal.fleet,
    )


def _with_all_files_kept(comparison: Comparison) -> Comparison:
    """The files once the admin has made good those that would be gone. Judging them names every cause in one run."""
    before, after = comparison.before, comparison.after
    kept = {path: text for path, text in before.texts.items() if path not in after.texts}
    return dataclasses.replace(comparison, after=after.with_texts(kept))


def _best_facts(known: KnownFleet) -> dict[str, Facts]:
    """Each node's hardware as it is now. A node with a fault is judged by its baseline."""
    facts = dict(known.baselines.facts)
    for name, host in known.hosts.items():
        if isinstance(host.facts, Facts) and not (decision := known.judge_facts(host, host.facts)).faults:
            facts[name] = decision.facts or host.facts
    return facts


@dataclass(frozen=True)
class _Removal:
    known: KnownFleet
    fleet: Fleet
    surveys: Mapping[str, RemovalSurvey]

    @cached_property
    def left_behind(self) -> set[str]:
        """The nodes outside the run on which a play has installed."""
        known = self.known
        installed = {name for name, entry in known.baselines.entries.items() if entry.facts}
        if not self._knows_fleet:
            installed.update(known.reference.slurm_conf.gpu_nodes() if known.reference.is_ours else ())
        return installed.difference(self.surveys, known.baselines.retired, known.former_names.values())

    @cached_property
    def _knows_fleet(self) -> bool:
        records = (self.known.baselines.folder.record, *(host.record for host in self.known.hosts.values()))
        return not self.known.is_partial and any(each.nodes and not each.part_of for each in records)

    @cached_property
    def is_partial(self) -> bool:
        """Without the fleet's record, any other host of the inventory may have gresgen's files."""
        if self._knows_fleet:
            return bool(self.left_behind)
        return not self.known.play.inventory <= {self.known.hosts[name].name for name in self.surveys}

    def _files_of(self, host: Host) -> tuple[SlurmCopy, SlurmCopy] | None:
        """The files that a host's daemons read, before and after."""
        copy, owner = host.slurm.next_read, host
        if copy is None:
            return None
        if copy is not host.slurm.last_read:
            owner = next(iter(self.known.controllers or self.known.hosts_by_copy.get(copy, [])), host)
        survey = self.surveys.get(owner.node)
        texts = {edit.path: edit.text for edit in survey.edits if edit.path in copy.texts} if survey else {}
        return copy, copy.with_texts(texts | survey.included) if survey and texts else copy

    @cached_property
    def _controllers_files(self) -> tuple[SlurmCopy, SlurmCopy] | None:
        return self._files_of(self.known.controllers[0]) if self.known.controllers else None

    def comparisons(self) -> Iterator[tuple[Comparison, list[str]]]:
        """One for each set of files, with the nodes that read it, those outside the run too."""
        known = self.known
        readers: defaultdict[tuple[SlurmCopy, SlurmCopy], list[str]] = defaultdict(list)
        for name, host in known.hosts.items():
            if files := self._files_of(host):
                readers[files].append(name)
        if self._controllers_files:
            before, after = self._controllers_files
            # No play has installed on these nodes, so their lines come from the controller's files.
            borrowed = known.record.lenders()
            for name in before.slurm_conf.line_of.keys() - known.hosts.keys():
                entry = known.baselines.entries.get(name)
                has_own_files = entry.role.has_own_files if entry else not before.is_configless
                readers[before, before if has_own_files and name not in borrowed else after].append(name)
        for before, after in self._files_that_may_be_shared():
            outside = (self.left_behind & before.slurm_conf.line_of.keys()).difference(readers[before, after])
            readers[before, after] += sorted(outside)
        for (before, after), names in readers.items():
            yield Comparison(before, after, self.fleet, known.order_sources, names), names

    def _files_that_may_be_shared(self) -> set[tuple[SlurmCopy, SlurmCopy]]:
        hosts = (self.known.hosts[name] for name, survey in self.surveys.items() if survey.may_share_slurm_files)
        return {files for host in hosts if host.slurm.own_copy and (files := self._files_of(host))}

    def _removed_from(self, name: str) -> set[str]:
        survey = self.surveys.get(name)
        if survey is None or not (survey.edits or survey.has_links):
            return set()
        return {STABLE_FOLDER, *(edit.path for edit in survey.edits if edit.text is None)}

    def holds_for_unseen_files(self) -> NodeHolds:
        known = self.known
        for name, host in known.hosts.items():
            is_sent_files = host.slurm.next_read is None and known.recorded_controllers
            if is_sent_files and name in known.record.made_with and self._removed_from(name):
                yield name, RemovalCause.CONTROLLER_UNSEEN.hold()

    def holds_for_needed_files(self, comparison: Comparison, names: list[str]) -> Iterator[Hold]:
        """One for each line that needs one of our files."""
        before, after = comparison.before, comparison.after
        removed = set().union(*map(self._removed_from, names)) - before.texts.keys()
        for place, path in _lines_that_name(after.parsed.sources, removed):
            yield RemovalCause.FILE_STILL_NAMED.hold(place=place, path=path, next_step=self._how_to_do_without(path))
        yield from _needs_for_slurm_files(before, after, names)
        yield from holds_for_topology(comparison)

    def _how_to_do_without(self, path: str) -> str:
        sites_prologs = set(filter(None, map(chained_prolog, self.known.record.settings_by_node().values())))
        if not (is_our_prolog(path) and sites_prologs):
            return "Change that line, or take it out"
        yours = " or ".join(sorted(f"TaskProlog={each}" for each in sites_prologs))
        return f"That script runs your own prolog, so change the line back to {yours}"

    def holds_for_one_side_only(self, comparison: Comparison, names: list[str]) -> NodeHolds:
        known = self.known
        # Without a controller in the run, the node's own files stand for its files.
        was, will_be = self._controllers_files or (comparison.before, comparison.after)
        one_stays = known.slurm.absent_controllers or any(host.node not in self.surveys for host in known.controllers)
        for name in names:
            will_agree = _agrees(name, comparison.after, will_be) and (
                not one_stays or _agrees(name, comparison.after, was)
            )
            if _agrees(name, comparison.before, was) and not will_agree:
                yield name, RemovalCause.ONE_SIDE_ONLY.hold()

    @cached_property
    def _gres_before_adopt(self) -> dict[str, str]:
        installed = self.known.record.settings_by_node()
        return {name: gres for name, each in installed.items() if (gres := each.slurm.gres_before_adopt)}

    def changes(self, comparison: Comparison, names: list[str]) -> dict[str, list[Change]]:
        changes = {name: list(comparison.changes(name)) for name in names}
        for name, text in wrong_orders_of_types(comparison.view_after, self._gres_before_adopt):
            changes[name].append(Change(ChangeKind.TYPES, text, True))
        return changes


def _agrees(name: str, own: SlurmCopy, controllers: SlurmCopy) -> bool:
    return controllers.registration(name) in (None, own.registration(name))


def _new_errors(comparison: Comparison, names: list[str]) -> list[tuple[str, Finding]]:
    """Each node with each new error that keeps jobs off it."""
    general, by_node = comparison.new_errors()
    found = [(name, error) for name in names for error in (*general, *by_node.get(name, ()))]
    return [(name, error) for name, error in found if error.rule.effect != "misbound"]


def _misbound(comparison: Comparison, names: list[str]) -> Iterator[str]:
    general, by_node = comparison.errors
    nodes = comparison.fleet.nodes
    for name in names:
        may_have_gpus = name not in nodes or nodes[name].hardware.gpus
        if may_have_gpus and any(error.rule.effect == "misbound" for error in (*general, *by_node.get(name, ()))):
            yield name


def _with_fix(error: Finding, files: SlurmCopy) -> Finding:
    """The error with the step for a removal. Lint's own is for files that are in place."""
    conf, fix = files.parsed.gres_conf, _FIT_THE_FILES
    for_all_nodes = {(conf.lines[each].place.source.path, conf.lines[each].place.line) for each in conf.common}
    if error.rule.id == "file-missing" and (error.path, error.lines[0]) in for_all_nodes:
        others = set(files.slurm_conf.gpu_nodes()).difference(expand(error.nodes))
        if others and error.path == files.gres_path:
            fix = f"In {error.path}.before-gresgen on this host, start that line with NodeName={fold(others)}"
    return error._replace(rule=error.rule._replace(fix=fix))


def _unasked_losses(changes: Changes, consent: Consent) -> Iterator[tuple[str, list[Change]]]:
    """That the earlier gres.conf is back is what a removal is for, so what comes from that file needs no consent."""
    for name, of_node in changes.items():
        if unasked := [change for change in consent.lacking(of_node) if not change.in_gres_conf]:
            yield name, unasked


def _holds_for_errors_and_losses(
    errors: list[tuple[str, Finding]], losses: list[tuple[str, list[Change]]], consent: Consent
) -> NodeHolds:
    """A removal goes ahead on all hosts or on none, so each hold names the one flag that allows all of them."""
    drains = [ChangeKind.NODES for _, error in errors if error.rule.effect != "fatal"]
    how_to_allow = consent.how_to_allow([*drains, *(change.kind for _, changes in losses for change in changes)])
    for name, error in errors:
        said = error.describe(with_nodes=False)
        if error.rule.effect == "fatal":
            yield name, RemovalCause.DAEMON_WOULD_EXIT.hold(errors=said)
        elif ChangeKind.NODES not in consent.allowed:
            yield name, RemovalCause.NODE_WOULD_BE_DRAINED.hold(errors=said, how_to_allow=how_to_allow)
    for name, changes in losses:
        said = "; ".join(change.text for change in changes)
        yield name, RemovalCause.USERS_WOULD_LOSE.hold(changes=said, how_to_allow=how_to_allow)


def _lines_that_name(sources: list[Source], paths: Collection[str]) -> Iterator[tuple[str, str]]:
    for source in sources:
        for path in sorted(path for path in paths if names_path(source.text, path)):
            number = next(n for n, line in enumerate(source.text.split("\n"), 1) if names_path(line, path))
            yield f"{source.path}:{number}", path


def _needs_for_slurm_files(before: SlurmCopy, after: SlurmCopy, readers: Collection[str]) -> list[Hold]:
    """Name the lines of slurm.conf that need a nodes.conf or a gres.conf which replaced no file of the site's."""
    missing = {problem.message for problem in before.parsed.problems}
    holds = [
        RemovalCause.FILE_STILL_INCLUDED.hold(place=problem.place)
        for problem in after.parsed.problems
        if problem.id == "include-missing" and problem.message not in missing
    ]
    if before.gres_path in before.texts and before.gres_path not in after.texts:
        # The node lines that are left, or else those that would be moved out of nodes.conf.
        lines = (before if holds else after).slurm_conf.node_lines
        # The controller reads gres.conf only for cloud nodes.
        read = (line for line in lines if line.spec.cloud or not set(line.names).isdisjoint(readers))
        if line := next((line for line in read if any(r.name == "gpu" for r in line.spec.requests)), None):
            holds.append(RemovalCause.GRES_CONF_NEEDED.hold(place=line.place, path=before.gres_path))
    return holds


def holds_for_topology(comparison: Comparison) -> Iterator[Hold]:
    """Why the controller would exit with the topology file that a removal leaves, or without one."""
    had, has, conf = comparison.before.topology_path, comparison.after.topology_path, comparison.after.slurm_conf
    needing = []
    if had and not has and "block" in conf.value("topologyplugin"):
        needing.append(conf.settings["topologyplugin"].place)
    if had and has != had:
        needing += [line.place for line in conf.lines_with("partitionname") if "topology" in pairs_of(line.rest)]
    yield from (RemovalCause.TOPOLOGY_NEEDED.hold(place=place, path=had) for place in needing)
    if exits := comparison.new_topology_exits():
        yield RemovalCause.DAEMON_WOULD_EXIT.hold(errors=describe_errors(exits))
