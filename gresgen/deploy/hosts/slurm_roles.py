"""How the hosts of a run make up a Slurm cluster: who is the controller, and whose files each node reads."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from gresgen.deploy.hosts.node_names import KnownNames
from gresgen.deploy.hosts.run_state import HostReport, Inspection, RunState
from gresgen.node.shared.slurm_host import CONFIGLESS_CACHE
from gresgen.plan.state.host import SlurmCluster, SlurmRole
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.targets import slurm


class _ListedController(NamedTuple):
    """A line such as SlurmctldHost=head(10.0.0.1)."""

    is_primary: bool
    # Its name, and its address if it has one.
    spellings: tuple[str, ...]

    def is_among(self, hosts: Iterable[str | None]) -> bool:
        return KnownNames(set(self.spellings)).find(hosts) is not None


class SlurmRoles(NamedTuple):
    # By the inventory's names.
    by_host: Mapping[str, SlurmRole]
    reference: SlurmCopy
    has_slurm_conf: bool
    controllers: list[str]
    absent: list[_ListedController]

    def cluster(self, known_hosts: Collection[str]) -> SlurmCluster:
        absent = (each.spellings[0] for each in self.absent if each.is_primary or each.is_among(known_hosts))
        return SlurmCluster(
            reference=self.reference,
            has_slurm_conf=self.has_slurm_conf,
            controllers=tuple(self.controllers),
            absent_controllers=tuple(absent),
        )


def find_roles(
    state: RunState,
    reports: list[HostReport],
    in_output_folder: SlurmCopy | None,
    has_nodes_conf: bool,
    recorded_as_configless: Collection[str],
) -> SlurmRoles:
    """Without `has_nodes_conf` the site keeps its node lines, and a nodes.conf is one more file of the site's."""
    inspections = {report.host: report.inspection for report in reports if report.inspection}
    copies = _Copies(state, has_nodes_conf, {})
    in_folder = {host: copies.in_own_folder(inspection) for host, inspection in inspections.items()}
    sent = {host: copy for host, inspection in inspections.items() if (copy := copies.from_controller(inspection))}
    with_slurm_conf = [copy for copy in dict.fromkeys((*in_folder.values(), *sent.values())) if copy.has_slurm_conf]
    candidates = [report for report in reports if report.inspection and in_folder[report.host].has_slurm_conf]
    controllers, absent = _find_controllers(with_slurm_conf, candidates)

    def is_own(host: str) -> bool:
        gets_files = bool(inspections[host].paths.paths["slurm"])
        if host in controllers:
            # Another role may bring it the output folder's files.
            return gets_files or in_output_folder is not None
        is_of_new_cluster = not with_slurm_conf and host not in recorded_as_configless
        return gets_files and host not in sent and (in_folder[host].has_slurm_conf or is_of_new_cluster)

    own = {host: in_folder[host] for host in filter(is_own, in_folder)}
    reference = _reference([in_folder[host] for host in controllers], own.values(), [*sent.values(), in_output_folder])
    by_host = {}
    for host, copy in in_folder.items():
        read = _files_read(copy, None if host in controllers else sent.get(host), reference, bool(controllers))
        by_host[host] = SlurmRole(host in controllers, own.get(host), *read)
    return SlurmRoles(by_host, reference, bool(with_slurm_conf), controllers, absent)


def _files_read(
    in_folder: SlurmCopy, sent: SlurmCopy | None, reference: SlurmCopy, has_controller: bool
) -> tuple[SlurmCopy | None, SlurmCopy | None]:
    """The files that a host's daemons last read, and those that they read at their next start."""
    if sent:
        return sent, reference if has_controller else sent
    if in_folder.has_slurm_conf:
        return in_folder, in_folder
    return None, reference if reference.is_configless else None


def _reference(of_controllers: list[SlurmCopy], own: Iterable[SlurmCopy], others: list[SlurmCopy | None]) -> SlurmCopy:
    """The copy that speaks for the cluster. Among the nodes' own, ours come first, and then the commonest."""
    counts = Counter(own)
    of_nodes = sorted(counts, key=lambda copy: (not copy.is_ours, -counts[copy]))
    found = (copy for copy in (*of_controllers, *of_nodes, *others) if copy and copy.texts)
    return next(found, SlurmCopy("/etc/slurm", "/etc/slurm/nodes.conf", {}))


def _find_controllers(copies: list[SlurmCopy], reports: list[HostReport]) -> tuple[list[str], list[_ListedController]]:
    """The hosts that are controllers, and the controllers that are not among these hosts."""
    controllers: dict[str, None] = {}
    absent = []
    for listed in dict.fromkeys(each for copy in copies for each in _listed_in(copy)):
        names = KnownNames(set(listed.spellings))
        if found := next((each for each in reports if names.find((each.host, each.node, each.hostname))), None):
            controllers[found.host] = None
        else:
            absent.append(listed)
    # SlurmctldHost may be a name that only DNS knows. The host that runs the daemon then stands for it.
    running = (each.host for each in reports if each.inspection and each.inspection.before.runs_slurmctld)
    stand_ins = [host for host in running if host not in controllers][: len(absent)]
    return [*controllers, *stand_ins], absent[len(stand_ins) :]


def _listed_in(copy: SlurmCopy) -> list[_ListedController]:
    lines = copy.slurm_conf.lines_with("slurmctldhost", "controlmachine", "backupcontroller")
    return [_ListedController(line is lines[0], tuple(re.findall(r"[^(),]+", line.value)) or ("",)) for line in lines]


class _Copies(NamedTuple):
    """Makes the copies, and shares one among the hosts that have the same files."""

    state: RunState
    has_nodes_conf: bool
    made: dict[object, SlurmCopy]

    def in_own_folder(self, inspection: Inspection) -> SlurmCopy:
        paths = inspection.paths
        return self._copy(inspection, paths.slurm_folder, paths.path(slurm.NODES_CONF))

    def from_controller(self, inspection: Inspection) -> SlurmCopy | None:
        """The files that a configless slurmd last got from the controller, if this host has any."""
        if f"{CONFIGLESS_CACHE}/slurm.conf" not in inspection.before.files:
            return None
        return self._copy(inspection, CONFIGLESS_CACHE, f"{CONFIGLESS_CACHE}/nodes.conf")

    def _copy(self, inspection: Inspection, folder: str, nodes_path: str | None) -> SlurmCopy:
        survey, nodes_path = inspection.before, nodes_path if self.has_nodes_conf else None
        in_cache = folder == CONFIGLESS_CACHE
        real = {path: to for path, to in survey.slurm_paths.items() if path.startswith(CONFIGLESS_CACHE) == in_cache}
        digests = {path: survey.files[path].digest for path in sorted(real) if path in survey.files}
        ours = {real[path]: path for path in (f"{folder}/gres.conf", nodes_path) if path and path in real}
        links = {path: ours[to] for path, to in sorted(real.items()) if ours.get(to, path) != path}
        key = (folder, nodes_path, *digests.items(), *links.items())
        if key not in self.made:
            texts = {path: self.state.text(digest) for path, digest in digests.items()}
            self.made[key] = SlurmCopy(folder, nodes_path, texts, links)
        return self.made[key]
