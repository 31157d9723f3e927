"""`nvidia-smi -L`, the only capture that names MIG devices."""

import re

from gresgen.captures.capture import Capture, SourcedValue
from gresgen.captures.element import CaptureLocation

_GPU = re.compile(r"\s*GPU \d+: .*\(UUID: (GPU-[0-9a-f-]+)\)\s*", re.IGNORECASE)
_MIG = re.compile(r"\s*MIG\s+([\w.+-]+)\s+Device\s+(\d{1,9}): \(UUID: ([^)]*)\)\s*", re.IGNORECASE | re.ASCII)
_LONGEST_LINE = 300


def read(lines: list[str], source: str) -> list[Capture]:
    """One capture for each GPU that is listed with MIG devices."""
    captures = []
    gpu = None
    names: dict[int, tuple[str, str]] = {}
    for number, line in enumerate(lines, 1):
        if listed := _GPU.fullmatch(line[:_LONGEST_LINE]):
            gpu, names = SourcedValue(listed.group(1).lower(), CaptureLocation(source, number)), {}
        elif gpu and (device := _MIG.fullmatch(line[:_LONGEST_LINE])):
            if not names:
                captures.append(Capture(gpu.place, mig_names={gpu.value: SourcedValue(names, gpu.place)}))
            names[int(device.group(2))] = (device.group(1), CaptureLocation(source, number).uuid(device.group(3)))
    return captures
