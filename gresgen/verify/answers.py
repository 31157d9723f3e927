"""What a job answers. All of it is untrusted, and these types check it."""

from typing import Annotated

from msgspec import Meta, Struct

from gresgen.facts.schema import CpuList, FreeText, PciAddress, VendorName

MAX_DEVICES = 1024


class RuntimeDevice(Struct, frozen=True):
    pci: PciAddress
    # Hexadecimal digits.
    uuid: FreeText | None = None


class RuntimeAnswer(Struct, frozen=True):
    """The devices that CUDA or HIP numbers, in its order; or why it does not tell."""

    devices: Annotated[list[RuntimeDevice], Meta(max_length=MAX_DEVICES)] | None = None
    error: str = ""
    driver_failed: bool = False


class TaskAnswer(Struct, frozen=True):
    environment: dict[str, str]
    cpus: CpuList
    open_files: frozenset[str]
    runtimes: dict[VendorName, RuntimeAnswer]


class FileAnswer(Struct, frozen=True):
    text: str
    modified: float
