"""Facts from saved output of nvidia-smi, lstopo and lscpu. What a capture lacks stays unknown."""

import os
from collections.abc import Sequence

from gresgen.captures import lscpu, lstopo, markup, other_output, smi, smi_text, topo_matrix
from gresgen.captures.capture import Capture, CaptureLocation
from gresgen.captures.files import read_lines
from gresgen.captures.join import join
from gresgen.errors import GresgenError
from gresgen.facts import codec
from gresgen.facts.schema import Facts
from gresgen.util.files import StrPath

KINDS = "nvidia-smi -q, nvidia-smi topo -m, lscpu or lstopo --of xml"


def import_captures(node: str, paths: Sequence[StrPath], accept: bool = False) -> tuple[Facts, list[str]]:
    """Make a node's facts, and warnings. `accept` leaves out GPUs that nvidia-smi counts and does not describe."""
    sources = sorted({os.fspath(path) for path in paths})
    observation, warnings = join([capture for source in sources for capture in parse(source)], accept)
    return codec.from_observation(node, observation, ", ".join(sources)), warnings


def parse(source: str) -> list[Capture]:
    """Read a file's captures, telling the tool by the content. One text file can hold the output of several."""
    lines = read_lines(source)
    smi.refuse_lost_gpus(lines, source)
    captures = list(map(smi.read, smi_text.parse(lines, source)))
    for read in (smi_text.read_listing, topo_matrix.read, lscpu.read):
        captures += read(lines, source)
    if root := markup.parse(lines, source):
        captures.append(lstopo.read(root) if root.tag == "topology" else smi.read(root))
    garbled = other_output.garbled_sections(lines, source, captures)
    if not captures:
        raise GresgenError(garbled[0]) if garbled else _nothing_to_read(lines, source)
    read_at, has_mig_names = [each.place.line for each in captures], any(each.mig_names for each in captures)
    captures[0].warnings += garbled + other_output.skipped_sections(lines, source, read_at, has_mig_names)
    return captures


def _nothing_to_read(lines: list[str], source: str) -> GresgenError:
    if known := other_output.find_known(lines, source):
        cause = f"the output of {known[0].name} does not tell enough; in its place, save that of {known[0].instead}"
        return known[0].place.error(cause)
    for number, line in enumerate(lines, 1):
        if line.strip():
            cause = f"not the output of {KINDS}; it starts with {line.strip()[:100]!r}"
            return CaptureLocation(source, number).error(cause)
    return CaptureLocation(source, 1).error(f"the file is empty; expected the output of {KINDS}")
