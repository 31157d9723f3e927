"""The records that a run leaves on its hosts and in the facts folder."""

from msgspec.structs import replace

from gresgen.facts.schema import Facts
from gresgen.plan.install.fleet import FleetPlan
from gresgen.plan.state import record
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.record import HostRole, InstallRecord, NodeEntry


def settings_changed(known: KnownFleet) -> bool:
    return known.last_run.last_settings != record.settings_key(known.site.data)


def record_for_hosts(plan: FleetPlan) -> InstallRecord:
    known, before = plan.known, plan.known.record
    key = record.settings_key(known.site.data)
    made_with = dict.fromkeys(plan.slurm.texts.managed if plan.slurm else (), key)
    made_with |= {name: before.made_with[name] for name in plan.holds.keys() & before.made_with.keys()}
    return InstallRecord(
        nodes=_entries(plan),
        last_settings=key,
        settings_revision=known.last_run.settings_revision + int(settings_changed(known)),
        made_with=made_with,
        settings=before.settings | {key: known.site.data},
        cluster=known.reference.cluster_name or before.cluster or known.baselines.folder.record.cluster,
    )


def _entries(plan: FleetPlan) -> dict[str, NodeEntry]:
    baselines, with_prolog = plan.known.baselines, plan.attempt.with_prolog_now
    entries = dict(baselines.entries)
    with_own_facts = {name: node for name, node in plan.attempt.fleet.nodes.items() if not node.hardware.is_borrowed}
    for name in plan.attempt.gone - with_own_facts.keys():
        entries[name] = _next_entry(entries.get(name), None, HostRole())
    for name, node in with_own_facts.items():
        last = entries.get(name)
        if name not in plan.holds:
            is_recorded = name in baselines.from_record and name not in plan.fresh
            facts = last.facts if last and is_recorded else record.shared_facts(node.facts, baselines.named_uuids)
            entries[name] = _next_entry(last, facts, _role(plan, name))
        elif last:
            entries[name] = _next_entry(last, last.facts, replace(last.role, has_prolog=name in with_prolog))
    return entries


def record_for_folder(plan: FleetPlan, for_hosts: InstallRecord, awaiting_install: set[str]) -> InstallRecord:
    """The hosts' record, but with the folder's old entry for each node whose facts there stay behind or missing."""
    baselines = plan.known.baselines
    missing_or_old = baselines.from_record | baselines.behind()
    not_stored = (missing_or_old - plan.fresh.keys()) | awaiting_install
    entries = {name: entry for name, entry in for_hosts.nodes.items() if name not in not_stored}
    entries |= {name: entry for name, entry in baselines.folder.record.nodes.items() if name in not_stored}
    return replace(for_hosts, nodes=entries)


def _role(plan: FleetPlan, name: str) -> HostRole:
    known = plan.known
    host, last = known.hosts.get(name), known.baselines.entries.get(name)
    if last and last.facts and name not in known.inspected:
        return last.role
    was_controller = last is not None and last.role.is_controller and not known.slurm.has_slurm_conf
    return HostRole(
        host=host.name if host and host.name != name and not host.node_is_explicit else "",
        is_controller=was_controller or (host is not None and host.slurm.is_controller),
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
