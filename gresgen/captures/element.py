"""A capture as a tree whose every value knows its file and line."""

import re
from collections.abc import Iterator

from msgspec import Struct

from gresgen.common.pci import canonical_pci
from gresgen.errors import GresgenError, printable

PCI_ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"


class CaptureLocation(Struct, frozen=True):
    source: str
    line: int

    def __str__(self) -> str:
        return f"{self.source}:{self.line}"

    def says(self, message: str) -> str:
        return printable(f"{self}: {message}")

    def error(self, cause: str) -> GresgenError:
        return GresgenError(self.says(cause))

    def match(self, pattern: str, text: str, expected: str) -> re.Match[str]:
        found = re.fullmatch(pattern, text, re.IGNORECASE | re.ASCII)
        if found is None:
            raise self.error(f"{text[:60]!r} is not {expected}")
        return found

    def number(self, text: str, expected: str) -> int:
        return int(self.match(r"\d{1,9}", text, expected).group())

    def address(self, text: str) -> str:
        return canonical_pci(self.match(PCI_ADDRESS, text, "a PCI address such as 0000:c1:00.0").group())

    def uuid(self, text: str) -> str:
        return self.match(r"[a-z0-9][a-z0-9/-]{0,200}", text, "a UUID").group()


class Element(Struct, eq=False):
    tag: str
    place: CaptureLocation
    attributes: dict[str, str] = {}
    text: str = ""
    children: list["Element"] = []

    def get(self, attribute: str) -> str:
        return self.attributes.get(attribute, "").strip()

    def all(self, *paths: str) -> list["Element"]:
        """What lies at any of these paths, such as 'mig_mode/current'."""
        found = []
        for path in paths:
            level = [self]
            for tag in path.split("/"):
                level = [child for element in level for child in element.children if child.tag == tag]
            found += level
        return found

    def walk(self) -> Iterator["Element"]:
        """The element and all below it, in the order of the file."""
        waiting = [self]
        while waiting:
            element = waiting.pop()
            yield element
            waiting += reversed(element.children)


def slug(name: str) -> str:
    """'FB Memory Usage' gives fb_memory_usage, as nvidia-smi's XML spells it."""
    return "_".join(name.lower().split())
