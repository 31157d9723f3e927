"""Read /sys and /proc, under a replaceable root."""

import os
from typing import Callable, Dict, List, Optional, TypeVar

from gresgen.common.number_list import parse_list, parse_mask
from gresgen.common.pci import pci_key

T = TypeVar("T")


def parsed(path: str, text: str, parse: Callable[[str], T], expected: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{path}: {text[:40]!r} is not {expected}") from error


class Sysroot:
    def __init__(self, root: str = "/") -> None:
        self.prefix = os.path.abspath(root).rstrip("/")
        self.is_live = not self.prefix

    def text(self, path: str) -> Optional[str]:
        """A file's text, or None if the kernel does not offer the file, or refuses to read it."""
        try:
            with open(self.prefix + path, "rb", buffering=0) as file:
                return file.readall().decode("utf-8", "replace").strip("\0 \t\r\n")
        except OSError:
            return None

    def number(self, path: str) -> Optional[int]:
        text = self.text(path)
        return parsed(path, text, lambda digits: int(digits, 0), "a number") if text else None

    def cpus(self, list_path: str, mask_path: str = "") -> List[int]:
        """Read a CPU list, or else its mask, which is all that old kernels and captures of sysfs have."""
        listed = self.text(list_path)
        if listed is not None:
            return parsed(list_path, listed, parse_list, "a CPU list")
        mask = self.text(mask_path) if mask_path else None
        return parsed(mask_path, mask, parse_mask, "a CPU mask") if mask else []

    def fields(self, path: str, separator: str) -> Dict[str, str]:
        pairs = (line.partition(separator) for line in (self.text(path) or "").splitlines())
        return {key.strip(): value.strip() for key, found, value in pairs if found}

    def names(self, path: str) -> List[str]:
        try:
            return sorted(os.listdir(self.prefix + path))
        except OSError:
            return []

    def addresses(self, path: str) -> List[str]:
        """The entries of a folder that has one for each PCI device, in PCI order."""
        return sorted(self.names(path), key=lambda name: parsed(path, name, pci_key, "a PCI address"))

    def numbered(self, path: str, stem: str) -> List[int]:
        """The N of each entry <stem>N."""
        tails = (name[len(stem) :] for name in self.names(path) if name.startswith(stem))
        return sorted(int(tail) for tail in tails if tail.isdecimal())

    def denies(self, device: str) -> bool:
        """Whether a device file is missing or denied, as in a container or a job. Asking does not wake the driver."""
        return os.path.isdir(f"{self.prefix}/dev") and not os.access(self.prefix + device, os.R_OK)

    def link_name(self, path: str) -> Optional[str]:
        try:
            return os.path.basename(os.readlink(self.prefix + path))
        except OSError:
            return None
