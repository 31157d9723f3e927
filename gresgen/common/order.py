"""The order of a node's GPUs. The normalizer decides by it, and the boot program checks it."""

from typing import Optional, Tuple

from gresgen.common.pci import pci_key
from gresgen.common.vendors import VENDORS


def order_key(vendor: str, pci: str, kfd_node: Optional[int], partition: Optional[int]) -> Tuple[int, ...]:
    """Sort by vendor, then as ROCm counts (by KFD node), or as CUDA counts under PCI_BUS_ID (by PCI address)."""
    return (list(VENDORS).index(vendor), kfd_node or 0, *pci_key(pci), partition or 0)
