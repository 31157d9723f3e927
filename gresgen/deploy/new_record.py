"""The records that a run leaves on its hosts and in the facts folder."""

from msgspec.structs import replace

from gresgen.deploy import record
from gresgen.deploy.fleet_plan import FleetPlan
from gresgen.deploy.known_fleet import KnownFleet
from gresgen.deploy.options import Consent
from gresgen.deploy.record import HostRole, InstallRecord, NodeEntry
from gresgen.errors import GresgenError
from gresgen.facts.schema import Facts
from gresgen.targets import boot, modprobe
from gresgen.targets.table import SCHEDULERS


def check_settings_are_given(known: KnownFleet, consent: Consent | None) -> None:
    """Refuse a run without settings where the last run had some, which is most often a forgotten -e.

    `consent` is None in a play that takes no gresgen_allow.
    """
    if known.site.data or (consent and "settings" in consent.allowed) or not _last_run_had_settings(known):
        return
    go_on = f". To go on without settings, {consent.how_to_allow(['settings'])}" if consent else ""
    raise GresgenError(
        "the last run had settings, and this one has none, so nothing was changed. Run the play from the folder that "
        f"has your gresgen.yml, or give the settings as gresgen_settings. If they are lost, {record.PATH} on a host "
        f"may have a copy{go_on}"
    )


def settings_changed(known: KnownFleet) -> bool:
    return _last_run(known).last_settings != record.settings_key(known.site.data)


def record_for_hosts(plan: FleetPlan, hosts_with_prolog: set[str]) -> InstallRecord:
    known = plan.known
    entries = dict(known.baselines.entries)
    gone = known.baselines.retired | known.names_given_up(plan.held)
    with_own_facts = {name: node for name, node in plan.rendering.fleet.nodes.items() if not node.hardware.is_borrowed}
    for name in gone - with_own_facts.keys():
        entries[name] = _next_entry(entries.get(name), None, HostRole())
    for name, node in with_own_facts.items():
        last = entries.get(name)
        if name not in plan.held:
            is_recorded = last and name in known.baselines.from_record and name not in plan.fresh
            facts = last.facts if last and is_recorded else record.shared_facts(node.facts, known.baselines.named_uuids)
            entries[name] = _next_entry(last, facts, _role(plan, name, name in hosts_with_prolog))
        elif last:
            entries[name] = _next_entry(last, last.facts, replace(last.role, has_prolog=name in hosts_with_prolog))
    key, before = record.settings_key(known.site.data), known.reference_record
    made_with = {name: before.made_with[name] for name in plan.held.keys() & before.made_with.keys()}
    made_with |= dict.fromkeys(plan.slurm.texts.managed - made_with.keys() if plan.slurm else (), key)
    revision = _last_run(known).settings_revision + int(settings_changed(known))
    cluster = known.slurm.cluster_name or before.cluster or known.baselines.folder_record.cluster
    return InstallRecord(entries, key, revision, made_with, before.settings | {key: known.site.data}, cluster)


def record_for_folder(plan: FleetPlan, for_hosts: InstallRecord, awaiting_install: set[str]) -> InstallRecord:
    """The hosts' record, but with the folder's old entry for each node whose facts there stay behind or missing."""
    baselines = plan.known.baselines
    missing_or_old = baselines.from_record | baselines.behind()
    collected = plan.fresh.keys() - plan.held.keys()
    not_stored = (missing_or_old - collected) | awaiting_install
    entries = {name: entry for name, entry in for_hosts.nodes.items() if name not in not_stored}
    entries |= {name: entry for name, entry in baselines.folder_record.nodes.items() if name in not_stored}
    return replace(for_hosts, nodes=entries)


def _last_run_had_settings(known: KnownFleet) -> bool:
    last = _last_run(known)
    if last.last_settings:
        return bool(last.settings[last.last_settings])
    # Release 0.1.0 left no record, but it installed these files only where settings asked for them.
    others = [target for name, target in SCHEDULERS.items() if name not in known.site.settings.targets]
    paths = [modprobe.PATH, f"{boot.UNITS}/{boot.MPS_UNIT}", *(boot.drop_in_path(each.daemon_unit) for each in others)]
    surveys = (report.inspection.before for report in known.reports.values() if report.inspection)
    return any(path in survey.files and survey.files[path].ours for survey in surveys for path in paths)


def _last_run(known: KnownFleet) -> InstallRecord:
    return max(known.records, key=lambda each: each.settings_revision)


def _role(plan: FleetPlan, name: str, has_prolog: bool) -> HostRole:
    known = plan.known
    report, last = known.reports.get(name), known.baselines.entries.get(name)
    if last and last.facts and not (report and report.inspection):
        return last.role
    was_controller = bool(last and last.role.is_controller) and not known.slurm.has_slurm_conf
    return HostRole(
        host=report.host if report and report.host != name and not report.name_is_explicit else "",
        is_controller=report in known.slurm.controllers or was_controller,
        has_own_files=bool(plan.slurm and plan.slurm.reads_own_files(name)),
        is_not_a_node=bool(plan.slurm and name in plan.slurm.not_nodes),
        has_prolog=has_prolog,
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
