"""Read all that a plan needs to know, from the hosts' reports and from the folders on this machine."""

import functools
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from gresgen.deploy.hosts.loaded_note import loaded_files
from gresgen.deploy.hosts.node_names import name_nodes, without_shared_hostnames
from gresgen.deploy.hosts.run_state import NOT_INSPECTED, HostReport, RunState
from gresgen.deploy.hosts.slurm_roles import find_roles
from gresgen.deploy.options import option_digest, site_from
from gresgen.deploy.records import approved_lines, folders
from gresgen.deploy.records.unrecorded import record_from_files
from gresgen.errors import GresgenError, printable
from gresgen.facts.schema import Facts
from gresgen.plan.loaded import with_what_is_owed
from gresgen.plan.state import host_part, record
from gresgen.plan.state.baselines import FactsFolder, choose_baselines
from gresgen.plan.state.host import Host, PlayHosts, SlurmRole
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.known_records import choose_record, last_runs
from gresgen.plan.state.record import InstallRecord
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.util.hostlist import fold


def read_fleet(
    state: RunState,
    reports: list[HostReport],
    play: PlayHosts,
    settings: object,
    facts_dir: str | None,
    output_folder: str | None = None,
) -> KnownFleet:
    """`reports` are those of the hosts that answered. A folder that is None is not read."""
    _check_one_set_of_settings(reports, settings)
    site, reports = site_from(settings), without_shared_hostnames(reports)
    warnings: list[str] = []
    folder = FactsFolder() if facts_dir is None else folders.read_facts_folder(facts_dir, warnings)
    output_record = folders.read_record_copy(output_folder, warnings) if output_folder else InstallRecord()
    installs_nodes_conf = site.has_nodes_conf and not site.has_other_tool
    in_output_folder = folders.read_slurm_files(output_folder, installs_nodes_conf) if output_folder else None
    record_on = _records_on_hosts(state, reports, warnings)
    configless = {host for host, its_record in record_on.items() if host_part.says_configless(its_record)}
    roles = find_roles(state, reports, in_output_folder, installs_nodes_conf, configless)
    installed = [*{id(each): each for each in record_on.values()}.values(), output_record]
    entries = record.latest_entries([*installed, folder.record])
    node_of = name_nodes(state, reports, site, roles.reference, {*folder.facts, *folder.damaged}, entries)
    hosts = {
        node_of[report.host]: _host(
            report, node_of[report.host], record_on[report.host], roles.by_host.get(report.host)
        )
        for report in reports
    }
    loaded = {
        node_of[report.host]: files
        for report in reports
        if report.inspection and (files := loaded_files(state, report.inspection, roles.by_host[report.host]))
    }
    hosts = with_what_is_owed(hosts, loaded, site)
    from_files = record_from_files(roles.reference, hosts.values(), site)
    of_controllers = [record_on[name] for name in roles.controllers if record_on[name].nodes]
    baselines = choose_baselines(folder, _of_this_cluster(of_controllers, installed, [*hosts, *folder.facts]), site)
    slurm = roles.cluster([*play.inventory, *baselines.facts])
    chosen = choose_record(hosts.values(), slurm, folder.record, output_record if output_folder else None, from_files)
    _check_same_cluster(folder, roles.reference, installed)
    return KnownFleet(
        site=site,
        play=play,
        hosts=hosts,
        slurm=slurm,
        baselines=baselines,
        record=chosen.record,
        last_runs=last_runs([from_files, *installed, folder.record]),
        is_partial=chosen.is_partial,
        output_folder=output_folder,
        output_record=output_record,
        approved=approved_lines.read(facts_dir) if facts_dir and site.has_other_tool else None,
        text_of=state.text,
        warnings=tuple(warnings),
    )


def _host(report: HostReport, node: str, its_record: InstallRecord, role: SlurmRole | None) -> Host:
    inspection = report.inspection or NOT_INSPECTED
    facts: Facts | GresgenError
    try:
        facts = report.facts(node)
    except GresgenError as error:
        facts = error
    return Host(
        name=report.host,
        node=node,
        node_is_explicit=report.name_is_explicit,
        facts=facts,
        is_inspected=report.inspection is not None,
        paths=inspection.paths,
        before=inspection.before,
        # OpenPBS is asked only at the first visit.
        now=replace(inspection.after, openpbs=inspection.before.openpbs) if inspection.after else inspection.before,
        record=its_record,
        slurm=role or SlurmRole(),
        was_planned=report.planned,
        was_changed=inspection.after is not None,
        failure=report.failure,
        service=report.service,
    )


def _records_on_hosts(state: RunState, reports: list[HostReport], warnings: list[str]) -> Mapping[str, InstallRecord]:
    """By the inventory's names. Hosts with the same record share one."""

    @functools.cache
    def decode(digest: str | None) -> InstallRecord:
        try:
            if digest:
                return record.decode(state.text(digest), f"a host's {record.PATH}")
        except GresgenError as error:
            warnings.append(folders.about_damaged_record(error))
        return InstallRecord()

    files = {report.host: (report.inspection or NOT_INSPECTED).before.files.get(record.PATH) for report in reports}
    return {host: decode(file.digest if file else None) for host, file in files.items()}


def _of_this_cluster(
    of_controllers: list[InstallRecord], installed: list[InstallRecord], known_nodes: Iterable[str]
) -> list[InstallRecord]:
    """The records, the controllers' first. A host from another cluster must not bring its nodes."""
    if not of_controllers:
        return installed
    known = set(known_nodes).union(*(each.nodes for each in of_controllers))
    others = [
        each
        if each.cluster and each.cluster == of_controllers[0].cluster
        else InstallRecord({name: entry for name, entry in each.nodes.items() if name in known})
        for each in installed
    ]
    return of_controllers + others


def _check_same_cluster(folder: FactsFolder, reference: SlurmCopy, installed: list[InstallRecord]) -> None:
    """Refuse another cluster's facts folder, whose nodes would join this one. A renamed cluster passes."""
    theirs = folder.record.cluster
    if theirs and reference.cluster_name not in ("", theirs) and all(each.cluster != theirs for each in installed):
        raise GresgenError(
            printable(
                f"{folder.path} holds the facts of the cluster {theirs}, and these hosts belong to "
                f"{reference.cluster_name}, so nothing was changed. Give each cluster its own gresgen_facts_dir"
            )
        )


def _check_one_set_of_settings(reports: list[HostReport], settings: object) -> None:
    ours = option_digest(settings)
    if others := [each.host for each in reports if not each.planned and each.settings_digest not in (None, ours)]:
        raise GresgenError(
            f"gresgen_settings differs on {fold(others)}, so nothing was changed. The hosts share their "
            "scheduler's files, so set it once for all of them, and put what differs under `overrides`"
        )
