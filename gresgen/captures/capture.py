"""What one run of one tool states."""

from typing import Any

from msgspec import Struct

from gresgen.captures.element import CaptureLocation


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


class Capture(Struct):
    place: CaptureLocation
    cards: dict[CardKey, CapturedGpu] = {}
    # The node's `cpu` and `driver`, and `attached`, which is nvidia-smi's own count of GPUs.
    fields: dict[str, SourcedValue] = {}
    # Whether lstopo listed the PCI devices, so that a GPU which it lacks is not there.
    shows_bus: bool = False
    # By a GPU's UUID: the profile and UUID of each of its MIG devices, by index.
    mig_names: dict[str, SourcedValue] = {}
    warnings: list[str] = []

    def add_card(self, address: str, vendor: str, place: CaptureLocation, partition: int | None = None) -> CapturedGpu:
        if (address, partition) in self.cards:
            raise place.error(f"a second GPU at the address {address}")
        card = self.cards[address, partition] = CapturedGpu(place, vendor)
        card.state("vendor", vendor, place)
        return card
