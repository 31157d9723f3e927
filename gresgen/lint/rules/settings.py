"""Rules for gresgen's settings that are each valid and clash together."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gresgen.common.compute_modes import plain_mode
from gresgen.formats.sources import Source, SourceLocation
from gresgen.lint.context import Context
from gresgen.lint.findings import Hits, RuleSet
from gresgen.normalize.model import Fleet
from gresgen.settings.schema import NodeSettings
from gresgen.settings.site import Site
from gresgen.util import hostlist
from gresgen.util.validation import FieldPath


class SharingSettings(NamedTuple):
    """A node's settings, and the compute modes that its NVIDIA GPUs will be in."""

    settings: NodeSettings
    modes: frozenset[str]
    source: Source
    lines: Mapping[FieldPath, int]

    def place_of(self, key: str) -> SourceLocation:
        return SourceLocation(self.source, next((line for path, line in self.lines.items() if path[-1:] == (key,)), 1))

    def shares(self, kind: str) -> bool:
        return "slurm" in self.settings.targets and getattr(self.settings.slurm, kind) is not None


RULES: RuleSet[SharingSettings] = RuleSet("Settings")
MIG_LAYOUT_UNFIT = RULES.declare(
    "mig-layout-unfit",
    "drained",
    reason="The card would be left with no instances.",
    fix="Give it a layout that its profiles allow.",
)


def lint(site: Site, source: Source, lines: Mapping[FieldPath, int], context: Context) -> None:
    groups = _by_facts(context.fleet) if context.fleet else _by_overrides(site)
    for settings, modes, names in groups:
        RULES.run(SharingSettings(settings, modes, source, lines), context.findings, nodes=names)
    for hardware, names in context.fleet.classes.items() if context.fleet else ():
        if hardware.unfit_layout:
            node = SharingSettings(hardware.settings, frozenset(), source, lines)
            context.findings.add(MIG_LAYOUT_UNFIT, node.place_of("mig_layout"), hardware.unfit_layout, names)


def _by_facts(fleet: Fleet) -> Iterator[tuple[NodeSettings, frozenset[str], list[str]]]:
    for hardware, names in fleet.classes.items():
        settings = hardware.settings
        if settings.mps_daemon or settings.slurm.mps or settings.slurm.shards:
            gpus = [gpu for gpu in hardware.nvidia_gpus if not gpu.withheld and not gpu.mig_mode]
            groups = defaultdict(list)
            for name in names:
                # A mode that the settings leave alone is the one in the facts.
                facts = fleet.nodes[name].gpu_facts
                modes = frozenset(gpu.wanted_mode or facts[gpu.index].compute_mode or "default" for gpu in gpus)
                groups[modes].append(name)
            yield from ((settings, modes, group) for modes, group in groups.items())


def _by_overrides(site: Site) -> Iterator[tuple[NodeSettings, frozenset[str], list[str]]]:
    groups: dict[int, tuple[NodeSettings, list[str]]] = {id(site.settings): (site.settings, [])}
    for override in site.settings.overrides:
        for name in hostlist.expand(override.host_list):
            settings = site.for_node(name)
            groups.setdefault(id(settings), (settings, []))[1].append(name)
    for settings, names in groups.values():
        mode = settings.compute_mode or "default"
        yield settings, frozenset(map(plain_mode, [mode] if isinstance(mode, str) else mode.values())), names


@RULES.warning(
    reason="Slurm puts several jobs on the GPU, and all but the first fail to open it.",
    fix="Use compute_mode: default with shards, or share through MPS.",
)
def shards_in_exclusive_mode(node: SharingSettings) -> Hits:
    if node.shares("shards") and "exclusive_process" in node.modes and not node.settings.mps_daemon:
        yield node.place_of("shards"), "slurm.shards is set for GPUs in exclusive_process mode"


@RULES.warning(
    reason="A process can then open the GPU past the MPS server, and escapes its share.",
    fix="Set compute_mode: exclusive_process.",
)
def mps_in_shared_mode(node: SharingSettings) -> Hits:
    if "default" in node.modes:
        if node.settings.mps_daemon:
            yield node.place_of("mps_daemon"), "mps_daemon is set for GPUs in the shared, default mode"
        elif node.shares("mps"):
            yield node.place_of("mps"), "slurm.mps is set for GPUs in the shared, default mode"
