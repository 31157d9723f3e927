"""The format of the GPU map, which a target writes and the boot program reads."""

from typing import Dict, List

PATH = "/etc/gresgen/gpu.map"
# Release 0.1.0 wrote only these.
GPU_COLUMNS = ("index", "pci", "minor", "nvml", "cuda", "uuid", "vendor", "model", "socket", "numa", "cpus")
# Each is a list with commas. The first two have an item for each NIC, and the last names each kind once.
NIC_COLUMNS = ("nics", "nic_names", "nic_kind")
COLUMNS = GPU_COLUMNS + NIC_COLUMNS
UNKNOWN = "-"


def word(value: object) -> str:
    """Turn a value into one word with nothing in it that a shell would expand."""
    # gresgen-bind reads maps, and has no time for this import.
    import re

    return UNKNOWN if value is None else re.sub(r"[^A-Za-z0-9_.,:/+-]+", "_", str(value)) or UNKNOWN


def words_for_schedulers(text: str) -> List[List[str]]:
    """The words of each GPU's line, less its NICs and CUDA's default order. No scheduler's line rests on those."""
    lines = (line.partition("#")[0].split() for line in text.splitlines())
    return [[word for column, word in zip(GPU_COLUMNS, words) if column != "cuda"] for words in lines if words]


def parse(text: str) -> List[Dict[str, str]]:
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        words = line.partition("#")[0].split()
        if len(words) == len(GPU_COLUMNS):
            words += [UNKNOWN] * len(NIC_COLUMNS)
        if words and len(words) != len(COLUMNS):
            raise ValueError(f"{PATH}:{number}: has {len(words)} columns, not {len(COLUMNS)}")
        if words:
            rows.append(dict(zip(COLUMNS, words)))
    return rows
