"""Slurm's merge of gres.conf and Gres=, which gives a node's devices in the order of their GRES index."""

from collections.abc import Sequence
from typing import NamedTuple

from gresgen.cluster.gres_conf import GresLine
from gresgen.common.autodetect import GresRecord
from gresgen.common.gres_values import GresRequest, links_of, take_lines
from gresgen.common.slurm_syntax import core_mask
from gresgen.formats.sources import SourceLocation


class MatchedLines(NamedTuple):
    """The records of one GRES name, and the lines that offer more than Gres= takes."""

    records: list[GresRecord]
    surplus: list[GresLine]


def match_lines(
    lines: list[GresLine], requests: Sequence[GresRequest], requested_at: SourceLocation, version: str
) -> MatchedLines:
    """Give each type of Gres= its lines, in turn. What no line supplies stays as an amount without a device."""
    offers = [(line.entry.type, line.entry.count or 0) for line in lines]
    left = [count for _, count in offers]
    records: list[GresRecord] = []
    for position, type_name, amount in take_lines(offers, requests):
        if position is None:
            records.append(GresRecord(requested_at, type_name, amount, ()))
        else:
            records += _records(lines[position], type_name, amount, version)
            left[position] -= amount
    return MatchedLines(records, [line for line, count in zip(lines, left, strict=True) if count])


def match_per_gpu(lines: list[GresLine], gpus: list[GresRecord]) -> MatchedLines | None:
    """Give each GPU the Count= of the line of shares that has its Type and no file. None if the lines are not such."""
    if any(line.entry.has_file or not line.entry.type for line in lines):
        return None
    records = [
        GresRecord(line.place, gpu.type, line.entry.count or 0, gpu.files)
        for gpu in gpus
        for line in lines
        if (line.entry.type or "").lower() in (gpu.type or "").lower()
    ]
    return MatchedLines(records, [])


def _records(line: GresLine, type_name: str | None, amount: int, version: str) -> list[GresRecord]:
    entry = line.entry
    cores = None if entry.cores is None else core_mask(entry.cores)
    links = links_of(entry.links, version) if entry.links else None
    devices = entry.devices[:amount] or [()]
    # Shares are divided among the files, rounding down.
    return [
        GresRecord(line.place, type_name, amount // len(devices), files, cores, links) for files in devices if amount
    ]


def shares(records: list[GresRecord], gpus: list[GresRecord]) -> list[int]:
    """How many shards or MPS shares each GPU gets."""
    if gpus and len(records) == 1 and not records[0].files:
        each, rest = divmod(records[0].amount, len(gpus))
        return [each] * (len(gpus) - rest) + [each + 1] * rest
    amounts = {record.files: record.amount for record in reversed(records)}
    return [amounts.get(gpu.files, 0) for gpu in gpus]
