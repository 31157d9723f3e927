"""Views as pages. A node's picture has sockets and NUMA nodes above, GPUs and NICs under them, and links below."""

import itertools
from collections import defaultdict

from msgspec import Struct

from gresgen.errors import printable
from gresgen.facts.codec import cpu_set
from gresgen.facts.schema import Nic
from gresgen.normalize.model import Gpu, Node
from gresgen.present.describe import counted, nic_names
from gresgen.present.html import page
from gresgen.show.tables import MARK, minor_disagrees
from gresgen.show.views import FleetView, NodeView

WIDTH, GAP = 1000, 10
DOMAIN_TOP, DOMAIN_HEIGHT, NARROWEST_DOMAIN = 26, 42, 84
CARD_TOP, CARD_HEIGHT, NARROWEST_CARD, WIDEST_CARD = 112, 72, 112, 170
NIC_HEIGHT = 22
LINE_HEIGHT, LETTER_WIDTH = 15.5, 6.7
DEEPEST_ARC = 66


class Label(Struct, frozen=True):
    x: float
    y: float
    text: str
    style: str


class Box(Struct, frozen=True):
    x: float
    y: float
    width: float
    height: float
    style: str
    tooltip: str = ""

    @property
    def middle(self) -> float:
        return self.x + self.width / 2


class Wire(Struct, frozen=True):
    path: str
    style: str
    tooltip: str = ""


class Drawing:
    def __init__(self, node: Node, with_minors: bool) -> None:
        self.boxes: list[Box] = []
        self.wires: list[Wire] = []
        self.labels: list[Label] = []
        self.height: float = DOMAIN_TOP + DOMAIN_HEIGHT + GAP
        self._node, self._with_minors = node, with_minors
        self._cards: defaultdict[str, list[Gpu]] = defaultdict(list)
        for gpu in node.hardware.gpus:
            self._cards[gpu.pci].append(gpu)
        # The CPUs of each core, by package and NUMA node.
        self._domains: defaultdict[tuple[int, int | None], list[tuple[int, ...]]] = defaultdict(list)
        if node.hardware.topology:
            for core in node.hardware.topology.cores:
                self._domains[core.package, core.numa_node].append(core.cpus)
        self._nics = {gpu.pci: nics for gpu, nics in zip(node.hardware.gpus, node.nics.of_gpu, strict=True)}
        # Links start under the NICs, if there are any.
        self._link_top = CARD_TOP + CARD_HEIGHT + (NIC_HEIGHT if any(self._nics.values()) else 0)
        self._slots = len(self._cards) + len(node.facts.unavailable)
        self.width = max(WIDTH, self._slots * (NARROWEST_CARD + GAP), len(self._domains) * (NARROWEST_DOMAIN + GAP))
        self._draw_links(self._draw_cards(self._draw_cpus()))

    def _box(self, box: Box, *lines: tuple[str, str]) -> Box:
        """Add a box with lines of (text, style). A line that does not fit is cut."""
        self.boxes.append(box)
        self.height = max(self.height, box.y + box.height + 1)
        room = int((box.width - 4) / LETTER_WIDTH)
        top = box.y + (box.height - LINE_HEIGHT * (len(lines) - 1)) / 2 + 4
        for row, (text, style) in enumerate(lines):
            fitted = text if len(text) <= room else f"{text[: room - 1]}\N{HORIZONTAL ELLIPSIS}"
            self.labels.append(Label(box.middle, top + row * LINE_HEIGHT, fitted, style))
        return box

    def _draw_cpus(self) -> list[tuple[Box, set[int]]]:
        if not self._domains:
            self._box(Box(1, DOMAIN_TOP, self.width - 2, DOMAIN_HEIGHT, "absent"), ("CPU topology unknown", "soft"))
        drawn: list[tuple[Box, set[int]]] = []
        pitch = self.width / max(len(self._domains), 1)
        for package, group in itertools.groupby(self._domains, key=lambda domain: domain[0]):
            domains = list(group)
            left, width = len(drawn) * pitch + GAP / 2, len(domains) * pitch - GAP
            socket = self._box(Box(left, 1, width, DOMAIN_TOP + DOMAIN_HEIGHT + 6, "socket"))
            self.labels.append(Label(socket.middle, DOMAIN_TOP - 8, f"Socket {package}", "soft"))
            inner = (width - 6) / len(domains)
            for position, domain in enumerate(domains):
                cores = self._domains[domain]
                box = Box(left + 6 + position * inner, DOMAIN_TOP, inner - 6, DOMAIN_HEIGHT, "numa")
                name = "No NUMA data" if domain[1] is None else f"NUMA {domain[1]}"
                self._box(box, (name, "strong"), (counted(len(cores), "core"), "soft"))
                drawn.append((box, {cpu for cpus in cores for cpu in cpus}))
        return drawn

    def _draw_cards(self, domains: list[tuple[Box, set[int]]]) -> dict[str, Box]:
        """Draw each card as near under its cores as there is room, so that the lines do not cross."""
        homes = {
            pci: [box for box, cpus in domains if not cpus.isdisjoint(cpu_set(gpus[0].cpus or ""))]
            for pci, gpus in self._cards.items()
        }
        order = sorted(homes, key=lambda pci: homes[pci][0].x if homes[pci] else self.width)
        pitch = self.width / max(self._slots, 1)
        width = min(pitch - GAP, WIDEST_CARD)
        lefts = (slot * pitch + (pitch - width) / 2 for slot in itertools.count())
        boxes = {}
        for pci in order:
            gpus = self._cards[pci]
            style = "absent" if gpus[0].withheld else "gpu"
            box = Box(next(lefts), CARD_TOP, width, CARD_HEIGHT, style, printable(gpus[0].model or ""))
            boxes[pci] = self._box(box, *self._card_lines(gpus))
            self._draw_nics(box, self._nics[pci])
            # A GPU that is local to everything has no place to show.
            if len(homes[pci]) >= max(len(domains), 2):
                continue
            for home in homes[pci]:
                x = min(max(box.middle, home.x + home.width / 5), home.x + home.width * 4 / 5)
                bottom, bend = home.y + home.height, CARD_TOP - 20
                path = f"M{x:.0f} {bottom}C{x:.0f} {bend} {box.middle:.0f} {bend} {box.middle:.0f} {CARD_TOP}"
                self.wires.append(Wire(path, "local"))
        for card in self._node.facts.unavailable:
            box = Box(next(lefts), CARD_TOP, width, CARD_HEIGHT, "absent")
            self._box(box, (card.reason, "strong marked"), (card.pci, "mono"))
        return boxes

    def _draw_nics(self, card: Box, nics: tuple[Nic, ...]) -> None:
        if nics:
            box = Box(card.x, card.y + card.height, card.width, NIC_HEIGHT, "switch", printable(nic_names(nics)))
            more = f" +{len(nics) - 1}" if nics[1:] else ""
            self._box(box, (printable(nic_names(nics[:1])) + more, "mono"))

    def _card_lines(self, gpus: list[Gpu]) -> list[tuple[str, str]]:
        gpu = gpus[0]
        name = f"GPU {gpu.index}" if len(gpus) == 1 else f"GPUs {gpu.index}-{gpus[-1].index}"
        remark = " (withheld)" if gpu.withheld else f" ({len(gpu.mig)} MIG)" if gpu.mig_mode else ""
        lines = [(name + remark, "strong"), (gpu.type or "unknown model", "soft"), (gpu.pci, "mono")]
        if self._with_minors and gpu.kernel_path:
            device = gpu.kernel_path.rpartition("/")[2]
            lines.append((device + MARK, "mono marked") if minor_disagrees(gpu) else (device, "mono"))
        return lines

    def _draw_links(self, boxes: dict[str, Box]) -> None:
        cards = {card.pci: card for card in self._node.gpu_facts}
        pairs = {
            tuple(sorted((pci, link.peer), key=lambda end: boxes[end].x)): link.lanes
            for pci, card in cards.items()
            for link in card.links or ()
            if link.peer in boxes and link.peer != pci
        }
        bottom = self._link_top
        for (left, right), lanes in pairs.items():
            span = (boxes[right].x - boxes[left].x) / self.width
            # A long arc starts further out and runs deeper, so that it clears the short ones.
            inset = boxes[left].width * (0.45 - 0.7 * span)
            start, end, depth = boxes[left].middle + inset, boxes[right].middle - inset, 6 + span * DEEPEST_ARC
            low = bottom + depth * 4 / 3
            path = f"M{start:.0f} {bottom}C{start:.0f} {low:.0f} {end:.0f} {low:.0f} {end:.0f} {bottom}"
            self.wires.append(Wire(path, "link", f"{left} to {right}: {counted(lanes, 'link')}"))
            if len(pairs) <= 8:
                self.labels.append(Label((start + end) / 2, bottom + depth + 4, str(lanes), "lanes"))
            self.height = max(self.height, bottom + depth + GAP)
        top = self.height + 26
        for pci, card in cards.items():
            if card.switch_lanes:
                self.wires.append(Wire(f"M{boxes[pci].middle:.0f} {bottom}V{top:.0f}", "link"))
                self.labels.append(Label(boxes[pci].middle + 13, top - 9, str(card.switch_lanes), "lanes"))
        if any(card.switch_lanes for card in cards.values()):
            self._box(Box(GAP / 2, top, self.width - GAP, 24, "switch"), ("NVSwitch", "strong"))


def node_page(view: NodeView) -> str:
    return page("node", view=view, drawing=Drawing(view.summary.node, view.summary.same_minors))


def fleet_page(view: FleetView) -> str:
    return page("fleet", view=view, classes=[(each, Drawing(each.node, each.same_minors)) for each in view.classes])
