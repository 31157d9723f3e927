"""What show says about NVLink racks."""

from collections import Counter, defaultdict
from collections.abc import Collection

from gresgen.errors import printable
from gresgen.facts.fabric import chassis_of, domain_of, fabrics_of, tray_of, trouble_of
from gresgen.facts.schema import Facts
from gresgen.normalize.racks import Rack, racks_of
from gresgen.present.describe import counted
from gresgen.settings.site import Site
from gresgen.util.hostlist import fold

MOST_RACKS = 50
HINT = "To make Slurm keep a job inside one rack, set slurm.topology: block."


def rack_lines(racks: list[Rack]) -> list[tuple[str, str]]:
    """(name, nodes) of each rack."""
    lines = [(rack.name, _describe(rack)) for rack in racks[:MOST_RACKS]]
    if rest := racks[MOST_RACKS:]:
        lines.append((counted(len(rest), "other rack"), fold(name for rack in rest for name in rack.nodes)))
    return lines


def _describe(rack: Rack) -> str:
    spread = f" in {len(rack.chassis)} chassis" if len(rack.chassis) > 1 else ""
    return f"{fold(rack.nodes)} ({counted(len(rack.nodes), 'node')}{spread})"


def hint(racks: list[Rack], site: Site) -> str:
    return HINT if racks and "slurm" in site.settings.targets and not site.settings.slurm.topology else ""


def odd_trays(fleet: Collection[Facts], racks: list[Rack]) -> dict[str, list[str]]:
    """The nodes whose fabric is degraded or unknown, or that stand apart from their rack, by what is odd."""
    odd: defaultdict[str, list[str]] = defaultdict(list)
    chassis = {facts.node: chassis_of(facts) for facts in fleet}
    for facts in fleet:
        if trouble := trouble_of(facts):
            odd[trouble].append(facts.node)
        elif racks and any(each.state == "starting" for each in fabrics_of(facts)):
            odd["its fabric was still starting, so its rack is unknown"].append(facts.node)
    if not any(len(rack.nodes) > 2 for rack in racks):
        return odd
    for rack in racks:
        trays_in = Counter(chassis[name] for name in rack.nodes)
        for name in rack.nodes:
            if len(rack.nodes) == 1:
                odd["it is alone in its NVLink domain"].append(name)
            elif chassis[name] and trays_in[chassis[name]] == 1 and len(rack.nodes) > 2:
                odd["no other node of its NVLink domain is in its chassis"].append(name)
    return odd


def place_in_rack(facts: Facts) -> str:
    """One node's rack, tray and domain. Empty for a machine that is in no rack and has no trouble."""
    racks, tray = racks_of([facts]), tray_of(facts)
    is_starting = any(each.state == "starting" for each in fabrics_of(facts))
    parts = [
        racks[0].name if racks else "",
        "" if tray is None else f"tray {tray}",
        f"NVLink domain {domain_of(facts)}" if racks else "",
        trouble_of(facts) or ("the fabric was still starting" if is_starting else ""),
    ]
    return printable(", ".join(filter(None, parts)))
