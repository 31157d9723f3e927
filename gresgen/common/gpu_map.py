"""The format of the GPU map, which a target writes and the boot program reads."""

import re
from typing import Dict, List

PATH = "/etc/gresgen/gpu.map"
COLUMNS = ("index", "pci", "minor", "nvml", "cuda", "uuid", "vendor", "model", "socket", "numa", "cpus")
UNKNOWN = "-"


def word(value: object) -> str:
    """Turn a value into one word with nothing in it that a shell would expand."""
    return UNKNOWN if value is None else re.sub(r"[^A-Za-z0-9_.,:/+-]+", "_", str(value)) or UNKNOWN


def parse(text: str) -> List[Dict[str, str]]:
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        words = line.partition("#")[0].split()
        if words and len(words) != len(COLUMNS):
            raise ValueError(f"{PATH}:{number}: has {len(words)} columns, not {len(COLUMNS)}")
        if words:
            rows.append(dict(zip(COLUMNS, words)))
    return rows
