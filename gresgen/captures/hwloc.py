"""The objects of hwloc's XML, in formats 1, 2 and 3."""

from gresgen.captures.capture import Element
from gresgen.common.number_list import parse_mask

# Format 1 has other names for these.
_RENAMED = {"socket": "package", "node": "numanode"}


def kind_of(element: Element) -> str:
    kind = element.get("type").lower() if element.tag == "object" else ""
    return f"l{element.get('depth')}cache" if kind == "cache" else _RENAMED.get(kind, kind)


def objects(parent: Element, kind: str) -> list[Element]:
    return [element for element in parent.walk() if kind_of(element) == kind]


def info(element: Element, name: str) -> str:
    return next((entry.get("value") for entry in element.all("info") if entry.get("name") == name), "")


def pci_codes(device: Element) -> list[int]:
    """A PCI device's class, vendor id and device id."""
    pattern = r"([0-9a-f]{4}) \[([0-9a-f]{4}):([0-9a-f]{4})\].*"
    codes = device.place.match(pattern, device.get("pci_type"), "a pci_type such as 0302 [10de:20b0]")
    return [int(code, 16) for code in codes.groups()]


def os_index(element: Element) -> int:
    return element.place.number(element.get("os_index"), f"a number, as a {element.get('type')}'s os_index must be")


def cpus_of(element: Element, attribute: str = "cpuset") -> set[int]:
    """The CPUs in a mask. hwloc leaves out words that are zero; 1024 words hold as many CPUs as facts can."""
    word = r"(?:(?:0x)?[0-9a-f]{1,8})?"
    mask = element.place.match(rf"{word}(?:,{word}){{0,1023}}", element.get(attribute), f"a CPU mask ({attribute})")
    return set(parse_mask(mask.group()))
