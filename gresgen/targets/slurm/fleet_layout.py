"""Give each class of nodes that Slurm serves its layout. Classes that differ in minors share the deciding."""

import functools
from collections.abc import Hashable

from msgspec.structs import replace

from gresgen.normalize.model import Fleet, Hardware
from gresgen.settings.node_parameters import by_lower_key
from gresgen.targets.rendering import LayoutError, NodeRenderError
from gresgen.targets.slurm.layout import Layout, LayoutBuilder


@functools.lru_cache(maxsize=1)
def lay_out_fleet(fleet: Fleet) -> dict[Hardware, Layout]:
    layouts = {}
    decided: dict[Hashable, Layout | None] = {}
    for hardware, names in fleet.classes.items():
        key = _what_decides(hardware)
        if key not in decided:
            decided[key] = _decide(fleet, hardware, names)
        if layout := decided[key]:
            paths = [gpu.kernel_path for gpu in hardware.gpus]
            layouts[hardware] = replace(layout, gres_lines=tuple([line.format(*paths) for line in layout.gres_lines]))
    return layouts


def _what_decides(hardware: Hardware) -> Hashable:
    """All that LayoutBuilder reads. Of a minor, that is whether it is known and whether it is the GPU's ordinal."""
    slurm, gpus = hardware.settings.slurm, hardware.gpus
    minors = [None if gpu.minor is None else gpu.minor == gpu.ordinal for gpu in gpus]
    memory_sizes = [gpu.memory_mib for gpu in gpus] if slurm.shards or slurm.mps else []
    return hardware.family, *minors, *memory_sizes


def _decide(fleet: Fleet, hardware: Hardware, names: list[str]) -> Layout | None:
    """The layout, still without the kernel's paths. None if Slurm's files say nothing of these nodes."""
    # GRES that an override gives a node are meant for it, GPUs or not; the fleet's own are for GPU nodes.
    has_own_gres = hardware.settings.slurm.gres not in ((), fleet.site.settings.slurm.gres)
    others = hardware.settings.slurm.gres if hardware.is_gpu_node or has_own_gres else ()
    overrides = [fleet.site.settings.overrides[index] for index in fleet.site.overrides_of(names[0])]
    has_own_parameters = any(value for each in overrides for _, value in by_lower_key(each).values())
    if not (hardware.is_gpu_node or has_own_gres or has_own_parameters) or "slurm" not in hardware.settings.targets:
        return None
    try:
        return LayoutBuilder(hardware, fleet.slurm_releases.of_node(hardware.slurm_version)).layout(others)
    except LayoutError as error:
        raise NodeRenderError(names, error) from error
