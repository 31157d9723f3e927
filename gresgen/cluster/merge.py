"""Slurm's merge of gres.conf, Gres= and AutoDetect, which gives a node's devices in the order of their GRES index."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from gresgen.cluster import values
from gresgen.cluster.gres_conf import GresLine
from gresgen.cluster.slurm_conf import GresRequest
from gresgen.formats.sources import SourceLocation
from gresgen.util.hostlist import natural_key

if TYPE_CHECKING:
    from gresgen.normalize.model import Gpu

_path_key = functools.lru_cache(maxsize=1 << 12)(natural_key)


class GresRecord(NamedTuple):
    """One device, or an amount without a device. `cores` is a bit mask."""

    place: SourceLocation
    type: str | None
    amount: int
    files: tuple[str, ...]
    cores: int | None = None
    links: tuple[int, ...] | None = None
    # Set if AutoDetect found it.
    detected_gpu: "Gpu | None" = None


# The configured and the detected record of one GPU, which disagree. Slurm drops such a GPU.
Mismatch = tuple[GresRecord, GresRecord]


class MatchedLines(NamedTuple):
    """The records of one GRES name, and the lines that offer more than Gres= takes."""

    records: list[GresRecord]
    surplus: list[GresLine]


def match_lines(
    lines: list[GresLine], requests: Sequence[GresRequest], requested_at: SourceLocation, version: str
) -> MatchedLines:
    """Give each type of Gres= its lines, in turn. What no line supplies stays as an amount without a device."""
    amounts: dict[int | None, tuple[str | None, int]] = {}
    for _, type_name, amount in requests:
        key = values.name_hash(type_name) if type_name else None
        first_name, so_far = amounts.get(key, (type_name, 0))
        amounts[key] = first_name, so_far + amount
    records: list[GresRecord] = []
    surplus = []
    for type_name, missing in amounts.values():
        others = []
        for line in lines:
            entry = line.entry
            if not missing or (type_name and (entry.type or "").lower() != type_name.lower()):
                others.append(line)
                continue
            amount = min(entry.count or 0, missing)
            records += _records(line, entry.type if type_name else None, amount, version)
            missing -= amount
            if amount < (entry.count or 0):
                surplus.append(line)
        if missing:
            records.append(GresRecord(requested_at, type_name, missing, ()))
        lines = others
    return MatchedLines(records, surplus + [line for line in lines if line.entry.count])


def _records(line: GresLine, type_name: str | None, amount: int, version: str) -> list[GresRecord]:
    entry = line.entry
    cores = None if entry.cores is None else values.core_mask(entry.cores)
    links = values.links_of(entry.links, version) if entry.links else None
    devices = entry.devices[:amount] or [()]
    # Shares are divided among the files, rounding down.
    return [
        GresRecord(line.place, type_name, amount // len(devices), files, cores, links) for files in devices if amount
    ]


def with_detected(
    configured: list[GresRecord], detected: list[GresRecord], version: str
) -> tuple[list[GresRecord], list[Mismatch]]:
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


def _with_configured_types(detected: list[GresRecord], singles: list[GresRecord]) -> list[GresRecord]:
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


def _by_file(record: GresRecord) -> tuple[object, ...]:
    return (0, _path_key(",".join(record.files))) if record.files else (1,)


def _longest_type_first(record: GresRecord) -> tuple[object, ...]:
    return -len(record.type or ""), record.type or "", _by_file(record)


def shares(records: list[GresRecord], gpus: list[GresRecord]) -> list[int]:
    """How many shards or MPS shares each GPU gets."""
    if gpus and len(records) == 1 and not records[0].files:
        each, rest = divmod(records[0].amount, len(gpus))
        return [each] * (len(gpus) - rest) + [each + 1] * rest
    amounts = {record.files: record.amount for record in reversed(records)}
    return [amounts.get(gpu.files, 0) for gpu in gpus]
