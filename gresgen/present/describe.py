"""Short descriptions of a node's parts, which drift and show both print."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from gresgen.common.number_list import format_list
from gresgen.facts.codec import cpu_set
from gresgen.facts.schema import Cpu, Facts, GpuFacts


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "unknown" if value is None else str(value)


def listed(values: Iterable[object]) -> str:
    return ",".join(["?" if value is None else str(value) for value in values])


def minors(gpus: Sequence[GpuFacts]) -> str:
    """The partitions of a card have minors in a row, and up to 64 in a node."""
    if all(gpu.partition is None for gpu in gpus):
        return listed([gpu.minor for gpu in gpus])
    cards = ([gpu.minor for gpu in card] for _, card in itertools.groupby(gpus, lambda gpu: gpu.pci))
    return ",".join(format_list(known) if (known := [n for n in card if n is not None]) else "?" for card in cards)


def tally(names: Iterable[str]) -> str:
    return " + ".join(f"{count} x {name}" for name, count in Counter(names).items())


def for_gpus(statements: Iterable[tuple[GpuFacts, str]], among: Iterable[GpuFacts]) -> str:
    """What holds for several GPUs is said once."""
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


def locality(gpu: GpuFacts) -> str:
    place = "no NUMA node" if gpu.numa_node is None else f"NUMA node {gpu.numa_node}"
    return f"{place} (CPUs {gpu.local_cpus})" if gpu.local_cpus else place


def links(gpu: GpuFacts) -> str:
    if gpu.links is None:
        return "unknown links"
    ends = {link.peer: link.lanes for link in gpu.links} | {"switches": gpu.switch_lanes, "the CPU": gpu.cpu_lanes}
    return (
        " + ".join(f"{counted(lanes, 'link')} to {end}" for end, lanes in sorted(ends.items()) if lanes) or "no links"
    )


def mig(gpu: GpuFacts) -> str:
    if not gpu.mig_mode:
        return "no MIG"
    return tally(sorted(device.profile or "unknown profile" for device in gpu.mig_devices)) or "no MIG instances"


def changed_options(old: Facts, new: Facts) -> dict[str, tuple[str, str]]:
    """Options that only one side has came or went with a driver release, and nobody changed them."""
    before, after = (facts.driver.params if facts.driver else {} for facts in (old, new))
    names = sorted(name for name, value in after.items() if before.get(name, value) != value)
    return {name: (before[name] or "unset", after[name] or "unset") for name in names}
