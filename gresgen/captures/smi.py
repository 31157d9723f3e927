"""What `nvidia-smi -q` states, from its XML or its text. Where two paths are given, the first is the XML's."""

import functools
import re
from collections.abc import Callable
from typing import Any

from gresgen.captures.capture import Capture, CapturedGpu, CaptureLocation, Element, SourcedValue, slug
from gresgen.captures.smi_fabric import read_fabric
from gresgen.common.compute_modes import COMPUTE_MODES
from gresgen.common.vendors import NVIDIA

_NO_VALUE = re.compile(
    r"\[?(?:|N/A|Not Supported|(?:Function )?Not Found|Unknown Error|Insufficient Permissions|.*deprecated)\]?",
    re.IGNORECASE,
)
_LOST = re.compile(r"Unable to determine the device handle|GPU is lost|GPU requires reset", re.IGNORECASE)


def refuse_lost_gpus(lines: list[str], source: str) -> None:
    """Raise if nvidia-smi printed an error about a GPU, in place of that GPU or of a value."""
    for number, line in enumerate(lines, 1):
        if _LOST.search(line):
            cause = f"nvidia-smi could not reach a GPU ({' '.join(line.split())[:120]!r})"
            raise CaptureLocation(source, number).error(f"{cause}; repair it, and take the capture again")


def read(log: Element) -> Capture:
    capture = Capture(log.place)
    if version := _stated(log, "driver_version", "kmd_version"):
        number = version.place.match(r"(\d{1,9}(?:\.\d{1,9}){1,3})(?:\s.*)?", version.text, "a driver version")
        capture.fields["driver"] = SourcedValue({"version": number.group(1)}, version.place)
    gpus = log.all("gpu")
    count = _stated(log, "attached_gpus")
    if count:
        capture.fields["attached"] = SourcedValue(_number(count), count.place)
    elif not gpus:
        raise log.place.error("the output lists no GPU and no count of GPUs; save the whole output of nvidia-smi -q -x")
    for index, gpu in enumerate(gpus):
        card = capture.add_card(gpu.place.address(gpu.get("id")), NVIDIA.name, gpu.place)
        _read_gpu(gpu, card)
        # nvidia-smi lists GPUs by index, but with -i only some.
        if count and _number(count) == len(gpus):
            card.state("nvml_index", index, gpu.place)
    return capture


def _read_gpu(gpu: Element, card: CapturedGpu) -> None:
    for field, (convert, paths) in _FIELDS.items():
        if element := _stated(gpu, *paths):
            card.state(field, convert(element), element.place)
    card.state("fabric", read_fabric(functools.partial(_stated, gpu)), gpu.place)
    if devices := gpu.all("mig_devices/mig_device", "mig_device"):
        read = [_read_mig_device(device) for device in devices if device.children]
        card.state("mig_devices", read or None, devices[0].place)


def _read_mig_device(device: Element) -> dict[str, Any]:
    """Read one MIG device. `index` joins it to its name in `nvidia-smi -L`."""
    memory = _stated(device, "fb_memory_usage/total", "shared_fb_memory_usage/total")
    found = {"memory_mib": _memory(memory) if memory else None}
    for field, tag in [("index", "index"), *((kind, f"{kind}_id") for kind in ("gpu_instance", "compute_instance"))]:
        element = _stated(device, tag)
        if element is None:
            raise device.place.error(f"this MIG device has no {tag}; run nvidia-smi as root, outside any job")
        found[field] = _number(element)
    return found


def _stated(parent: Element, *paths: str) -> Element | None:
    found = parent.all(*paths)
    for other in found[1:]:
        if other.tag == found[0].tag and other.text != found[0].text:
            raise other.place.error(f"{other.tag} is given twice, first on line {found[0].place.line}")
    return next((element for element in found if not _NO_VALUE.fullmatch(element.text)), None)


def _model(element: Element) -> str:
    return element.place.match(r"[^\x00-\x1f]{1,256}", " ".join(element.text.split()), "a model's name").group()


def _number(element: Element) -> int:
    return element.place.number(element.text, f"a number, as {element.tag} must be")


def _memory(element: Element) -> int:
    # Early drivers wrote MB for the same unit.
    return int(element.place.match(r"(\d{1,9})\s*Mi?B", element.text, "a size such as 40960 MiB").group(1))


def _enabled(element: Element) -> bool:
    return element.place.match("enabled|disabled", element.text, "Enabled or Disabled").group().lower() == "enabled"


def _compute_mode(element: Element) -> str:
    return element.place.match("|".join(COMPUTE_MODES.values()), slug(element.text), "a compute mode").group()


_FIELDS: dict[str, tuple[Callable[[Element], object], list[str]]] = {
    "model": (_model, ["product_name"]),
    "uuid": (lambda element: element.place.uuid(element.text), ["uuid", "gpu_uuid"]),
    "minor": (_number, ["minor_number"]),
    "memory_mib": (_memory, ["fb_memory_usage/total"]),
    "compute_mode": (_compute_mode, ["compute_mode"]),
    "persistence_mode": (_enabled, ["persistence_mode"]),
    "mig_mode": (_enabled, ["mig_mode/current_mig", "mig_mode/current"]),
}
