"""The check's result in Prometheus' text format, for the node exporter's textfile collector."""

from typing import Dict, List, Tuple

from gresgen.common.gpu_map import word
from gresgen.node.boot.check import CheckResult
from gresgen.node.boot.health import present

HELP = {
    "check_status": "0 if jobs will be bound rightly, 1 if not, 2 if gresgen-boot could not tell.",
    "gpu_info": "The numbers of a GPU as it is now. index is the order that counts.",
    "gpu_present": "Whether a GPU of the GPU map is there.",
    "gpu_links_up": "The GPU's links to other GPUs and to switches that are up.",
    "gpu_links_expected": "The GPU's links that should be up.",
}
# Each label of gpu_info, and its field in the facts. DCGM's exporter spells UUID so.
LABELS = {"pci": "pci", "minor": "minor", "nvml_index": "nvml_index", "UUID": "uuid", "model": "model"}


def prometheus_text(status: int, outcome: CheckResult) -> str:
    samples: Dict[str, List[Tuple[Dict[str, object], int]]] = {name: [] for name in HELP}
    samples["check_status"].append(({}, status))
    samples["gpu_present"] += [({"index": row["index"]}, int(bool(gpu))) for row, gpu in outcome.pairs]
    for row, gpu in present(outcome.pairs):
        numbers = {"index": row["index"], "slurm_index": outcome.slurm_indexes.get(row["index"])}
        samples["gpu_info"].append(({**numbers, **{label: gpu.get(field) for label, field in LABELS.items()}}, 1))
    for index, (up, expected) in outcome.links.items():
        samples["gpu_links_up"].append(({"index": index}, up))
        samples["gpu_links_expected"].append(({"index": index}, expected))
    lines = []
    for name in filter(samples.get, HELP):
        lines += [f"# HELP gresgen_{name} {HELP[name]}", f"# TYPE gresgen_{name} gauge"]
        lines += [f"gresgen_{name}{_labels(labels)} {value}" for labels, value in samples[name]]
    return "\n".join(lines)


def _labels(labels: Dict[str, object]) -> str:
    """word() leaves nothing that would need escaping."""
    known = ",".join(f'{name}="{word(value)}"' for name, value in labels.items() if value is not None)
    return f"{{{known}}}" if known else ""
