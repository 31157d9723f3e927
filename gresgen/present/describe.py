"""Short descriptions of a node's parts, which drift and show both print."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct

from gresgen.common.mig import describe_layout
from gresgen.common.nics import KIND_NAMES
from gresgen.common.number_list import format_list
from gresgen.facts.codec import cpu_set
from gresgen.facts.schema import Cpu, Facts, GpuFacts, Network, Nic
from gresgen.normalize.mig_layouts import unmet_layouts
from gresgen.settings.schema import NodeSettings

# A field's path, such as gpus[0].minor, and its two values.
FieldChange = tuple[str, object, object]
MOST_FIELDS = 4
NO_NICS = "none"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "unknown" if value is None else str(value)


def arrow(before: object, after: object) -> str:
    return f"{shown(before)} -> {shown(after)}"


def listed(values: Iterable[object]) -> str:
    return ",".join(["?" if value is None else str(value) for value in values])


def minors(gpus: Sequence[GpuFacts]) -> str:
    """List the GPUs' minors. Those of a card's partitions, which can be many, are folded into ranges."""
    if all(gpu.partition is None for gpu in gpus):
        return listed([gpu.minor for gpu in gpus])
    cards = ([gpu.minor for gpu in card] for _, card in itertools.groupby(gpus, lambda gpu: gpu.pci))
    return ",".join(format_list(known) if (known := [n for n in card if n is not None]) else "?" for card in cards)


def tally(names: Iterable[str]) -> str:
    return " + ".join(f"{count} x {name}" for name, count in Counter(names).items())


def models(gpus: Iterable[GpuFacts]) -> str:
    return tally(gpu.model or "unknown model" for gpu in gpus) or "no GPUs"


def for_gpus(statements: Iterable[tuple[GpuFacts, str]], among: Iterable[GpuFacts]) -> str:
    """Join statements about GPUs, and say once what holds for several."""
    addresses: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for gpu, statement in statements:
        addresses[statement][gpu.pci] = None
    total = len({gpu.pci for gpu in among})
    return "; ".join(
        f"all GPUs: {statement}" if len(named) == total > 1 else f"GPU {', '.join(named)}: {statement}"
        for statement, named in addresses.items()
    )


def cpus(cpu: Cpu | None) -> str:
    if cpu is None:
        return "unknown CPUs"
    cores = [core for package in cpu.packages for core in package.cores]
    counts = {
        "socket": len(cpu.packages),
        "NUMA node": sum(bool(node.cpus) for node in cpu.numa_nodes),
        "core": len(cores),
        "CPU": sum(len(cpu_set(core)) for core in cores),
    }
    return ", ".join(counted(number, noun) for noun, number in counts.items() if number)


def memory(memory_mib: int) -> str:
    return f"{memory_mib:,} MiB"


def locality(gpu: GpuFacts) -> str:
    place = "no NUMA node" if gpu.numa_node is None else f"NUMA node {gpu.numa_node}"
    return f"{place} (CPUs {gpu.local_cpus})" if gpu.local_cpus else place


def links(gpu: GpuFacts) -> str:
    if gpu.links is None:
        return "unknown links"
    ends = {link.peer: link.lanes for link in gpu.links} | {"switches": gpu.switch_lanes, "the CPU": gpu.cpu_lanes}
    linked = [f"{counted(lanes, 'link')} to {end}" for end, lanes in sorted(ends.items()) if lanes]
    return " + ".join(linked) or "no links"


def mig(gpu: GpuFacts) -> str:
    if not gpu.mig_mode:
        return "no MIG"
    return tally(sorted(device.profile or "unknown profile" for device in gpu.mig_devices)) or "no MIG instances"


def unmet_mig_layouts(facts: Facts, settings: NodeSettings) -> str:
    """Empty if each card is split as the setting mig_layout says."""
    unmet = unmet_layouts(facts, settings)
    return for_gpus(((gpu, f"{mig(gpu)}, and mig_layout says {describe_layout(to)}") for gpu, to in unmet), facts.gpus)


def nic_names(nics: Iterable[Nic]) -> str:
    return ",".join([nic.name or nic.pci or "?" for nic in nics]) or "none"


def nic_counts(network: Network) -> str:
    """Count NICs by kind and state, as in 7 x InfiniBand at 400 Gb/s + 1 x InfiniBand (down)."""
    return tally(sorted(map(_nic_state, network.nics))) or NO_NICS


def _nic_state(nic: Nic) -> str:
    rate = f" at {nic.gbit_per_s} Gb/s" if nic.gbit_per_s else ""
    return KIND_NAMES.get(nic.kind or "", "unknown kind") + (" (down)" if nic.up is False else rate)


def changed_options(old: Facts, new: Facts) -> dict[str, tuple[str, str]]:
    """Give both values of each module option that differs. One that only one side has came with a driver release."""
    before, after = (facts.driver.params if facts.driver else {} for facts in (old, new))
    names = sorted(name for name, value in after.items() if before.get(name, value) != value)
    return {name: (before[name] or "unset", after[name] or "unset") for name in names}


def changed_fields(old: object, new: object, path: str = "") -> Iterator[FieldChange]:
    """Find the innermost fields in which two records of facts differ."""
    if isinstance(old, Struct) and isinstance(new, Struct):
        for field in old.__struct_fields__:
            yield from changed_fields(getattr(old, field), getattr(new, field), f"{path}.{field}".lstrip("."))
    elif isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from changed_fields(old.get(name), new.get(name), f"{path}.{name}")
    elif isinstance(old, tuple) and isinstance(new, tuple) and old != new:
        for position, pair in enumerate(itertools.zip_longest(old, new, fillvalue="absent")):
            yield from changed_fields(pair[0], pair[1], f"{path}[{position}]")
    elif old != new:
        yield path, old, new


def fields(changes: Iterable[FieldChange], compare: Callable[[object, object], str] = arrow) -> str:
    """Name fields that have no wording of their own, each with its two values."""
    texts = [f"{path} {compare(old, new)}" for path, old, new in changes]
    return ", ".join(texts[:MOST_FIELDS]) + (f" and {len(texts) - MOST_FIELDS} more" if texts[MOST_FIELDS:] else "")
