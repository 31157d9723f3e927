"""Find the name under which its scheduler knows a host, which the inventory may spell otherwise."""

import functools
import ipaddress
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from gresgen.deploy.run_state import HostReport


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
    def _by_alias(self) -> dict[str, set[str]]:
        """Made at the first look-up, which most fleets never need."""
        by_alias: dict[str, set[str]] = {}
        for alias, name in (*((name, name) for name in self.names), *self._aliases):
            for spelling in (alias.lower(), _short(alias).lower()):
                by_alias.setdefault(spelling, set()).add(name)
        return by_alias

    def find(self, spellings: Iterable[str]) -> str | None:
        """The node that the first of these spellings names, if it names just one."""
        for spelling in spellings:
            if spelling in self.names:
                return spelling
            found = self._by_alias.get(spelling.lower(), set())
            # n1.a and n1.b are two hosts.
            if len(found) == 1 and not _differ_in_domain(spelling, *found):
                return next(iter(found))
        return None


def drop_shared_hostnames(reports: list[HostReport]) -> None:
    """Forget a short host name that several hosts report, as images on one machine or hosts of two domains do."""
    counts = Counter(_short(report.hostname or "") for report in reports)
    for report in reports:
        if counts[_short(report.hostname or "")] > 1:
            report.hostname = None


def name_by_host_alone(report: HostReport) -> str:
    """The name that a scheduler's daemon would take on this host, where no scheduler's file says more."""
    if report.hostname and not report.name_is_explicit and _is_other_spelling(report):
        return _short(report.hostname)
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
    if found := by_site.find(_spellings(report)) or earlier:
        return found
    # slurmd finds its line by its host's full name too, but never by an address or in another letter case.
    if report.host in by_us.names and _short(report.host) == _short(report.hostname or ""):
        return report.host
    own = name_by_host_alone(report)
    return own if own != report.host else by_us.find(_spellings(report)) or own


def _spellings(report: HostReport) -> Iterator[str]:
    for name in filter(None, (report.hostname, report.host)):
        yield from with_short_name(name)


def with_short_name(name: str) -> tuple[str, str]:
    return name, _short(name)


def _is_other_spelling(report: HostReport) -> bool:
    """Whether the inventory's name is the host's address, its full name, or its name in another letter case."""
    short = _short(report.hostname or "")
    return (
        bool(short)
        and report.host != short
        and (_is_address(report.host) or _short(report.host).lower() == short.lower())
    )


def _short(name: str) -> str:
    return name if _is_address(name) else name.partition(".")[0]


def _differ_in_domain(first: str, second: str) -> bool:
    return all(_short(name) != name for name in (first, second)) and first.lower() != second.lower()


def _is_address(name: str) -> bool:
    if not name[:1].isdigit() and ":" not in name:
        return False
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
