"""The GPU map: all of a GPU's numbers and its NICs on one line, for shell scripts and the programs on the node."""

import functools
from collections import defaultdict
from collections.abc import Iterable

from gresgen.common.gpu_map import COLUMNS, PATH, UNKNOWN, word
from gresgen.facts.schema import Nic
from gresgen.normalize import nics
from gresgen.normalize.model import NicPairs, Node
from gresgen.normalize.names import first_match
from gresgen.targets.rendering import Rendering

_word = functools.lru_cache(maxsize=1 << 12, typed=True)(word)


def render(rendering: Rendering) -> None:
    columns = " ".join(COLUMNS)
    nic_columns = functools.cache(_nic_columns)
    for hardware, names in rendering.fleet.classes.items():
        if not hardware.gpus:
            continue
        # Only the UUID and the NICs differ within a class. An image serves any machine that is built like these.
        for_image = hardware.settings.image
        halves = [
            (
                " ".join(
                    map(_word, (gpu.index, gpu.pci, None if for_image else gpu.minor, gpu.nvml_index, gpu.cuda_index))
                ),
                " ".join(map(_word, (gpu.vendor, gpu.model, gpu.socket, gpu.numa_node, gpu.cpus))),
            )
            for gpu in hardware.gpus
        ]
        for name in filter(rendering.maps_for.__contains__, names):
            node = rendering.fleet.nodes[name]
            uuids = [None if for_image else card.uuid for card in node.gpu_facts]
            cards = zip(halves, uuids, nic_columns(node.nics), strict=True)
            rows = [f"{left} {uuid or UNKNOWN} {right} {last}" for (left, right), uuid, last in cards]
            rendering.add_to_nodes([name], PATH, rendering.text("gpu_map/gpu.map", columns=columns, rows=rows))
        if hardware.settings.nics:
            _warn_of_unmatched_patterns(rendering, [rendering.fleet.nodes[name] for name in names])


def _nic_columns(pairs: NicPairs) -> list[str]:
    return [
        f"{_listed(nic.pci for nic in own)} {_listed(nic.name for nic in own)} {_listed({nic.kind: 0 for nic in own})}"
        for own in pairs.of_gpu
    ]


def _listed(values: Iterable[str | None]) -> str:
    words = [_word(value).replace(",", "_") for value in values]
    return ",".join(words) if set(words) - {UNKNOWN} else UNKNOWN


def _warn_of_unmatched_patterns(rendering: Rendering, nodes: list[Node]) -> None:
    """Warn of patterns in `nics` that match nothing on these equal nodes, as happens when a NIC is renamed."""
    hardware = nodes[0].hardware
    setting = hardware.settings.nics or ()
    by_gpu = setting if isinstance(setting, dict) else {"*": setting}
    used = {first_match(by_gpu, model=gpu.model, pci=gpu.pci, uuid=None) for gpu in hardware.gpus}
    names_by_nics: defaultdict[tuple[Nic, ...], list[str]] = defaultdict(list)
    for node in nodes:
        if node.facts.network:
            names_by_nics[node.facts.network.nics].append(node.name)
    for own, names in names_by_nics.items():
        for gpus, patterns in by_gpu.items():
            if gpus not in used:
                rendering.warn(names, f"nics: {gpus} matches no GPU, so it gives no job a NIC. Correct that key")
                continue
            for pattern in patterns:
                if not any(nics.matches(pattern, nic) for nic in own):
                    rendering.warn(
                        names, f"nics: {pattern} matches no NIC, so no job gets one by it. Correct that name"
                    )
