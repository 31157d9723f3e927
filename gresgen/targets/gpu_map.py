"""The GPU map: all of a GPU's numbers on one line, for shell scripts and the boot program."""

import functools

from gresgen.common.gpu_map import COLUMNS, PATH, UNKNOWN, word
from gresgen.targets.rendering import Rendering

_word = functools.lru_cache(maxsize=1 << 12, typed=True)(word)


def render(rendering: Rendering) -> None:
    columns = " ".join(COLUMNS)
    for hardware, names in rendering.fleet.classes.items():
        if not hardware.gpus:
            continue
        # Only the UUID differs within a class.
        halves = [
            (
                " ".join(map(_word, (gpu.index, gpu.pci, gpu.minor, gpu.nvml_index, gpu.cuda_index))),
                " ".join(map(_word, (gpu.vendor, gpu.model, gpu.socket, gpu.numa_node, gpu.cpus))),
            )
            for gpu in hardware.gpus
        ]
        for name in names:
            cards = zip(halves, rendering.fleet.nodes[name].gpu_facts, strict=True)
            rows = [f"{left} {card.uuid or UNKNOWN} {right}" for (left, right), card in cards]
            rendering.add_to_nodes([name], PATH, rendering.text("gpu_map/gpu.map", columns=columns, rows=rows))
