"""The GRES beside a node's GPUs: their shares, and what the settings list."""

from collections import defaultdict
from collections.abc import Sequence

from gresgen.normalize.names import first_match
from gresgen.settings.schema import OtherGres, Sharing
from gresgen.targets.rendering import LayoutError
from gresgen.targets.slurm.devices import Device
from gresgen.util.hostlist import expand

_FLAG_SPELLING = {"countonly": "CountOnly"}


def flags_word(flags: Sequence[str]) -> str:
    return f"Flags={','.join(_FLAG_SPELLING.get(flag, flag) for flag in flags)}" if flags else ""


def line(name: str, type_name: str | None, amount: str, flags: Sequence[str]) -> str:
    """A line of gres.conf, without NodeName=."""
    return " ".join(filter(None, [f"Name={name}", type_name and f"Type={type_name}", amount, flags_word(flags)]))


def gres_entry(name: str, type_name: str | None, count: int | str, no_consume: bool = False) -> str:
    """An entry of a node's Gres=."""
    return ":".join(filter(None, [name, type_name, "no_consume" if no_consume else None, str(count)]))


def add_lines(others: Sequence[OtherGres], lines: list[str], gres: list[str]) -> None:
    """Add a line for each, and one entry of Gres= for all the files of a name and Type."""
    files: defaultdict[tuple[str, str | None, bool], int] = defaultdict(int)
    for other in others:
        words = {"File": other.file, "Count": other.count, "Cores": other.cores, "Links": other.links}
        amount = " ".join(f"{key}={value}" for key, value in words.items() if value is not None)
        lines.append(line(other.name, other.type, amount, other.flags))
        if other.count:
            gres.append(gres_entry(other.name, other.type, other.count, other.no_consume))
        else:
            files[other.name, other.type, other.no_consume] += len(expand(other.file or ""))
    gres += [gres_entry(name, type_name, count, no_consume) for (name, type_name, no_consume), count in files.items()]


def spread(total: int, devices: int) -> list[int]:
    """Divide shares as Slurm does, with the remainder on the last devices."""
    each, rest = divmod(total, devices)
    return [each] * (devices - rest) + [each + 1] * rest


def shares_of(sharing: Sharing, devices: list[Device]) -> list[int]:
    if sharing.total:
        return spread(sharing.total, len(devices))
    return [_shares(sharing, device) for device in devices]


def _shares(sharing: Sharing, device: Device) -> int:
    if isinstance(sharing.per_gpu, dict):
        pattern = first_match(sharing.per_gpu, model=device.gpu.model, pci=device.gpu.pci, uuid=None)
        return sharing.per_gpu[pattern] if pattern else 0
    if sharing.memory_mib is None:
        return sharing.per_gpu or 1
    if device.memory_mib is None:
        raise LayoutError(
            f"shares by memory need the memory of GPU {device.gpu.pci}, which its facts lack. Collect on the node, or "
            "set per_gpu in place of memory_mib"
        )
    return max(1, device.memory_mib // sharing.memory_mib)
