"""PCI addresses, as the kernel writes them."""

from typing import Tuple


def pci_key(address: str) -> Tuple[int, int, int, int]:
    """Split an address into domain, bus, device and function. Text order would put domain 10000 before ffff."""
    rest, function = address.split(".")
    domain, bus, device = ["0", *rest.split(":")] if rest.count(":") == 1 else rest.split(":")
    return int(domain, 16), int(bus, 16), int(device, 16), int(function, 16)


def pci_address(domain: int, bus: int, device: int, function: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


def canonical_pci(address: str) -> str:
    """The sysfs spelling of an address from any tool, such as NVML's 00000000:C1:00.0."""
    return pci_address(*pci_key(address))
