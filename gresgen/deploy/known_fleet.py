"""All that a run knows before it plans: its hosts under their node names, their Slurm files, records and baselines."""

import contextlib
import functools
from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from gresgen.common import gpu_map
from gresgen.deploy import record
from gresgen.deploy.baselines import Baselines, FactsFolder, read_record_copy
from gresgen.deploy.node_names import KnownNames, drop_shared_hostnames, node_name
from gresgen.deploy.options import option_digest, site_from
from gresgen.deploy.record import InstallRecord
from gresgen.deploy.run_state import HostReport, Inspection, RunState
from gresgen.deploy.slurm_site import SlurmSite
from gresgen.errors import GresgenError, printable
from gresgen.facts.network import with_nics_up
from gresgen.facts.schema import Facts, GpuFacts, Network, empty_facts
from gresgen.targets.table import SCHEDULERS
from gresgen.util import hostlist


class KnownFleet:
    """`reports` are those of the hosts that answered. Without `facts_dir` or `dest`, that folder is not read."""

    def __init__(
        self,
        state: RunState,
        reports: list[HostReport],
        settings: object,
        facts_dir: str | None,
        dest: str | None = None,
    ) -> None:
        _check_one_set_of_settings(reports, settings)
        self.state, self.site, self.dest = state, site_from(settings), dest
        self.warnings: list[str] = []
        drop_shared_hostnames(reports)
        self.slurm = SlurmSite(state, reports, dest, self.site.has_nodes_conf)
        folder, folder_record = FactsFolder(facts_dir), read_record_copy(facts_dir, self.warnings)
        self.output_record = read_record_copy(dest, self.warnings)
        self._decode = functools.cache(self._decode_record)
        self.host_records = {report.host: self._record_on(report) for report in reports}
        self.records = [
            *{id(each): each for each in self.host_records.values()}.values(),
            self.output_record,
            folder_record,
        ]
        self._name_nodes(reports, folder)
        self.reports = {report.node: report for report in reports}
        self._check_same_cluster(folder, folder_record)
        self.baselines = Baselines(folder, folder_record, self._records_of_this_cluster(folder), self.site)
        # For a node that an earlier release stored under the inventory's name, that name.
        self.former_names = {
            report.node: report.host
            for report in reports
            if report.host in self.baselines.facts and report.host not in self.reports and not report.name_is_explicit
        }

    @property
    def reference_record(self) -> InstallRecord:
        """The record beside the Slurm files that speak for the cluster."""
        hosts = self.slurm.reference.hosts or self.slurm.controllers or self.reports.values()
        return next((each for report in hosts if (each := self.host_records[report.host]).nodes), self.output_record)

    def names_given_up(self, held: Collection[str]) -> set[str]:
        """The former names that this run drops. A node that is held back keeps the lines under its former name."""
        return {former for name, former in self.former_names.items() if name not in held}

    def baseline_of(self, name: str) -> Facts | None:
        """The facts that a node's fresh ones must not fall below."""
        stored_as = name if name in self.baselines.facts else self.former_names.get(name, name)
        report = self.reports.get(name)
        if not (report and report.inspection and stored_as in self.baselines.from_record):
            return self.baselines.to_compare_with(stored_as, name, {})
        facts = self.baselines.to_compare_with(stored_as, name, self._mapped_uuids(report.inspection))
        return facts and replace(facts, network=self._mapped_network(report, report.inspection))

    def facts_in_map(self, name: str) -> Facts | None:
        """The GPUs in a node's installed map. That is all the baseline that a host of release 0.1.0 has."""
        inspection = self.reports[name].inspection
        rows = self._map_rows(inspection) if inspection else []
        gpus = tuple(GpuFacts(pci=row["pci"], vendor=row["vendor"], uuid=row["uuid"]) for row in rows)
        return replace(empty_facts(name), gpus=gpus) if gpus else None

    def _mapped_uuids(self, inspection: Inspection) -> dict[str, str]:
        return {row["pci"]: row["uuid"] for row in self._map_rows(inspection) if row["uuid"] != gpu_map.UNKNOWN}

    def _mapped_network(self, report: HostReport, inspection: Inspection) -> Network | None:
        """A record has no NICs, so these are the node's present ones. Those in its map were up when it was made."""
        mapped = {address for row in self._map_rows(inspection) for address in row["nics"].split(",")}
        with contextlib.suppress(GresgenError):
            return with_nics_up(report.facts().network, mapped) if mapped - {gpu_map.UNKNOWN} else None
        return None

    def _map_rows(self, inspection: Inspection) -> list[dict[str, str]]:
        try:
            return gpu_map.parse(self.state.installed_text(inspection.before, gpu_map.PATH) or "")
        except ValueError:
            return []

    def _check_same_cluster(self, folder: FactsFolder, folder_record: InstallRecord) -> None:
        """Refuse another cluster's facts folder, whose nodes would join this one. A renamed cluster passes."""
        theirs = folder_record.cluster
        if theirs and self.slurm.cluster_name not in ("", theirs) and self.reference_record.cluster != theirs:
            raise GresgenError(
                printable(
                    f"{folder.path} holds the facts of the cluster {theirs}, and these hosts belong to "
                    f"{self.slurm.cluster_name}, so nothing was changed. Give each cluster its own gresgen_facts_dir"
                )
            )

    def _record_on(self, report: HostReport) -> InstallRecord:
        file = report.inspection.before.files.get(record.PATH) if report.inspection else None
        found = self._decode(file.digest) if file else InstallRecord()
        if isinstance(found, InstallRecord):
            return found
        self.warnings.append(f"{found}. It is ignored, and gresgen.gpu.site writes it anew")
        return InstallRecord()

    def _decode_record(self, digest: str) -> InstallRecord | GresgenError:
        try:
            return record.decode(self.state.text(digest), f"a host's {record.PATH}")
        except GresgenError as error:
            return error

    def _records_of_this_cluster(self, folder: FactsFolder) -> list[InstallRecord]:
        """The hosts' records, the controllers' first. A host from another cluster must not bring its nodes."""
        trusted = [each for report in self.slurm.controllers if (each := self.host_records[report.host]).nodes]
        others = self.records[:-1]
        if trusted:
            known = {*self.reports, *folder.facts}.union(*(each.nodes for each in trusted))
            others = [InstallRecord({name: each.nodes[name] for name in each.nodes.keys() & known}) for each in others]
        return trusted + others

    def _name_nodes(self, reports: list[HostReport], folder: FactsFolder) -> None:
        entries = record.latest_entries(self.records)
        by_site, by_us = KnownNames(), KnownNames()
        by_us.add([*folder.facts, *folder.damaged, *(name for name, entry in entries.items() if entry.facts)])
        self.slurm.add_known_names(by_site, by_us)
        self._add_names_from_other_schedulers(reports, by_site)
        earlier = {entry.role.host: name for name, entry in entries.items() if entry.facts and entry.role.host}
        for report in reports:
            report.node = node_name(report, by_site, by_us, earlier.get(report.host))
        for node, count in Counter(report.node for report in reports).items():
            if count > 1:
                hosts = hostlist.fold(report.host for report in reports if report.node == node)
                raise GresgenError(
                    printable(
                        f"the hosts {hosts} all have the node name {node}, so nothing was changed. If they are one "
                        "machine, list it once in the inventory. Otherwise give each its own gresgen_node_name"
                    )
                )

    def _add_names_from_other_schedulers(self, reports: list[HostReport], by_site: KnownNames) -> None:
        listings = {}
        for report, inspection in ((report, report.inspection) for report in reports if report.inspection):
            survey = inspection.before
            for target in map(SCHEDULERS.__getitem__, self.site.for_node(report.node).targets):
                if target.own_name:
                    text = self.state.installed_text(survey, target.own_name_file)
                    report.daemons_name = target.own_name(text or "", report.hostname)
                for place in target.locations:
                    for path in survey.merge_paths.get(inspection.paths.path(place) or "", []):
                        if place.node_names and path in survey.files:
                            listings[survey.files[path].digest] = place.node_names
        for digest, node_names in listings.items():
            by_site.add(node_names(self.state.text(digest)))


def _check_one_set_of_settings(reports: list[HostReport], settings: object) -> None:
    ours = option_digest(settings)
    if others := [
        report.host for report in reports if not report.planned and report.settings_digest not in (None, ours)
    ]:
        raise GresgenError(
            f"gresgen_settings differs on {hostlist.fold(others)}, so nothing was changed. The hosts share their "
            "scheduler's files, so set it once for all of them, and put what differs under `overrides`"
        )
