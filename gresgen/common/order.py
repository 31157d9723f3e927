"""The order of a node's GPUs. It lives with the node's code because the boot program checks it too."""

from typing import Optional, Tuple

from gresgen.common.pci import pci_key


def order_key(vendor: str, pci: str, kfd_node: Optional[int], partition: Optional[int]) -> Tuple[int, ...]:
    """NVIDIA's GPUs by PCI address, as CUDA counts them under PCI_BUS_ID; then AMD's, as ROCm counts them."""
    return (vendor != "nvidia", kfd_node or 0, *pci_key(pci), partition or 0)
