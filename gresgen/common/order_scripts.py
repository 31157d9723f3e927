"""Whether a site's script makes CUDA count GPUs by PCI address. The script is only read, and never run."""

import re

_COMMENT = re.compile(r"(?m)(?<!\S)#.*")


def sets_pci_order(script: str) -> bool:
    """Whether a line, less its comment, has CUDA_DEVICE_ORDER and after that PCI_BUS_ID."""
    lines = _COMMENT.sub("", script).split("\n")
    return any("PCI_BUS_ID" in line.partition("CUDA_DEVICE_ORDER")[2] for line in lines)
