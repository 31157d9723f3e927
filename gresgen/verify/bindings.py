"""For each of a node's GPUs, the card that Slurm meant and the card that its job got."""

from dataclasses import dataclass
from typing import NamedTuple

from gresgen.common.autodetect import GresRecord
from gresgen.common.vendors import VENDORS
from gresgen.verify.answers import TaskAnswer
from gresgen.verify.cards import Card, identify
from gresgen.verify.evidence import JobEvidence, NodeEvidence


class Devices(NamedTuple):
    """What a task's runtime numbers. For each ordinal there is its address, and the cards that it can be."""

    runtime: str
    addresses: list[str]
    cards: list[list[Card]]
    # Why the runtime does not tell.
    error: str | None = None

    def in_order_of(self, cards: list[Card]) -> "Devices":
        """The same devices as the runtime would number them if it followed these cards."""
        pairs = sorted(zip(self.addresses, self.cards, strict=True), key=lambda pair: [*map(cards.index, pair[1])])
        return self._replace(addresses=[address for address, _ in pairs], cards=[each for _, each in pairs])


@dataclass(frozen=True)
class Binding:
    index: int
    type: str | None
    # Its record in the node's files, and the card that this names.
    record: GresRecord | None
    in_file: Card | None
    meant: Card | None
    # The job that had this GPU alone, and its devices.
    job: JobEvidence | None
    devices: Devices | None

    @property
    def is_withheld(self) -> bool:
        return self.job is None and self.record is not None and self.record.cores == 0

    @property
    def got(self) -> Card | None:
        candidates = self.devices.cards[0] if self.devices and self.devices.cards else []
        return candidates[0] if len(candidates) == 1 else None

    @property
    def card(self) -> Card | None:
        """The card to judge: the one that the job got, or where no runtime tells, the one that it should get."""
        return self.got or self.meant


def bindings_of(found: NodeEvidence, cards: list[Card]) -> list[Binding]:
    view, count = found.view, found.node.gpu_count
    # Files that give another number of GPUs than the controller has are not the ones in use, or are not understood.
    records = view.gpus if view and not view.autodetect_unknown and len(view.gpus) == count else []
    jobs = {index: job for job in found.single_jobs for index in job.allocation.types}
    held = [*found.single_jobs, *filter(None, [found.whole_job])]
    types = {index: name for job in held for index, name in job.allocation.types.items()}
    bindings = []
    for index in range(count):
        record, job = records[index] if records else None, jobs.get(index)
        paths = [found.device_names.get(path) or "" for path in record.files] if record else []
        meant = in_file = _only([card for card in cards if card.is_among(paths)])
        devices = None
        if job:
            # Under confinement, the one card that opens is what the running slurmd means, whatever a file says now.
            meant = _only([card for card in cards if card.is_among(job.tasks[0].open_files)]) or in_file
            devices = devices_of(job.tasks[0], meant, cards)
        type_name = types.get(index, record.type if record else None)
        bindings.append(Binding(index, type_name, record, in_file, meant, job, devices))
    return bindings


def devices_of(task: TaskAnswer, meant: Card | None, cards: list[Card]) -> Devices:
    """Read the answer of the runtime that serves this card. Where the card is unknown, the first vendor's counts."""
    vendor = meant.gpu.vendor if meant else cards[0].gpu.vendor if cards else next(iter(VENDORS))
    runtime, answer = VENDORS[vendor].runtime, task.runtimes.get(vendor)
    if answer is None or answer.devices is None:
        return Devices(runtime, [], [], answer.error if answer else f"the job has no device file for {runtime}")
    addresses = [device.pci for device in answer.devices]
    return Devices(runtime, addresses, [identify(device, cards, task.open_files) for device in answer.devices])


def _only(cards: list[Card]) -> Card | None:
    return cards[0] if len(cards) == 1 else None
