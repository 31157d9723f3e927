"""Build the model from facts and settings."""

import functools
import operator
from collections.abc import Collection, Iterable
from typing import cast

from msgspec.structs import replace

from gresgen.common.compute_modes import plain_mode
from gresgen.common.device_paths import capability_path
from gresgen.common.mig import MigLayout
from gresgen.common.slurm_releases import FleetReleases
from gresgen.common.vendors import NVIDIA, order_key
from gresgen.facts.schema import ComputeMode, Facts, GpuFacts, Link, MigDevice, Network
from gresgen.normalize import cores, mig_layouts, names, nics
from gresgen.normalize.keys import fields_except
from gresgen.normalize.model import Fleet, Gpu, Hardware, MigInstance, Node, Topology
from gresgen.settings.schema import NodeSettings
from gresgen.settings.site import Site

# The fields that are named here shape no file that the nodes of a class share.
_NODE = fields_except(Facts, "node", "gpus", "driver", "unavailable", "faults", "undescribed_gpus", "network")
_UNSHARED = ("uuid", "fabric", "kfd_node", "cpu_lanes", "compute_mode", "persistence_mode", "mig_devices")
# These two tell the classes of one family apart.
_WITHIN_FAMILY = ("minor", "memory_mib")
_GPU = fields_except(GpuFacts, *_UNSHARED, *_WITHIN_FAMILY)
_GPU_WITHIN_FAMILY = operator.attrgetter(*_WITHIN_FAMILY)
_MIG = fields_except(MigDevice, "uuid")
_NO_NICS = Network()
_order_key = functools.lru_cache(maxsize=1 << 14)(order_key)

# The type, whether the GPU is withheld, and its wanted compute mode.
_GpuSettings = tuple[str | None, bool, ComputeMode | None]
_Layouts = list[MigLayout | None]


def normalize(
    fleet: Iterable[Facts],
    site: Site | None = None,
    releases: FleetReleases | None = None,
    is_partial: bool = False,
    borrowed: Collection[Facts] = (),
    as_declared: bool = False,
) -> Fleet:
    """Build the model. `releases` are those of the whole cluster, and `is_partial` says that nodes are left out.

    `borrowed` are the facts of further nodes, as normalize.borrowed makes them. With `as_declared`, the model's cards
    are split as the setting mig_layout says, whatever instances the facts have.
    """
    site = site or Site()
    nodes = {}
    classes: dict[Hardware, list[str]] = {}
    first_of_family: dict[object, Hardware] = {}
    known: dict[object, Hardware] = {}
    pair_nics = functools.cache(nics.pair)
    borrowers = {facts.node for facts in borrowed}
    for facts in sorted([*fleet, *borrowed], key=operator.attrgetter("node")):
        settings = site.for_node(facts.node)
        cards = real_cards = in_order(facts.gpus)
        layouts = [mig_layouts.declared_layout(card, settings) for card in cards] if settings.mig_layout else []
        if layouts and as_declared:
            cards = tuple(mig_layouts.as_declared(*pair, facts) for pair in zip(cards, layouts, strict=True))
        choices = _apply_settings(cards, settings)
        instances = [frozenset(map(_MIG, card.mig_devices)) if card.mig_devices else None for card in cards]
        is_borrowed = facts.node in borrowers
        may_share_image = settings.slurm.node_local or site.lender_of.get(facts.node, facts.node) != facts.node
        of_cards = (*map(_GPU, cards), *choices, *instances, *layouts)
        key = (id(settings), is_borrowed, may_share_image, _NODE(facts), *of_cards)
        first = first_of_family.get(key)
        if first is None:
            topology = cores.topology_of(facts.cpu) if facts.cpu else None
            first = first_of_family[key] = Hardware(
                family=len(first_of_family),
                gpus=_gpus(cards, topology, choices, layouts),
                topology=topology,
                slurm_version=slurm_version(facts, site),
                settings=settings,
                slurm_lacks=facts.slurm_lacks,
                had_gpus=facts.had_gpus,
                memory_mib=facts.memory_mib,
                has_cpuless_numa_nodes=bool(facts.cpu and not all(node.cpus for node in facts.cpu.numa_nodes)),
                is_borrowed=is_borrowed,
                may_share_image=may_share_image,
                unfit_layout=_why_unfit(cards, layouts, facts),
            )
        own = (first, *map(_GPU_WITHIN_FAMILY, cards))
        hardware = known.get(own)
        if hardware is None:
            pairs = zip(first.gpus, cards, strict=True)
            gpus = [replace(gpu, minor=card.minor, memory_mib=card.memory_mib) for gpu, card in pairs]
            hardware = known[own] = replace(first, gpus=tuple(gpus))
            classes[hardware] = []
        classes[hardware].append(facts.node)
        nodes[facts.node] = Node(facts.node, hardware, facts, real_cards, pair_nics(first, facts.network or _NO_NICS))
    own_releases = FleetReleases.among(hardware.slurm_version for hardware in classes)
    return Fleet(nodes, classes, site, releases or own_releases, is_partial)


def slurm_version(facts: Facts, site: Site) -> str | None:
    return site.for_node(facts.node).slurm.version or facts.slurm_version


def releases_of(fleet: Iterable[Facts], site: Site) -> FleetReleases:
    return FleetReleases.among(slurm_version(facts, site) for facts in fleet)


def in_order(cards: Iterable[GpuFacts]) -> tuple[GpuFacts, ...]:
    return tuple(sorted(cards, key=lambda card: _order_key(card.vendor, card.pci, card.kfd_node, card.partition)))


def _apply_settings(cards: tuple[GpuFacts, ...], settings: NodeSettings) -> list[_GpuSettings]:
    modes = {"*": settings.compute_mode} if isinstance(settings.compute_mode, str) else settings.compute_mode or {}
    if not (settings.types or settings.withhold or modes):
        return [(names.short_type(card.model), False, None) for card in cards]
    choices: list[_GpuSettings] = []
    for card in cards:
        pinned, withheld, mode_pattern = (
            names.first_match(patterns, model=card.model, pci=card.pci, uuid=card.uuid) if patterns else None
            for patterns in (settings.types, settings.withhold, modes)
        )
        # Prohibited mode also closes a withheld card to whole-node jobs and to logins.
        mode = "prohibited" if withheld else mode_pattern and plain_mode(modes[mode_pattern])
        wanted = cast(ComputeMode, mode) if mode and card.vendor == NVIDIA.name and not card.mig_mode else None
        choices.append((settings.types[pinned] if pinned else names.short_type(card.model), bool(withheld), wanted))
    return choices


def _why_unfit(cards: tuple[GpuFacts, ...], layouts: _Layouts, facts: Facts) -> str | None:
    pairs = zip(cards, layouts, strict=False)
    causes = (mig_layouts.why_unfit(layout, card.model, facts.mig_profiles) for card, layout in pairs if layout)
    return next(filter(None, causes), None)


def _instances(devices: tuple[MigDevice, ...]) -> tuple[MigInstance, ...]:
    return tuple(
        MigInstance(
            device.gpu_instance,
            device.compute_instance,
            device.profile,
            device.memory_mib,
            tuple(map(capability_path, device.capability_minors)),
        )
        for device in sorted(devices, key=operator.attrgetter("gpu_instance", "compute_instance"))
    )


@functools.lru_cache(maxsize=1 << 12)
def _lanes_to_each(links: tuple[Link, ...], addresses: tuple[str, ...], index: int) -> tuple[int, ...]:
    """The lanes from the GPU at `index` to each of the node's GPUs, with -1 for itself."""
    lanes = {link.peer: link.lanes for link in links}
    # Partitions of one AMD card are at least as close as two linked cards.
    lanes[addresses[index]] = 1
    return tuple(-1 if position == index else lanes.get(address, 0) for position, address in enumerate(addresses))


def _gpus(
    cards: tuple[GpuFacts, ...], topology: Topology | None, choices: list[_GpuSettings], layouts: _Layouts
) -> tuple[Gpu, ...]:
    addresses = tuple([card.pci for card in cards])
    vendors = [card.vendor for card in cards]
    gpus = []
    for index, (card, (type_name, withheld, mode)) in enumerate(zip(cards, choices, strict=True)):
        cpus, socket = cores.locality(topology, card.local_cpus, card.numa_node)
        gpus.append(
            Gpu(
                index=index,
                ordinal=index - vendors.index(card.vendor),
                vendor=card.vendor,
                pci=card.pci,
                partition=card.partition,
                minor=card.minor,
                nvml_index=card.nvml_index,
                cuda_index=card.cuda_index,
                model=card.model,
                type=type_name,
                memory_mib=card.memory_mib,
                numa_node=card.numa_node,
                socket=socket,
                cpus=cpus,
                links=None if card.links is None else _lanes_to_each(card.links, addresses, index),
                switch_lanes=card.switch_lanes,
                mig_mode=bool(card.mig_mode),
                mig=_instances(card.mig_devices) if card.mig_devices else (),
                withheld=withheld,
                wanted_mode=mode,
                mig_layout=layouts[index] if layouts else None,
            )
        )
    return tuple(gpus)
