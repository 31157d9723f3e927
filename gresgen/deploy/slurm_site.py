"""How the hosts of a run make up a Slurm cluster: who is the controller, and whose files each node reads."""

import re
from collections.abc import Collection, Iterable

from gresgen.cluster.cuda_order import PROLOG
from gresgen.cluster.partitions import partitions_of
from gresgen.deploy.node_names import KnownNames
from gresgen.deploy.run_state import HostReport, RunState
from gresgen.deploy.slurm_copies import SlurmCopies, SlurmCopy, copy_in_output_folder
from gresgen.normalize.model import Fleet


class SlurmSite:
    """`reference` is the copy that speaks for the cluster: the controller's, if that is in the run."""

    def __init__(
        self, state: RunState, reports: list[HostReport], dest: str | None, has_nodes_conf: bool = True
    ) -> None:
        copies = SlurmCopies(state, has_nodes_conf)
        inspected = [(report, report.inspection) for report in reports if report.inspection]
        own = {report.host: copies.in_own_folder(inspection) for report, inspection in inspected}
        sent = {report.host: copies.from_controller(inspection) for report, inspection in inspected}
        self._own, self._sent = own, sent
        self.spank_plugins = sorted({name for _, inspection in inspected for name in inspection.before.spank_plugins})
        # Jobs inherit from the host that they are submitted on, which may be any of them.
        self.login_sets_order = bool(inspected) and all(each.before.login_sets_order for _, each in inspected)
        self._ordering_prologs = {path for _, each in inspected for path in each.before.prologs_that_set_order}
        self.has_slurm_conf = any(copy and copy.has_slurm_conf for copy in (*own.values(), *sent.values()))
        listed = (
            names for copy in dict.fromkeys((*own.values(), *sent.values())) if copy for names in _controllers_in(copy)
        )
        # The hosts of this run that are controllers, and the spellings of each controller that is not in it.
        self.controllers: list[HostReport] = []
        self._absent: list[tuple[bool, tuple[str, ...]]] = []
        self._find_controllers(
            list(dict.fromkeys(listed)), [each for each, _ in inspected if own[each.host].has_slurm_conf]
        )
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
            *([copy_in_output_folder(dest, has_nodes_conf)] if dest else []),
        ]
        self.reference = next(
            (copy for copy in candidates if copy.texts), SlurmCopy("/etc/slurm", "/etc/slurm/nodes.conf", {}, {})
        )

    def _find_controllers(self, listed: list[tuple[bool, tuple[str, ...]]], reports: list[HostReport]) -> None:
        for is_primary, spellings in listed:
            names = _known_as(spellings)
            found = next((each for each in reports if _is_among(names, (each.host, each.node, each.hostname))), None)
            if found is None:
                self._absent.append((is_primary, spellings))
            elif found not in self.controllers:
                self.controllers.append(found)
        # SlurmctldHost may be a name that only DNS knows. The host that runs the daemon then stands for it.
        for report in reports:
            if (
                self._absent
                and report.inspection
                and report.inspection.before.runs_slurmctld
                and report not in self.controllers
            ):
                self.controllers.append(report)
                del self._absent[0]

    def copy_on(self, report: HostReport) -> SlurmCopy | None:
        """The files on a host that its daemons last read: its own, or those that the controller sent it."""
        own, sent = self._own.get(report.host), self._sent.get(report.host)
        return own if own and own.has_slurm_conf and (sent is None or report in self.controllers) else sent

    def copy_read_by(self, report: HostReport) -> SlurmCopy | None:
        """The files that a host's daemons read when they next start; None if the run has not seen them."""
        copy = self.copy_on(report)
        if copy is None:
            return self.reference if self.is_configless else None
        return self.reference if self.controllers and copy is self._sent[report.host] else copy

    def prolog_sets_order(self, path: str, report: HostReport | None = None) -> bool:
        """Whether this TaskProlog sets CUDA_DEVICE_ORDER on a host. If that host cannot tell, the others do."""
        if report and report.inspection and self.copy_on(report):
            return path == PROLOG or path in report.inspection.before.prologs_that_set_order
        return path == PROLOG or path in self._ordering_prologs

    def absent_controllers(self, known_hosts: Collection[str]) -> list[str]:
        """The controllers that are not in this run. A backup counts only if it is among the known hosts."""
        return [
            spellings[0]
            for is_primary, spellings in self._absent
            if is_primary or _is_among(_known_as(spellings), known_hosts)
        ]

    @property
    def cluster_name(self) -> str:
        return self.reference.installed.slurm_conf.value("clustername").lower()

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


def _controllers_in(copy: SlurmCopy) -> list[tuple[bool, tuple[str, ...]]]:
    """For each line such as SlurmctldHost=head(10.0.0.1): whether it is the primary's, and its name and address."""
    if not copy.has_slurm_conf:
        return []
    lines = copy.installed.slurm_conf.lines_with("slurmctldhost", "controlmachine", "backupcontroller")
    return [(line is lines[0], tuple(re.findall(r"[^(),]+", line.value)) or ("",)) for line in lines]


def _known_as(spellings: Iterable[str]) -> KnownNames:
    names = KnownNames()
    names.add(spellings)
    return names


def _is_among(names: KnownNames, hosts: Iterable[str | None]) -> bool:
    return names.find(hosts) is not None
