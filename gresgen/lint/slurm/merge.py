"""Slurm's merge of gres.conf, Gres= and AutoDetect, which gives a node's devices in the order of their GRES index."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from gresgen.formats.sources import SourceLocation
from gresgen.lint.slurm import values
from gresgen.lint.slurm.gres_conf import Line
from gresgen.lint.slurm.slurm_conf import Promise
from gresgen.util.hostlist import natural_key

if TYPE_CHECKING:
    from gresgen.normalize.model import Gpu

_path_key = functools.lru_cache(maxsize=1 << 12)(natural_key)


class Record(NamedTuple):
    """One device, or an amount without a device. `cores` is a bit mask."""

    place: SourceLocation
    type: str | None
    amount: int
    files: tuple[str, ...]
    cores: int | None = None
    links: tuple[int, ...] | None = None
    # Set if AutoDetect found it.
    found: "Gpu | None" = None


class Taken(NamedTuple):
    """The records of one GRES name, and how much of each line was left over."""

    records: list[Record]
    surplus: list[tuple[Line, int]]


def take(lines: list[Line], promises: Sequence[Promise], promised_at: SourceLocation, version: str) -> Taken:
    """Each type of Gres= takes its lines in turn. What no line supplies stays as an amount without a device."""
    amounts: dict[int | None, tuple[str | None, int]] = {}
    for _, type_name, amount in promises:
        key = values.name_hash(type_name) if type_name else None
        first_name, so_far = amounts.get(key, (type_name, 0))
        amounts[key] = first_name, so_far + amount
    records: list[Record] = []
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
                surplus.append((line, (entry.count or 0) - amount))
        if missing:
            records.append(Record(promised_at, type_name, missing, ()))
        lines = others
    return Taken(records, surplus + [(line, line.entry.count) for line in lines if line.entry.count])


def _records(line: Line, type_name: str | None, amount: int, version: str) -> list[Record]:
    entry = line.entry
    cores = None if entry.cores is None else values.core_mask(entry.cores)
    links = values.links_of(entry.links, version) if entry.links else None
    devices = entry.devices[:amount] or [()]
    # Shares are divided among the files, rounding down.
    return [Record(line.place, type_name, amount // len(devices), files, cores, links) for files in devices if amount]


class Detection(NamedTuple):
    gpus: list[Record]
    # Configured and detected records of one GPU that disagree. Slurm drops such a GPU.
    mismatched: list[tuple[Record, Record]]


def with_detected(configured: list[Record], detected: list[Record], version: str) -> Detection:
    """A detected GPU replaces the configured one that it matches, and the list is then sorted."""
    singles = [record for record in configured if record.files]
    for record in configured:
        singles += [] if record.files else [record._replace(amount=1)] * min(record.amount, len(detected))
    singles.sort(key=_longest_type_first)
    unclaimed = sorted(_with_configured_types(detected, singles), key=_longest_type_first)
    gpus, mismatched = [], []
    for record in singles:
        match = next((other for other in unclaimed if _is_same_gpu(record, other)), None)
        if match is None:
            gpus += [record] if record.files else []
            continue
        unclaimed.remove(match)
        if _differ(record.cores, match.cores) or _differ(record.links, match.links):
            mismatched.append((record, match))
        else:
            gpus.append(match._replace(place=record.place) if record.files else match)
    gpus.sort(key=_by_file)
    if version >= "21.08":
        gpus.sort(key=lambda gpu: (0, gpu.links.index(-1)) if gpu.links and -1 in gpu.links else (1, 0))
    return Detection(gpus, mismatched)


def _with_configured_types(detected: list[Record], singles: list[Record]) -> list[Record]:
    """Each detected GPU uses up the longest configured type that is a part of its name."""
    unused = [record.type for record in singles if record.type]
    typed = []
    for gpu in sorted(detected, key=_longest_type_first):
        type_name = next((name for name in unused if name.lower() in (gpu.type or "").lower()), None)
        if type_name:
            unused.remove(type_name)
        typed.append(gpu._replace(type=type_name))
    return typed


def _is_same_gpu(configured: Record, detected: Record) -> bool:
    return configured.type in (None, detected.type) and configured.files in ((), detected.files)


def _differ(configured: object, detected: object) -> bool:
    return configured is not None and detected is not None and configured != detected


def _by_file(record: Record) -> tuple[object, ...]:
    return (0, _path_key(",".join(record.files))) if record.files else (1,)


def _longest_type_first(record: Record) -> tuple[object, ...]:
    return -len(record.type or ""), record.type or "", _by_file(record)


def shares(records: list[Record], gpus: list[Record]) -> list[int]:
    """How many shards or MPS shares each GPU gets."""
    if gpus and len(records) == 1 and not records[0].files:
        each, rest = divmod(records[0].amount, len(gpus))
        return [each + (position >= len(gpus) - rest) for position in range(len(gpus))]
    amounts = {record.files: record.amount for record in reversed(records)}
    return [amounts.get(gpu.files, 0) for gpu in gpus]
