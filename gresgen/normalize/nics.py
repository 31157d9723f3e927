"""Pair each GPU with its NICs: choose the NICs that are for jobs, take the nearest, and spread ties evenly."""

import fnmatch
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

from gresgen.common.nics import EFA, INFINIBAND, IWARP, ROCE, SLINGSHOT
from gresgen.facts.schema import Network, Nic
from gresgen.normalize import names
from gresgen.normalize.model import Gpu, Hardware, NicPairs

# As nvidia-smi names them, nearest first.
DISTANCES = ("PIX", "PXB", "PHB", "NODE", "SYS")
PIX, PXB, PHB, NODE, SYS = range(len(DISTANCES))
# A position in DISTANCES, and a number that is lower for the nearer of two NICs at that distance.
_Nearness = tuple[int, int]
# By NIC, then by the GPU's address.
_NearnessTable = dict[Nic, dict[str, _Nearness]]


def pair(hardware: Hardware, network: Network) -> NicPairs:
    """Pair a node's GPUs with its NICs. The partitions of one card have the same NICs."""
    if not network.nics:
        return NicPairs(((),) * len(hardware.gpus), (None,) * len(hardware.gpus), {})
    cards = list({gpu.pci: gpu for gpu in hardware.gpus}.values())
    table = _nearness_table(hardware, cards, network)
    left_out = _left_out(hardware, table, len(cards))
    usable = [nic for nic in network.nics if nic not in left_out]
    allowed = {gpu.pci: _allowed(hardware, gpu, network.nics, usable) for gpu in cards}
    chosen = _spread(allowed, table)
    paired = {nic for nics in chosen.values() for nic in nics}
    return NicPairs(
        of_gpu=tuple(chosen.get(gpu.pci, ()) for gpu in hardware.gpus),
        distances=tuple(
            DISTANCES[table[chosen[gpu.pci][0]][gpu.pci][0]] if gpu.pci in chosen else None for gpu in hardware.gpus
        ),
        left_out={nic: left_out.get(nic, "others are nearer") for nic in network.nics if nic not in paired},
    )


def _nearness_table(hardware: Hardware, cards: list[Gpu], network: Network) -> _NearnessTable:
    paths = {each.pci: each.pci_path for each in network.gpu_paths}
    sockets = {core.numa_node: core.package for core in hardware.topology.cores} if hardware.topology else {}
    return {nic: {gpu.pci: _nearness(gpu, paths.get(gpu.pci), nic, sockets) for gpu in cards} for nic in network.nics}


def _left_out(hardware: Hardware, table: _NearnessTable, gpu_count: int) -> dict[Nic, str]:
    """Give the reason for each NIC that a GPU gets only if the settings name it for that GPU."""
    setting = hardware.settings.nics
    if not isinstance(setting, tuple):
        return _not_for_jobs(table, gpu_count)
    named = _named(table, setting)
    return {nic: "not in the setting `nics`" for nic in table if nic not in named}


def _allowed(hardware: Hardware, gpu: Gpu, nics: Sequence[Nic], usable: list[Nic]) -> list[Nic]:
    """The NICs that the settings name for this GPU, or else the usable ones."""
    by_gpu = hardware.settings.nics if isinstance(hardware.settings.nics, dict) else {}
    pattern = names.first_match(by_gpu, model=gpu.model, pci=gpu.pci, uuid=None)
    return _named(nics, by_gpu[pattern]) if pattern else usable


def matches(pattern: str, nic: Nic) -> bool:
    """Say whether a pattern of the settings is the NIC's PCI address, or a glob on its name."""
    return names.is_address(pattern, nic.pci) or fnmatch.fnmatchcase((nic.name or "").lower(), pattern.lower())


def _named(nics: Iterable[Nic], patterns: Sequence[str]) -> list[Nic]:
    """The NICs that the settings name."""
    return [nic for nic in nics if any(_takes(pattern, nic) for pattern in patterns)]


def _takes(pattern: str, nic: Nic) -> bool:
    """A wildcard does not take a NIC that is down."""
    return matches(pattern, nic) and (nic.up is not False or set(pattern).isdisjoint("*?["))


def _nearness(gpu: Gpu, gpu_path: str | None, nic: Nic, sockets: dict[int | None, int]) -> _Nearness:
    stated = next((each.distance for each in nic.distances if each.gpu == gpu.pci), None)
    if stated:
        return DISTANCES.index(stated), 0
    paths = [path.split("/") if path else [] for path in (gpu_path, nic.pci_path)]
    # The first step of a path is the root bus, and the second is a port of the CPU.
    shared = sum(itertools.takewhile(bool, map(operator.eq, *paths)))
    if shared > 1:
        return PIX if max(map(len, paths)) - shared <= 1 else PXB, -shared
    if None not in (gpu.numa_node, nic.numa_node) and gpu.numa_node != nic.numa_node:
        # A virtual machine can have one root bus for all of its NUMA nodes.
        return SYS, int(sockets.get(gpu.numa_node) != sockets.get(nic.numa_node))
    return PHB if shared else NODE, 0


def _not_for_jobs(table: _NearnessTable, gpu_count: int) -> dict[Nic, str]:
    """Give the reason for each NIC that jobs should not use."""
    # The GPUs that share a PCIe switch with each NIC.
    beside = {nic: {pci for pci, (distance, _) in row.items() if distance <= PXB} for nic, row in table.items()}
    reasons = {nic: reason for nic in table if (reason := _own_reason(nic, bool(beside[nic])))}
    kinds: defaultdict[str | None, list[Nic]] = defaultdict(list)
    for nic in table:
        if nic not in reasons:
            kinds[nic.kind].append(nic)
    if not kinds:
        return reasons
    served = {kind: len({pci for nic in nics for pci in beside[nic]}) for kind, nics in kinds.items()}
    # A job's tasks must be on one network. EFA and Slingshot are fitted for nothing but jobs. UCX lacks iWARP.
    best = max(kinds, key=lambda kind: (kind in (EFA, SLINGSHOT), kind != IWARP, served[kind], kind == INFINIBAND))
    reasons |= {nic: "another kind of network" for kind, nics in kinds.items() if kind != best for nic in nics}
    if 2 * served[best] > gpu_count:
        reasons |= {nic: "not on a GPU's PCIe switch" for nic in kinds[best] if not beside[nic]}
    left = [nic for nic in kinds[best] if nic not in reasons]
    return reasons | dict.fromkeys(_much_slower(left), "much slower than the others")


def _much_slower(nics: list[Nic]) -> list[Nic]:
    """The NICs that have less than half the rate of the fastest."""
    rates = {nic: nic.gbit_per_s for nic in nics if nic.gbit_per_s}
    fastest = max(rates.values(), default=0)
    return [nic for nic, rate in rates.items() if 2 * rate < fastest]


def _own_reason(nic: Nic, is_beside_a_gpu: bool) -> str | None:
    if nic.serves == "nvswitch":
        return "manages the NVSwitches"
    if nic.up is False:
        return "down"
    if nic.serves == "default-route" and nic.kind in (ROCE, IWARP) and not is_beside_a_gpu:
        return "carries the default route"
    return None


def _spread(allowed: dict[str, list[Nic]], table: _NearnessTable) -> dict[str, tuple[Nic, ...]]:
    """Give each GPU some of its nearest NICs. GPUs that are nearer to theirs choose first."""
    ties: defaultdict[tuple[_Nearness, tuple[Nic, ...]], list[str]] = defaultdict(list)
    for pci, nics in allowed.items():
        if nics:
            best = min(table[nic][pci] for nic in nics)
            ties[best, tuple(nic for nic in nics if table[nic][pci] == best)].append(pci)
    chosen = {}
    # How many GPUs' traffic each NIC carries.
    load: defaultdict[Nic, Fraction] = defaultdict(Fraction)
    for (_, tie), waiting in sorted(ties.items(), key=lambda entry: (entry[0][0], len(entry[0][1]))):
        while waiting:
            least = min(load[nic] for nic in tie)
            idlest = tuple(nic for nic in tie if load[nic] == least)
            now = waiting if idlest == tie else waiting[: len(idlest)]
            for pci, share in zip(now, _even_shares(idlest, len(now)), strict=True):
                chosen[pci] = share
                for nic in share:
                    load[nic] += Fraction(1, len(share))
            waiting = waiting[len(now) :]
    return chosen


def _even_shares(nics: tuple[Nic, ...], gpu_count: int) -> Iterator[tuple[Nic, ...]]:
    """Deal NICs out in order. Where neither number divides the other, only sharing them all is even."""
    divides = len(nics) % gpu_count == 0 or gpu_count % len(nics) == 0
    for position in range(gpu_count):
        first = position * len(nics) // gpu_count
        yield nics[first : first + max(len(nics) // gpu_count, 1)] if divides else nics
