"""Find the name under which its scheduler knows a host, which the inventory may spell otherwise."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gresgen.deploy.hosts.run_state import NOT_INSPECTED, HostReport, RunState
from gresgen.errors import GresgenError, printable
from gresgen.plan.state.record import NodeEntry
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.settings.site import Site
from gresgen.targets.table import SCHEDULERS
from gresgen.util.host_names import HostNames, is_address, is_same_host, short_name
from gresgen.util.hostlist import fold


@dataclass(frozen=True)
class KnownNames:
    """The nodes that a scheduler's files name, with the host names and addresses that they give for them."""

    names: set[str]
    # Pairs of another name or an address, and the node.
    aliases: Sequence[tuple[str, str]] = ()

    @functools.cached_property
    def _index(self) -> tuple[HostNames, dict[str, set[str]]]:
        """Every spelling, and the nodes that each stands for. Made at the first look-up, which few fleets need."""
        nodes = {name: {name} for name in self.names}
        for alias, name in self.aliases:
            nodes.setdefault(alias, set()).add(name)
        return HostNames(nodes), nodes

    def find(self, host_names: Iterable[str | None]) -> str | None:
        """The node that the first of these names means, if it means just one.

        A daemon goes by its host's short name too, so the domain in which a host was reached does not count.
        """
        for name in filter(None, host_names):
            for spelling in (name, short_name(name)):
                if spelling in self.names:
                    return spelling
                spellings, nodes = self._index
                found = {node for each in spellings.matching(spelling) for node in nodes[each]}
                if len(found) == 1:
                    return found.pop()
        return None


def without_shared_hostnames(reports: list[HostReport]) -> list[HostReport]:
    """Forget a short host name that several hosts report, as images on one machine or hosts of two domains do."""
    counts = Counter(short_name(report.hostname or "") for report in reports)
    return [each if counts[short_name(each.hostname or "")] == 1 else replace(each, hostname=None) for each in reports]


def name_nodes(
    state: RunState,
    reports: list[HostReport],
    site: Site,
    reference: SlurmCopy,
    in_facts_folder: set[str],
    entries: Mapping[str, NodeEntry],
) -> dict[str, str]:
    """Each host's node name, by the inventory's name."""
    recorded = {name: entry.role.host for name, entry in entries.items() if entry.facts}
    earlier = {host: name for name, host in recorded.items() if host}
    sites_lines, our_lines = (_names_in_slurm_files(reference, is_foreign) for is_foreign in (True, False))
    by_site = KnownNames(sites_lines.names | _names_in_other_schedulers(state, reports, site), sites_lines.aliases)
    by_us = KnownNames(our_lines.names.union(in_facts_folder, recorded), our_lines.aliases)
    node_of = {}
    for report in reports:
        given = report.node if report.name_is_explicit else _daemons_name(state, report, site)
        node_of[report.host] = given or _node_name(report, by_site, by_us, earlier.get(report.host))
    for node, count in Counter(node_of.values()).items():
        if count > 1:
            raise GresgenError(
                printable(
                    f"the hosts {fold(host for host in node_of if node_of[host] == node)} all have the node name "
                    f"{node}, so nothing was changed. If they are one machine, list it once in the inventory. "
                    "Otherwise give each its own gresgen_node_name"
                )
            )
    return node_of


def _names_in_slurm_files(copy: SlurmCopy, is_foreign: bool) -> KnownNames:
    """The nodes on the site's lines, or on ours."""
    lines = [line for line in copy.slurm_conf.node_lines if copy.is_foreign(line.place.source.path) == is_foreign]
    names, aliases = {name for line in lines for name in line.names}, []
    for lists in (line.lists_by_node() for line in lines):
        aliases += [(alias, name) for key in ("nodehostname", "nodeaddr") for name, alias in lists.get(key, {}).items()]
    if not copy.slurm_conf.node_lines and copy.is_foreign(copy.gres_path) == is_foreign:
        names.update(*(listed for listed, _ in copy.parsed.gres_conf.blocks.values()))
    return KnownNames(names, aliases)


def _names_in_other_schedulers(state: RunState, reports: list[HostReport], site: Site) -> set[str]:
    listings = {}
    for report in reports:
        inspection = report.inspection or NOT_INSPECTED
        places = (place for name in site.for_node(report.node).targets for place in SCHEDULERS[name].locations)
        for place in (place for place in places if place.node_names):
            for path in inspection.before.merge_paths.get(inspection.paths.path(place) or "", []):
                if place.node_names and path in inspection.before.files:
                    listings[inspection.before.files[path].digest] = place.node_names
    return {name for digest, node_names in listings.items() for name in node_names(state.text(digest))}


def _daemons_name(state: RunState, report: HostReport, site: Site) -> str | None:
    """The name that a scheduler's daemon gives itself on the host, whatever the scheduler's server lists."""
    for target in map(SCHEDULERS.__getitem__, site.for_node(report.node).targets):
        if target.own_name and report.inspection:
            file = report.inspection.before.files.get(target.own_name_file)
            return target.own_name(state.text(file.digest) if file else "", report.hostname)
    return None


def name_by_host_alone(report: HostReport) -> str:
    """The name that a scheduler's daemon would take on this host, where no scheduler's file says more."""
    if report.hostname and not report.name_is_explicit and _is_other_spelling(report):
        return short_name(report.hostname)
    return report.node


def _node_name(report: HostReport, by_site: KnownNames, by_us: KnownNames, earlier: str | None) -> str:
    """Choose a host's node name. `by_site` has the names in the site's own lines, and `by_us` those that we wrote.

    `earlier` is the name that an earlier run chose for it, if that was not the inventory's.
    """
    if report.host in by_site.names or (report.host in by_us.names and not _is_other_spelling(report)):
        return report.host
    if found := by_site.find([report.hostname, report.host]) or earlier:
        return found
    # slurmd finds its line by its host's full name too, but never by an address or in another letter case.
    if report.host in by_us.names and short_name(report.host) == short_name(report.hostname or ""):
        return report.host
    own = name_by_host_alone(report)
    return own if own != report.host else by_us.find([report.hostname, report.host]) or own


def _is_other_spelling(report: HostReport) -> bool:
    """Whether the inventory's name is the host's address, its full name, or its name in another letter case."""
    short = short_name(report.hostname or "")
    return bool(short) and report.host != short and (is_address(report.host) or is_same_host(report.host, short))
