"""What show says of a node or a fleet, for the terminal and the page alike. All of it is safe to print."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from msgspec import Struct

from gresgen.errors import printable
from gresgen.facts.fabric import without_fabric
from gresgen.facts.schema import Facts
from gresgen.normalize.fleet import normalize, releases_of, slurm_version
from gresgen.normalize.racks import racks_of
from gresgen.present import describe
from gresgen.settings.site import Site
from gresgen.show import binding
from gresgen.show.classes import GPU_STATE, NODE_STATE, HardwareClass, Member, classes_of, peers_of
from gresgen.show.outliers import outliers, state_variants
from gresgen.show.racks import hint, odd_trays, place_in_rack, rack_lines
from gresgen.show.tables import Table, minor_disagrees, node_tables
from gresgen.util.hostlist import fold

MOST_CLASSES = 50
MOST_OUTLIERS = 50
MOST_VALUES = 3

# (label, text)
Lines = list[tuple[str, str]]


class ClassView:
    """One class of nodes. `node` is the one to draw."""

    def __init__(self, each: HardwareClass, site: Site, odd: bool = False, with_cpu_maps: bool = True) -> None:
        first = each.first
        (self.node,) = normalize([first.facts], site).nodes.values()
        cards = {gpu.pci: gpu for gpu in first.gpus}
        states = state_variants(each.members, NODE_STATE | GPU_STATE)
        drivers, minors, memory = states.pop("driver"), states.pop("minors"), states.pop("memory", {})
        nics = states.pop("NICs", {})
        self.odd, self.same_minors = odd, len(minors) == 1
        self.hostlist, self.size = fold(each.names), describe.counted(len(each.members), "node")
        self.gpus = printable(describe.models(cards.values()))
        out_of_order = self.same_minors and any(map(minor_disagrees, self.node.hardware.gpus))
        left_out = (
            f"{describe.counted(first.facts.undescribed_gpus, 'GPU')} that the capture counts but does not describe"
        )
        lines = {
            "CPUs": describe.cpus(first.facts.cpu),
            "Memory": _spread(memory),
            "Driver": _spread(drivers) if first.facts.driver else "",
            "Minors": _spread(minors) + (" (not the GPUs' numbers)" if out_of_order else ""),
            "Varies": ", ".join(f"{label} ({_spread(nodes)})" for label, nodes in states.items() if len(nodes) > 1),
            "Links": _links(first),
            "NICs": _spread(nics) if nics.keys() - {describe.NO_NICS} else "",
            "Partitions": str(len(first.gpus)) if len(first.gpus) > len(cards) else "",
            "MIG": describe.for_gpus(((gpu, describe.mig(gpu)) for gpu in first.gpus if gpu.mig_mode), first.gpus),
            "Not as declared": "; ".join(_unmet_layouts(each.members, site)),
            "Withheld": ", ".join(dict.fromkeys(first.withheld)),
            "Unusable": ", ".join(f"{card.pci} ({card.reason})" for card in first.facts.unavailable),
            "Missing": left_out if first.facts.undescribed_gpus else "",
            "Faults": "; ".join(dict.fromkeys(fault.detail for fault in first.facts.faults)),
            "Binding": "; ".join(value for _, value in binding.cpu_maps(self.node)) if with_cpu_maps else "",
        }
        self.lines = [(label, printable(text)) for label, text in lines.items() if text]


class NodeView(Struct, frozen=True):
    summary: ClassView
    tables: list[Table]
    bindings: Lines


class FleetView(Struct, frozen=True):
    headline: str
    conclusion: str
    # (nodes, difference)
    outliers: Lines
    classes: list[ClassView]
    omitted: str
    # (name, nodes)
    racks: Lines
    racks_hint: str


def node_view(facts: Facts, site: Site, read_fleet: Callable[[], Iterable[Facts]] = tuple) -> NodeView:
    """Describe one node. The fleet is read only where it decides the node's Slurm release, and so its core numbers."""
    needs_fleet = facts.cpu and facts.cpu.efficiency_cpus and not slurm_version(facts, site)
    releases = releases_of(read_fleet() if needs_fleet else [facts], site)
    summary = ClassView(classes_of([facts], site)[0], site, with_cpu_maps=False)
    if place := place_in_rack(facts):
        summary.lines.append(("Rack", place))
    tables = node_tables(summary.node, releases.of_node(summary.node.hardware.slurm_version))
    return NodeView(summary, tables, binding.bindings(summary.node))


def fleet_view(fleet: Collection[Facts], site: Site) -> FleetView:
    classes = classes_of(map(without_fabric, fleet), site)
    peers = peers_of(classes)
    racks = racks_of(fleet)
    differences = [*outliers(classes, peers).items(), *odd_trays(fleet, racks).items()]
    odd = {name for _, names in differences for name in names}
    lines = [(fold(names), printable(text)) for text, names in differences[:MOST_OUTLIERS]]
    if rest := {name for _, names in differences[MOST_OUTLIERS:] for name in names}:
        lines.append((fold(rest), "other differences"))
    classes.sort(key=lambda each: (each in peers, not each.first.gpus))
    others = [name for each in classes[MOST_CLASSES:] for name in each.names]
    gpus = sum(len(each.members) * len({gpu.pci for gpu in each.first.gpus}) for each in classes)
    kinds = f"{len(classes):,} hardware class{'es' if len(classes) > 1 else ''}"
    differ = "differs from its" if len(odd) == 1 else "differ from their"
    return FleetView(
        headline=f"{describe.counted(len(fleet), 'node')}, {describe.counted(gpus, 'GPU')}, {kinds}",
        conclusion=f"{len(odd):,} of {len(fleet):,} {differ} peers:" if odd else "No node differs from its peers.",
        outliers=lines,
        classes=[ClassView(each, site, odd=each in peers) for each in classes[:MOST_CLASSES]],
        omitted=f"The other {len(classes) - MOST_CLASSES:,} classes: {fold(others)}" if others else "",
        racks=rack_lines(racks),
        racks_hint=hint(racks, site),
    )


def _spread(values: dict[str, list[str]]) -> str:
    """Say how many nodes have each of the commonest values."""
    if len(values) == 1:
        return next(iter(values))
    commonest = sorted(values.items(), key=lambda entry: -len(entry[1]))[:MOST_VALUES]
    common = [f"{value} on {describe.counted(len(names), 'node')}" for value, names in commonest]
    rest = len(values) - len(common)
    return "; ".join(common) + (f"; {describe.counted(rest, 'other')}" if rest else "")


def _unmet_layouts(members: list[Member], site: Site) -> Iterator[str]:
    nodes = defaultdict(list)
    for facts in (member.facts for member in members):
        nodes[describe.unmet_mig_layouts(facts, site.for_node(facts.node))].append(facts.node)
    return (f"{fold(names)}: {text}" for text, names in nodes.items() if text)


def _links(member: Member) -> str:
    cards = {gpu.pci: gpu for gpu in member.gpus}.values()
    totals = {
        "between GPUs": sum(link.lanes for gpu in cards for link in gpu.links or ()) // 2,
        "to switches": sum(gpu.switch_lanes for gpu in cards),
        "to the CPUs": sum(gpu.cpu_lanes for gpu in cards),
    }
    return ", ".join(f"{lanes} {where}" for where, lanes in totals.items() if lanes)
