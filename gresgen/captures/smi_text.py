"""The plain text that `nvidia-smi -q` and `nvidia-smi -L` print."""

import re

from gresgen.captures.capture import Capture, CaptureLocation, Element, SourcedValue, slug

_BANNER = re.compile(r"=+ *NVSMI +LOG *=+", re.IGNORECASE)
# Also takes a damaged address, so that the reader names it.
_GPU = re.compile(r"GPU +([0-9a-f]{4,}:\S*)", re.IGNORECASE)
_LISTED_GPU = re.compile(r"\s*GPU \d+: .*\(UUID: (GPU-[0-9a-f-]+)\)\s*", re.IGNORECASE)
_LISTED_MIG = re.compile(r"\s*MIG\s+([\w.+-]+)\s+Device\s+(\d{1,9}): \(UUID: ([^)]*)\)\s*", re.IGNORECASE | re.ASCII)
_LONGEST_LINE = 300


def parse(lines: list[str], source: str) -> list[Element]:
    """Turn each run of `nvidia-smi -q` into the elements that its XML gives. Text between the runs does no harm."""
    logs = [Element("nvidia_smi_log", CaptureLocation(source, 1))]
    enclosing = [(-1, logs[0])]
    for number, line in enumerate(lines, 1):
        spaced = line.expandtabs()
        content = spaced.strip()
        if _BANNER.fullmatch(content):
            logs.append(Element("nvidia_smi_log", CaptureLocation(source, number)))
            enclosing = [(-1, logs[-1])]
        elif content:
            indent = len(spaced) - len(spaced.lstrip())
            while enclosing[-1][0] >= indent:
                enclosing.pop()
            element = _element(content, CaptureLocation(source, number))
            enclosing[-1][1].children.append(element)
            enclosing.append((indent, element))
    # Text before the first banner is a run only if somebody left the banner out.
    logs = logs if logs[0].all("attached_gpus") else logs[1:]
    # nvidia-bug-report.sh also runs `nvidia-smi -q --unit`, which has the same banner.
    logs = [log for log in logs if not log.all("attached_units")]
    for log in logs:
        _check_whole(log)
    return logs


def _element(content: str, place: CaptureLocation) -> Element:
    if gpu := _GPU.fullmatch(content):
        return Element("gpu", place, {"id": gpu.group(1)})
    key, _, value = content.partition(":")
    return Element(slug(key), place, text=value.strip())


def _check_whole(log: Element) -> None:
    """Refuse truncated text. It has no closing mark, but a GPU's processes follow all that is read here."""
    for gpu in log.all("gpu"):
        if not gpu.all("processes", "compute_processes"):
            *_, last = gpu.walk()
            if last is gpu and gpu is not log.children[-1]:
                raise gpu.place.error("no indented lines follow this GPU; save the output with its indentation")
            raise last.place.error(
                f"truncated: the section of GPU {gpu.get('id')} ends here, before its 'Processes' line; "
                "save the whole output of nvidia-smi -q, without -d"
            )
    if not log.all("attached_gpus", "gpu"):
        *_, last = log.walk()
        raise last.place.error("truncated: the output of nvidia-smi ends before its 'Attached GPUs' line")


def read_listing(lines: list[str], source: str) -> list[Capture]:
    """Read `nvidia-smi -L`, which alone names MIG devices. Each GPU that has some gives one capture."""
    captures = []
    gpu = None
    names: dict[int, tuple[str, str]] = {}
    for number, line in enumerate(lines, 1):
        if listed := _LISTED_GPU.fullmatch(line[:_LONGEST_LINE]):
            gpu, names = SourcedValue(listed.group(1).lower(), CaptureLocation(source, number)), {}
        elif gpu and (device := _LISTED_MIG.fullmatch(line[:_LONGEST_LINE])):
            if not names:
                captures.append(Capture(gpu.place, mig_names={gpu.value: SourcedValue(names, gpu.place)}))
            names[int(device.group(2))] = (device.group(1), CaptureLocation(source, number).uuid(device.group(3)))
    return captures
