"""How the hosts of a run make up a Slurm cluster: who is the controller, and whose files each node reads."""

import re
from collections.abc import Iterable

from gresgen.cluster.partitions import partitions_of
from gresgen.deploy.node_names import KnownNames, with_short_name
from gresgen.deploy.run_state import HostReport, RunState
from gresgen.deploy.slurm_copies import SlurmCopies, SlurmCopy, copy_in_output_folder
from gresgen.normalize.model import Fleet


class SlurmSite:
    """`reference` is the copy that speaks for the cluster: the controller's, if that is in the run."""

    def __init__(self, state: RunState, reports: list[HostReport], dest: str | None) -> None:
        copies = SlurmCopies(state)
        inspected = [(report, report.inspection) for report in reports if report.inspection]
        own = {report.host: copies.in_own_folder(inspection) for report, inspection in inspected}
        sent = {report.host: copies.from_controller(inspection) for report, inspection in inspected}
        with_slurm_conf = {copy for copy in (*own.values(), *sent.values()) if copy and copy.has_slurm_conf}
        self.has_slurm_conf = bool(with_slurm_conf)
        self._controller_names = KnownNames()
        self._controller_names.add(name for copy in with_slurm_conf for name in _controllers_in(copy))
        self.controllers = [
            report for report, _ in inspected if own[report.host].has_slurm_conf and self._is_named(report)
        ]
        # For each host whose daemons read the files that the role installs there, those files.
        self.own_copy: dict[str, SlurmCopy] = {}
        for report, inspection in inspected:
            copy = own[report.host]
            reads_its_folder = sent[report.host] is None and (copy.has_slurm_conf or not self.has_slurm_conf)
            if (report in self.controllers and dest) or (
                inspection.paths.paths["slurm"] and (reads_its_folder or report in self.controllers)
            ):
                self.own_copy[report.host] = copy
                copy.hosts.append(report)
        candidates = [
            *(own[report.host] for report in self.controllers),
            *sorted(dict.fromkeys(self.own_copy.values()), key=lambda copy: (not copy.is_ours, -len(copy.hosts))),
            *filter(None, sent.values()),
            *([copy_in_output_folder(dest)] if dest else []),
        ]
        self.reference = next(
            (copy for copy in candidates if copy.texts), SlurmCopy("/etc/slurm", "/etc/slurm/nodes.conf", {}, {})
        )

    def _is_named(self, report: HostReport) -> bool:
        return self.is_controller_name(filter(None, (report.host, report.node, report.hostname)))

    def is_controller_name(self, names: Iterable[str]) -> bool:
        """Whether SlurmctldHost names one of these hosts."""
        return any(self._controller_names.find(with_short_name(name)) for name in names)

    @property
    def is_configless(self) -> bool:
        return "enable_configless" in self.reference.installed.slurm_conf.value("slurmctldparameters").lower()

    def add_known_names(self, by_site: KnownNames, by_us: KnownNames) -> None:
        """Add the nodes of the installed files, by who wrote their lines."""
        copy, view = self.reference, self.reference.installed
        for line in view.slurm_conf.node_lines:
            names = by_site if copy.is_foreign(line.place.source.path) else by_us
            lists = line.lists_by_node()
            names.add(line.names)
            for key in ("nodehostname", "nodeaddr"):
                names.add_aliases({alias: name for name, alias in lists.get(key, {}).items()})
        if not view.slurm_conf.node_lines:
            for listed, _ in view.gres_conf.blocks.values():
                (by_site if copy.is_foreign(copy.gres_path) else by_us).add(listed)

    def hosts_that_run_no_jobs(self, reports: list[HostReport], fleet: Fleet) -> set[str]:
        """The login hosts and controllers with GPUs that neither Slurm's files nor the settings call nodes."""
        conf = self.reference.installed.slurm_conf
        with_gpus = {name for hardware, names in fleet.classes.items() if hardware.is_gpu_node for name in names}
        found = set()
        for report in reports if self.reference.has_slurm_conf else []:
            if report.inspection and report.node in with_gpus and report.node not in conf.line_of:
                survey = report.inspection.before
                is_login_host = survey.has_slurm_client and not survey.has_slurmd
                only_controls = report in self.controllers and not survey.runs_slurmd and len(with_gpus) > 1
                if (is_login_host or only_controls) and not fleet.site.is_overridden(report.node, "targets"):
                    found.add(report.node)
        return found.difference(*(partition.listed for partition in partitions_of(conf))) if found else found


def _controllers_in(copy: SlurmCopy) -> list[str]:
    """The names and addresses in lines such as SlurmctldHost=head(10.0.0.1)."""
    lines = copy.installed.slurm_conf.lines_with("slurmctldhost", "controlmachine", "backupcontroller", "controladdr")
    return [name for line in lines for name in re.findall(r"[^(),]+", line.value)]
