"""A capture as a tree whose every value knows its file and line, and what one run of one tool states."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from gresgen.common.number_list import parse_list
from gresgen.common.pci import canonical_pci
from gresgen.errors import GresgenError, printable

PCI_ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
SAME_NODE = "give captures of one node, taken at one time"


class CaptureLocation(Struct, frozen=True):
    source: str
    line: int

    def __str__(self) -> str:
        return f"{self.source}:{self.line}"

    def says(self, message: str) -> str:
        return printable(f"{self}: {message}")

    def error(self, cause: str) -> GresgenError:
        return GresgenError(self.says(cause))

    def match(self, pattern: str, text: str, expected: str) -> re.Match[str]:
        found = re.fullmatch(pattern, text, re.IGNORECASE | re.ASCII)
        if found is None:
            raise self.error(f"{text[:60]!r} is not {expected}")
        return found

    def number(self, text: str, expected: str) -> int:
        return int(self.match(r"\d{1,9}", text, expected).group())

    def cpus(self, text: str) -> frozenset[int]:
        try:
            return frozenset(parse_list(text))
        except ValueError as error:
            raise self.error(f"{text[:60]!r} is not a CPU list such as 0-15,64-79") from error

    def address(self, text: str) -> str:
        return canonical_pci(self.match(PCI_ADDRESS, text, "a PCI address such as 0000:c1:00.0").group())

    def uuid(self, text: str) -> str:
        return self.match(r"[a-z0-9][a-z0-9/-]{0,200}", text, "a UUID").group()


class Element(Struct, eq=False):
    tag: str
    place: CaptureLocation
    attributes: dict[str, str] = {}
    text: str = ""
    children: list["Element"] = []

    def get(self, attribute: str) -> str:
        return self.attributes.get(attribute, "").strip()

    def all(self, *paths: str) -> list["Element"]:
        """What lies at any of these paths, such as 'mig_mode/current'."""
        found = []
        for path in paths:
            level = [self]
            for tag in path.split("/"):
                level = [child for element in level for child in element.children if child.tag == tag]
            found += level
        return found

    def walk(self) -> Iterator["Element"]:
        """The element and all below it, in the order of the file."""
        waiting = [self]
        while waiting:
            element = waiting.pop()
            yield element
            waiting += reversed(element.children)


def slug(name: str) -> str:
    """Spell a name as nvidia-smi's XML does: 'FB Memory Usage' gives fb_memory_usage."""
    return "_".join(name.lower().split())


class SourcedValue(Struct, frozen=True):
    value: Any
    place: CaptureLocation


class CapturedGpu(Struct):
    """One GPU in a capture. `fields` has the keys of GpuFacts. `driven` is whether its library reached it."""

    place: CaptureLocation
    vendor: str
    fields: dict[str, SourcedValue] = {}
    driven: bool = True

    def state(self, field: str, value: Any, place: CaptureLocation) -> None:
        if value is not None:
            self.fields[field] = SourcedValue(value, place)


# A PCI address, and the partition of an AMD GPU.
CardKey = tuple[str, int | None]


class MatrixRow(Struct, frozen=True):
    """A GPU's row in `nvidia-smi topo -m`. It has a cell for each GPU, then one for each NIC."""

    place: CaptureLocation
    cells: list[str]
    cpus: frozenset[int]
    numa_node: int | None

    @property
    def lanes(self) -> list[int]:
        return [int(cell[2:]) if cell.startswith("NV") else 0 for cell in self.cells]


class TopoMatrix(Struct, frozen=True):
    place: CaptureLocation
    rows: list[MatrixRow]
    # The NICs' names.
    nics: list[str]
    shows_nvlinks: bool


class Capture(Struct):
    place: CaptureLocation
    cards: dict[CardKey, CapturedGpu] = {}
    # The node's `cpu` and `driver`, and `attached`, which is nvidia-smi's own count of GPUs.
    fields: dict[str, SourcedValue] = {}
    # Whether lstopo listed the PCI devices, so that a GPU which it lacks is not there.
    shows_bus: bool = False
    # By a GPU's UUID: the profile and UUID of each of its MIG devices, by index.
    mig_names: dict[str, SourcedValue] = {}
    # These tell less than the fields do, or change from minute to minute, so they only fill gaps.
    matrix: TopoMatrix | None = None
    network: dict[str, Any] | None = None
    cpu_table: SourcedValue | None = None
    # The `cpu` from lscpu's summary. Its value is None if the summary leaves `cpu_doubt` open.
    cpu_summary: SourcedValue | None = None
    cpu_doubt: str = ""
    warnings: list[str] = []

    def add_card(self, address: str, vendor: str, place: CaptureLocation, partition: int | None = None) -> CapturedGpu:
        if (address, partition) in self.cards:
            raise place.error(f"a second GPU at the address {address}")
        card = self.cards[address, partition] = CapturedGpu(place, vendor)
        card.state("vendor", vendor, place)
        return card
