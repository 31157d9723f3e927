"""Find the name under which its scheduler knows a host, which the inventory may spell otherwise."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping

from gresgen.deploy.run_state import HostReport
from gresgen.util.host_names import HostNames, is_address, is_same_host, short_name


class KnownNames:
    """The nodes that a scheduler's files name, with the host names and addresses that they give for them."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._aliases: list[tuple[str, str]] = []

    def add(self, names: Iterable[str]) -> None:
        self.names.update(names)

    def add_aliases(self, name_by_alias: Mapping[str, str]) -> None:
        self._aliases += name_by_alias.items()

    @functools.cached_property
    def _index(self) -> tuple[HostNames, dict[str, set[str]]]:
        """Every spelling, and the nodes that each stands for. Made at the first look-up, which few fleets need."""
        nodes = {name: {name} for name in self.names}
        for alias, name in self._aliases:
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


def drop_shared_hostnames(reports: list[HostReport]) -> None:
    """Forget a short host name that several hosts report, as images on one machine or hosts of two domains do."""
    counts = Counter(short_name(report.hostname or "") for report in reports)
    for report in reports:
        if counts[short_name(report.hostname or "")] > 1:
            report.hostname = None


def name_by_host_alone(report: HostReport) -> str:
    """The name that a scheduler's daemon would take on this host, where no scheduler's file says more."""
    if report.hostname and not report.name_is_explicit and _is_other_spelling(report):
        return short_name(report.hostname)
    return report.node


def node_name(report: HostReport, by_site: KnownNames, by_us: KnownNames, earlier: str | None) -> str:
    """Choose a host's node name. `by_site` has the names in the site's own lines, and `by_us` those that we wrote.

    `earlier` is the name that an earlier run chose for it, if that was not the inventory's.
    """
    if report.name_is_explicit:
        return report.node
    if report.daemons_name:
        return report.daemons_name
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
