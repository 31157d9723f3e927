"""Whether two names mean the same host."""

from collections import defaultdict
from collections.abc import Collection, Iterable


def is_address(name: str) -> bool:
    return ":" in name or (name.count(".") == 3 and name.replace(".", "").isdecimal())


def short_name(name: str) -> str:
    """The name without its domain. An address has none."""
    return name if is_address(name) else name.partition(".")[0]


def is_same_host(first: str, second: str) -> bool:
    """Letter case does not count, and one name may lack the domain. So G1 is g1.a, and g1.a is not g1.b."""
    first, second = first.lower(), second.lower()
    return first in (second, short_name(second)) or second == short_name(first)


class HostNames:
    """Many names, among which those of one host are found quickly."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_short_name: defaultdict[str, list[str]] = defaultdict(list)
        for name in names:
            self._by_short_name[short_name(name).lower()].append(name)

    def matching(self, name: str) -> list[str]:
        return [each for each in self._by_short_name.get(short_name(name).lower(), ()) if is_same_host(name, each)]


def pair_spellings(written: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """For each written name that is not known as it stands, the known one that means the same host.

    A pair is made only where neither name could mean another host of the other side.
    """
    unknown = set(written)
    spare = set(known) - unknown
    unknown.difference_update(known)
    if not (unknown and spare):
        return {}
    among_unknown, among_spare = HostNames(unknown), HostNames(spare)
    pairs = {}
    for name in unknown:
        found = among_spare.matching(name)
        if len(found) == 1 and among_unknown.matching(found[0]) == [name]:
            pairs[name] = found[0]
    return pairs
