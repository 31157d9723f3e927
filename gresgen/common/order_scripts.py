"""Which nodes need CUDA_DEVICE_ORDER, and whether a site's script sets it. The script is only read, and never run."""

import re
from typing import Any, Iterable, List, Optional

from gresgen.common.vendors import NVIDIA

ORDER_VARIABLE = "CUDA_DEVICE_ORDER"
# The task prolog that the role installs, unless the settings choose another folder.
PROLOG = "/usr/local/libexec/gresgen-task-prolog"
# Hosts may share the prolog's folder, so what differs between them stands in this file.
PROLOG_CONF = "/etc/gresgen/task-prolog.conf"
_COMMENT = re.compile(r"(?m)(?<!\S)#.*")


def is_our_prolog(path: Optional[str]) -> bool:
    return (path or "").endswith("/gresgen-task-prolog")


def whole_nvidia_cards(cards: Iterable[Any]) -> List[Any]:
    return [card for card in cards if card.vendor == NVIDIA.name and card.model and not card.mig_mode]


def has_mixed_models(cards: Iterable[Any]) -> bool:
    """Whether the whole NVIDIA cards among these are of several models. Only then has CUDA an order of its own."""
    return len({card.model for card in whole_nvidia_cards(cards)}) > 1


def sets_pci_order(script: str) -> bool:
    """Whether a line, less its comment, has CUDA_DEVICE_ORDER and after that PCI_BUS_ID."""
    lines = _COMMENT.sub("", script).split("\n")
    return any("PCI_BUS_ID" in line.partition(ORDER_VARIABLE)[2] for line in lines)
