"""What a job can be given on a node: whole cards, MIG instances and AMD partitions."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import asdict, replace

from gresgen.facts.schema import Facts, GpuFacts, MigDevice
from gresgen.normalize.model import Gpu, MigInstance, Node
from gresgen.verify.answers import RuntimeDevice

Described = TypeVar("Described", GpuFacts, MigDevice)


class Card(NamedTuple):
    gpu: Gpu
    instance: MigInstance | None = None
    instance_uuid: str | None = None

    @property
    def name(self) -> str:
        if self.instance:
            return f"{self.gpu.pci} MIG {self.instance.gpu_instance}/{self.instance.compute_instance}"
        return self.gpu.pci if self.gpu.partition is None else f"{self.gpu.pci} partition {self.gpu.partition}"

    def is_among(self, paths: Collection[str]) -> bool:
        """Whether these are all the device files that a job needs for the card."""
        return all(path in paths for path in (self.gpu.kernel_path, *(self.instance.files if self.instance else ())))


def cards_of(node: Node) -> list[Card]:
    """The node's cards, in the hardware's order."""
    cards = []
    for gpu, facts in zip(node.hardware.gpus, node.gpu_facts, strict=True):
        uuids = {(each.gpu_instance, each.compute_instance): each.uuid for each in facts.mig_devices}
        cards += [Card(gpu, each, uuids[each.gpu_instance, each.compute_instance]) for each in gpu.mig] or [Card(gpu)]
    return cards


def identify(device: RuntimeDevice, cards: Sequence[Card], open_files: Collection[str]) -> list[Card]:
    """The cards that a runtime's device can be. Instances and partitions share an address, so there may be several."""
    slot = device.pci.rpartition(".")[0]
    # ROCm puts a partition's number in place of the PCI function.
    found = [
        card
        for card in cards
        if card.gpu.pci == device.pci or (card.gpu.partition is not None and card.gpu.pci.startswith(f"{slot}."))
    ]
    by_uuid = [card for card in found if device.uuid and device.uuid in (card.instance_uuid or "").replace("-", "")]
    return by_uuid or [card for card in found if card.is_among(open_files)] or found


def merge_facts(seen: Sequence[Facts], stored: Facts | None) -> Facts:
    """Join what the jobs saw. Stored facts only fill in the cards that confinement hid from all of them."""
    gpus = [gpu for facts in seen for gpu in facts.gpus]
    hidden = {card.pci for facts in seen for card in facts.unavailable if card.reason == "hidden"}
    hidden -= {gpu.pci for gpu in gpus}
    gpus += [gpu for gpu in stored.gpus if gpu.pci in hidden] if stored else []
    merged = []
    for views in _grouped(gpus, "vendor", "pci", "minor"):
        instances = _grouped((each for view in views for each in view.mig_devices), "gpu_instance", "compute_instance")
        merged.append(replace(_joined(views), mig_devices=tuple(map(_joined, instances))))
    # A confined job sees only its own partition of an AMD card, and takes that for the whole card.
    for parts in _grouped(list(merged), "pci"):
        for number, part in enumerate(sorted(parts, key=lambda gpu: gpu.kfd_node or 0) if len(parts) > 1 else ()):
            merged[merged.index(part)] = replace(part, partition=number)
    return replace(seen[0], gpus=tuple(merged), cpu=seen[0].cpu or (stored.cpu if stored else None))


def _grouped(views: Iterable[Described], *fields: str) -> list[list[Described]]:
    groups: dict[tuple[Any, ...], list[Described]] = {}
    for view in views:
        groups.setdefault(tuple(getattr(view, field) for field in fields), []).append(view)
    return list(groups.values())


def _joined(views: list[Described]) -> Described:
    """Take each field from the first view that knows it."""
    known = {key: value for view in reversed(views) for key, value in asdict(view).items() if value is not None}
    return replace(views[0], **known)
