"""What AutoDetect finds on a node, and how slurmd merges that with the lines of gres.conf."""

import functools
from typing import Any, List, NamedTuple, Optional, Sequence, Tuple

from gresgen.common.binding import ListedGpu, RealGpu
from gresgen.common.gres_flags import VENDOR_OF_DETECTOR
from gresgen.common.hostlist_syntax import natural_key
from gresgen.common.node_cores import NodeCores
from gresgen.common.slurm_releases import Since, SlurmRelease
from gresgen.common.vendors import NVIDIA

_path_key = functools.lru_cache(maxsize=1 << 12)(natural_key)


class GresRecord(NamedTuple):
    """One device, or an amount without a device. `cores` is a bit mask."""

    # Where it was written.
    place: Any
    type: Optional[str]
    amount: int
    files: Tuple[str, ...]
    cores: Optional[int] = None
    links: Optional[Tuple[int, ...]] = None
    # Set if AutoDetect found it.
    detected_gpu: Optional[RealGpu] = None

    def listed(self, card: Optional[RealGpu]) -> ListedGpu:
        """The record as the judge takes it. `card` is the one behind its file."""
        return ListedGpu(self.files, self.type, self.cores, self.detected_gpu or card, self.detected_gpu is not None)


# The configured and the detected record of one GPU, which disagree. Slurm drops such a GPU.
Mismatch = Tuple[GresRecord, GresRecord]


def detected_type(model: str) -> str:
    """The name that Slurm's AutoDetect gives a model."""
    return model.lower().replace(" ", "_")


def detected_mig_type(model: str, profile: str, memory_mib: Optional[int], from_size: bool) -> str:
    """Name a MIG instance as AutoDetect does. Old releases go `from_size`, so that 7g.80gb can become 7g.79gb."""
    if from_size and memory_mib:
        # They round to the nearest GB, and leave out the compute slices, as in 1c.3g.40gb.
        slices = profile.partition("g.")[0].rpartition("c.")[2]
        profile = f"{slices}g.{(memory_mib + 512) // 1024}gb"
    return f"{detected_type(model).partition('-')[0]}_{profile}"


def _cards_found(cards: Sequence[RealGpu], detector: str) -> Optional[List[RealGpu]]:
    vendors = {card.vendor for card in cards}
    vendor = cards[0].vendor if detector == "full" and len(vendors) == 1 else VENDOR_OF_DETECTOR.get(detector)
    found = [card for card in cards if card.vendor == vendor]
    if vendor is None or not all(card.model and all(each.profile for each in card.mig) for card in found):
        return None
    if all(card.nvml_index is not None for card in found):
        found.sort(key=lambda card: card.nvml_index or 0)
    return found


def detect(
    cards: Sequence[RealGpu], detector: str, cores: Optional[NodeCores], release: SlurmRelease, place: Any
) -> Optional[List[GresRecord]]:
    """Describe the cards that this AutoDetect= finds, in its order; None if too little is known of them."""
    found = _cards_found(cards, detector)
    if found is None:
        return None
    records = []
    for card in found:
        # Only NVIDIA's detectors tell cores, and only NVML tells lanes.
        near = cores.detected(card.cpus) if cores and card.vendor == NVIDIA.name else None
        whole = GresRecord(place, detected_type(card.model or ""), 1, (card.path,), near, None, card)
        if detector == "nvidia":
            records.append(whole)
        elif card.mig_mode and release.slurmd_has(Since.MIG):
            records += _instances(whole, card, release)
        else:
            lanes = card.links if card.vendor == NVIDIA.name and card.links else [0] * len(cards)
            records.append(whole._replace(links=tuple(-1 if peer is card else lanes[peer.place] for peer in found)))
    return records


def _instances(whole: GresRecord, card: RealGpu, release: SlurmRelease) -> List[GresRecord]:
    from_size = not release.slurmd_has(Since.MIG_PROFILES_FROM_DRIVER)
    return [
        whole._replace(
            type=detected_mig_type(card.model or "", instance.profile or "", instance.memory_mib, from_size),
            files=whole.files + (instance.files or (f"instance {number}",)),
        )
        for number, instance in enumerate(card.mig)
    ]


def with_detected(
    configured: List[GresRecord], detected: List[GresRecord], version: str
) -> Tuple[List[GresRecord], List[Mismatch]]:
    """Replace each configured GPU by the detected one that it matches, and sort the list as slurmd does."""
    singles = [record for record in configured if record.files]
    for record in configured:
        if not record.files:
            singles += [record._replace(amount=1)] * min(record.amount, len(detected))
    singles.sort(key=_longest_type_first)
    unclaimed = sorted(_with_configured_types(detected, singles), key=_longest_type_first)
    gpus, mismatched = [], []
    for record in singles:
        match = next((other for other in unclaimed if _is_same_gpu(record, other)), None)
        if match is None:
            if record.files:
                gpus.append(record)
            continue
        unclaimed.remove(match)
        if _differ(record.cores, match.cores) or _differ(record.links, match.links):
            mismatched.append((record, match))
        else:
            gpus.append(match._replace(place=record.place) if record.files else match)
    gpus.sort(key=_by_file)
    if version >= "21.08":
        gpus.sort(key=lambda gpu: (0, gpu.links.index(-1)) if gpu.links and -1 in gpu.links else (1, 0))
    return gpus, mismatched


def _with_configured_types(detected: List[GresRecord], singles: List[GresRecord]) -> List[GresRecord]:
    """Give each detected GPU the longest unused configured type that is a part of its name."""
    unused = [record.type for record in singles if record.type]
    typed = []
    for gpu in sorted(detected, key=_longest_type_first):
        type_name = next((name for name in unused if name.lower() in (gpu.type or "").lower()), None)
        if type_name:
            unused.remove(type_name)
        typed.append(gpu._replace(type=type_name))
    return typed


def _is_same_gpu(configured: GresRecord, detected: GresRecord) -> bool:
    return configured.type in (None, detected.type) and configured.files in ((), detected.files)


def _differ(configured: object, detected: object) -> bool:
    return configured is not None and detected is not None and configured != detected


def _by_file(record: GresRecord) -> Tuple[object, ...]:
    return (0, _path_key(",".join(record.files))) if record.files else (1,)


def _longest_type_first(record: GresRecord) -> Tuple[object, ...]:
    return -len(record.type or ""), record.type or "", _by_file(record)
