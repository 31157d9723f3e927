"""Group nodes into NVLink domains, and decide their names and order. Neither depends on which trays are there."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from gresgen.facts.fabric import Domain, chassis_of, domain_of
from gresgen.facts.schema import Facts
from gresgen.util.hostlist import natural_key


class Rack(Struct, frozen=True):
    """One NVLink domain. `name` is safe in any file."""

    name: str
    domain: Domain
    nodes: list[str]
    # The serial numbers, where they are known.
    chassis: set[str]


def racks_of(fleet: Iterable[Facts]) -> list[Rack]:
    """The domains in the order of their names. A name comes from the chassis, since repartitioning changes cliques."""
    members: defaultdict[Domain, list[Facts]] = defaultdict(list)
    for facts in fleet:
        if domain := domain_of(facts):
            members[domain].append(facts)
    names = {domain: f"rack-{min(_serials(trays), default=domain.cluster)}" for domain, trays in members.items()}
    # A chassis can hold several cliques, and even parts of several clusters.
    for field in ("clique", "cluster"):
        uses = Counter(names.values())
        names = {key: f"{name}-{getattr(key, field)}" if uses[name] > 1 else name for key, name in names.items()}
    racks = (
        Rack(names[domain], domain, sorted(each.node for each in trays), _serials(trays))
        for domain, trays in members.items()
    )
    return sorted(racks, key=lambda rack: natural_key(rack.name))


def _serials(trays: list[Facts]) -> set[str]:
    """The serial numbers, as safe words. A domain can span two chassis."""
    serials = (re.sub("[^A-Za-z0-9]", "", serial)[:32] for serial in set(map(chassis_of, trays)) if serial)
    return set(filter(None, serials))
