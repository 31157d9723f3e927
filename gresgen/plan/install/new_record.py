"""The records that a run leaves on its hosts and in the facts folder."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gresgen.facts.schema import Facts
from gresgen.plan.install.fleet import FleetPlan
from gresgen.plan.install.kept_record import lines_to_record
from gresgen.plan.state import host_part, record
from gresgen.plan.state.host import Host
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.known_records import files_key
from gresgen.plan.state.record import HostRole, InstallRecord, NodeEntry
from gresgen.targets.table import SCHEDULERS


def settings_changed(known: KnownFleet) -> bool:
    return not all(host_part.has_settings(each, known.site) for each in known.last_runs)


def record_of_fleet(plan: FleetPlan) -> InstallRecord:
    known, before, in_folder = plan.known, plan.known.record, plan.known.baselines.folder.record
    key = record.settings_key(known.site.data)
    made_with = dict.fromkeys(plan.slurm.texts.managed if plan.slurm else (), key)
    made_with |= {name: in_folder.made_with[name] for name in known.unvouched & in_folder.made_with.keys()}
    made_with |= {name: before.made_with[name] for name in plan.holds.keys() & before.made_with.keys()}
    return InstallRecord(
        nodes=_entries(plan),
        last_settings=key,
        settings_revision=max(each.settings_revision for each in known.last_runs) + int(settings_changed(known)),
        earlier_settings=_latest_whole_record(known).settings_before(key),
        made_with=made_with,
        settings=in_folder.settings | before.settings | {key: known.site.data},
        cluster=known.reference.cluster_name or before.cluster or in_folder.cluster,
        slurm_files=_slurm_files(plan),
        kept_lines=lines_to_record(plan),
    )


def _latest_whole_record(known: KnownFleet) -> InstallRecord:
    return next((each for each in known.last_runs if not each.part_of), known.baselines.folder.record)


def _slurm_files(plan: FleetPlan) -> tuple[str, ...]:
    """The keys of the Slurm files that hold nothing which the record lacks."""
    known = plan.known
    if known.is_partial:
        return known.baselines.folder.record.slurm_files
    keys = list(known.record.slurm_files)
    if plan.slurm:
        keys += [files_key(copy) for copy in (known.reference, plan.slurm.review.reference.after) if copy.is_ours]
    return _latest(keys)


def _latest(keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(reversed(dict.fromkeys(reversed(keys))))[-record.MAX_SLURM_FILES :]


def records_for_hosts(plan: FleetPlan, of_fleet: InstallRecord, names: Iterable[str]) -> dict[str, str]:
    """The text of the record for each of these hosts."""
    known, roles = plan.known, {name: entry.role for name, entry in of_fleet.nodes.items()}
    controllers = {name for name, role in roles.items() if role.is_controller}
    controllers.update(name for name in known.recorded_controllers if name not in roles)
    whole = functools.cache(lambda: record.encode(of_fleet))
    return {
        name: whole()
        if name in controllers or roles.get(name, HostRole()).is_server
        else record.encode(host_part.part_for_host(of_fleet, name, known.site, known.hosts[name].record, controllers))
        for name in names
    }


def _server(plan: FleetPlan) -> str | None:
    """The one host that keeps the fleet's record for the other schedulers. Many hosts may share the server's files."""
    known = plan.known
    recorded = (name for name, entry in known.baselines.entries.items() if entry.role.is_server)
    if earlier := min((name for name in recorded if name not in plan.attempt.gone), default=None):
        return earlier
    candidates = (
        name
        for name, host in plan.attempt.active.items()
        if (known.has_whole_inventory or not host.record.part_of)
        and any(host.before.merge_paths.get(path) for path in _lists_of_nodes(host))
    )
    nodes = plan.attempt.fleet.nodes
    return min(candidates, key=lambda name: (bool(nodes[name].hardware.gpus), name), default=None)


def _lists_of_nodes(host: Host) -> Iterator[str]:
    """The paths of the files in which a scheduler's server lists its nodes."""
    places = (place for target in SCHEDULERS.values() for place in target.locations if place.node_names)
    return filter(None, map(host.paths.path, places))


def _entries(plan: FleetPlan) -> dict[str, NodeEntry]:
    baselines, with_prolog = plan.known.baselines, plan.attempt.with_prolog_now
    entries, server = dict(baselines.entries), _server(plan)
    with_own_facts = {name: node for name, node in plan.attempt.fleet.nodes.items() if not node.hardware.is_borrowed}
    for name in plan.attempt.gone - with_own_facts.keys():
        entries[name] = _next_entry(entries.get(name), None, HostRole())
    for name, node in with_own_facts.items():
        last = entries.get(name)
        if name not in plan.holds:
            is_recorded = name in baselines.from_record and name not in plan.fresh
            facts = last.facts if last and is_recorded else record.shared_facts(node.facts, baselines.named_uuids)
            entries[name] = _next_entry(last, facts, _role(plan, name, server))
        elif last:
            entries[name] = _next_entry(last, last.facts, replace(last.role, has_prolog=name in with_prolog))
    return entries


def record_for_folder(plan: FleetPlan, of_fleet: InstallRecord, awaiting_install: set[str]) -> InstallRecord:
    """The fleet's record, but with the folder's old entry for each node whose facts there stay behind or missing."""
    baselines = plan.known.baselines
    missing_or_old = baselines.from_record | baselines.behind()
    not_stored = (missing_or_old - plan.fresh.keys()) | awaiting_install
    entries = {name: entry for name, entry in of_fleet.nodes.items() if name not in not_stored}
    entries |= {name: entry for name, entry in baselines.folder.record.nodes.items() if name in not_stored}
    # A folder that lacks some facts cannot answer for the files that were made from them.
    slurm_files = _latest(
        [*baselines.folder.record.slurm_files, *(() if not_stored - awaiting_install else of_fleet.slurm_files)]
    )
    return replace(of_fleet, nodes=entries, slurm_files=slurm_files)


def _role(plan: FleetPlan, name: str, server: str | None) -> HostRole:
    known = plan.known
    host, last = known.hosts.get(name), known.baselines.entries.get(name)
    if last and last.facts and name not in known.inspected:
        return last.role
    was_controller = last is not None and last.role.is_controller and not known.slurm.has_slurm_conf
    return HostRole(
        host=host.name if host and host.name != name and not host.node_is_explicit else "",
        is_controller=was_controller or (host is not None and host.slurm.is_controller),
        is_server=name == server,
        has_own_files=plan.slurm is not None and known.reads_own_files(name),
        is_not_a_node=plan.slurm is not None and name in plan.slurm.not_nodes,
        has_prolog=name in plan.attempt.with_prolog_now,
    )


def _next_entry(last: NodeEntry | None, facts: Facts | None, role: HostRole) -> NodeEntry:
    if last is None:
        return NodeEntry(1, facts, role)
    if (last.facts, last.role) == (facts, role):
        return last
    superseded = last.superseded
    if last.facts and last.facts != facts:
        superseded = (*superseded, record.facts_key(last.facts))[-record.MAX_SUPERSEDED :]
    return NodeEntry(last.revision + 1, facts, role, superseded)
