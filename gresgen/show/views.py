"""What show says of a node or a fleet, for the terminal and the page alike. All of it is safe to print."""

from collections import Counter
from collections.abc import Collection

from msgspec import Struct

from gresgen.errors import printable
from gresgen.facts.schema import Facts
from gresgen.normalize.fleet import normalize
from gresgen.normalize.model import Node
from gresgen.present import describe
from gresgen.settings.site import Site
from gresgen.show import binding, oddities
from gresgen.show.classes import Member, NodeClass, classes_of
from gresgen.show.peers import peers_of
from gresgen.show.tables import Table, minor_disagrees, node_tables
from gresgen.util.hostlist import fold

MOST_CLASSES = 50
MOST_ODDITIES = 50
MOST_VALUES = 3

# (label, text)
Lines = list[tuple[str, str]]


class ClassView(Struct, frozen=True):
    hostlist: str
    size: str
    gpus: str
    lines: Lines
    odd: bool
    # One of its nodes, to draw.
    node: Node
    same_minors: bool


class NodeView(Struct, frozen=True):
    summary: ClassView
    tables: list[Table]
    bindings: Lines


class FleetView(Struct, frozen=True):
    headline: str
    verdict: str
    # (nodes, difference)
    oddities: Lines
    classes: list[ClassView]
    omitted: str


def node_view(facts: Facts, site: Site) -> NodeView:
    summary = _class_view(classes_of([facts], site)[0], site, with_cpu_maps=False)
    return NodeView(summary, node_tables(summary.node), binding.bindings(summary.node))


def fleet_view(fleet: Collection[Facts], site: Site) -> FleetView:
    classes = classes_of(fleet, site)
    peers = peers_of(classes)
    differences = list(oddities.oddities(classes, peers).items())
    odd = {name for _, names in differences for name in names}
    lines = [(fold(names), printable(text)) for text, names in differences[:MOST_ODDITIES]]
    if rest := {name for _, names in differences[MOST_ODDITIES:] for name in names}:
        lines.append((fold(rest), "other differences"))
    classes.sort(key=lambda each: (each in peers, not each.first.gpus))
    others = [name for each in classes[MOST_CLASSES:] for name in each.names]
    gpus = sum(len(each.members) * len({gpu.pci for gpu in each.first.gpus}) for each in classes)
    kinds = f"{len(classes):,} hardware class{'es' * (len(classes) > 1)}"
    differ = "differs from its" if len(odd) == 1 else "differ from their"
    return FleetView(
        headline=f"{describe.counted(len(fleet), 'node')}, {describe.counted(gpus, 'GPU')}, {kinds}",
        verdict=f"{len(odd):,} of {len(fleet):,} {differ} peers:" if odd else "No node differs from its peers.",
        oddities=lines,
        classes=[_class_view(each, site, odd=each in peers) for each in classes[:MOST_CLASSES]],
        omitted=f"The other {len(classes) - MOST_CLASSES:,} classes: {fold(others)}" if others else "",
    )


def _class_view(each: NodeClass, site: Site, odd: bool = False, with_cpu_maps: bool = True) -> ClassView:
    first = each.first
    (node,) = normalize([first.facts], site).nodes.values()
    cards = {gpu.pci: gpu for gpu in first.gpus}
    minors = Counter(map(oddities.minors, each.members))
    out_of_order = len(minors) == 1 and any(map(minor_disagrees, node.hardware.gpus))
    left_out = first.facts.undescribed_gpus
    lines = {
        "CPUs": describe.cpus(first.facts.cpu),
        "Driver": _spread(Counter(map(oddities.driver, each.members))) if first.facts.driver else "",
        "Minors": _spread(minors) + " (not the GPUs' order)" * out_of_order,
        "Links": _links(first),
        "Partitions": str(len(first.gpus)) if len(first.gpus) > len(cards) else "",
        "MIG": describe.for_gpus(((gpu, describe.mig(gpu)) for gpu in first.gpus if gpu.mig_mode), first.gpus),
        "Withheld": ", ".join(dict.fromkeys(first.withheld)),
        "Unusable": ", ".join(f"{card.pci} ({card.reason})" for card in first.facts.unavailable),
        "Missing": f"{describe.counted(left_out, 'GPU')} that the capture counts and leaves out" if left_out else "",
        "Faults": "; ".join(dict.fromkeys(fault.detail for fault in first.facts.faults)),
        "Binding": "; ".join(value for _, value in binding.cpu_maps(node)) if with_cpu_maps else "",
    }
    return ClassView(
        hostlist=fold(each.names),
        size=describe.counted(len(each.members), "node"),
        gpus=printable(describe.tally(gpu.model or "unknown model" for gpu in cards.values()) or "no GPUs"),
        lines=[(label, printable(text)) for label, text in lines.items() if text],
        odd=odd,
        node=node,
        same_minors=len(minors) == 1,
    )


def _spread(values: Counter[str]) -> str:
    if len(values) == 1:
        return next(iter(values))
    common = [f"{value} on {describe.counted(count, 'node')}" for value, count in values.most_common(MOST_VALUES)]
    rest = len(values) - len(common)
    return "; ".join(common) + (f"; {describe.counted(rest, 'other')}" if rest else "")


def _links(member: Member) -> str:
    cards = {gpu.pci: gpu for gpu in member.gpus}.values()
    totals = {
        "between GPUs": sum(link.lanes for gpu in cards for link in gpu.links or ()) // 2,
        "to switches": sum(gpu.switch_lanes for gpu in cards),
        "to the CPUs": sum(gpu.cpu_lanes for gpu in cards),
    }
    return ", ".join(f"{lanes} {where}" for where, lanes in totals.items() if lanes)
