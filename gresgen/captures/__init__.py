"""Facts from saved output of nvidia-smi and lstopo. What a capture lacks stays unknown."""

import os
import re
from collections.abc import Sequence

from gresgen.captures import lstopo, markup, smi, smi_text
from gresgen.captures.capture import Capture, CaptureLocation
from gresgen.captures.join import join
from gresgen.facts import codec
from gresgen.facts.schema import Facts
from gresgen.util.files import MIB, StrPath, read_text

MAX_CAPTURE_BYTES = 16 * MIB
KINDS = "nvidia-smi -q -x, nvidia-smi -q or lstopo --of xml"
# A terminal log has these around what was highlighted.
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def import_captures(node: str, paths: Sequence[StrPath], accept: bool = False) -> tuple[Facts, list[str]]:
    """Make a node's facts, and warnings. `accept` leaves out GPUs that nvidia-smi counts and does not describe."""
    sources = sorted({os.fspath(path) for path in paths})
    captures = [capture for source in sources for capture in parse(read_text(source, MAX_CAPTURE_BYTES), source)]
    observation, warnings = join(captures, accept)
    return codec.from_observation(node, observation, ", ".join(sources)), warnings


def parse(text: str, source: str) -> list[Capture]:
    """Read a file's captures, telling the tool by the content. One text file can hold several runs of nvidia-smi."""
    lines = re.split(r"\r\n?|\n", _COLOUR.sub("", text))
    smi.refuse_lost_gpus(lines, source)
    captures = [*map(smi.read, smi_text.parse(lines, source)), *smi_text.read_listing(lines, source)]
    if root := markup.parse(lines, source):
        captures.append(lstopo.read(root) if root.tag == "topology" else smi.read(root))
    if captures:
        return captures
    for number, line in enumerate(lines, 1):
        if line.strip():
            cause = f"not the output of {KINDS}; it starts with {line.strip()[:100]!r}"
            raise CaptureLocation(source, number).error(cause)
    raise CaptureLocation(source, 1).error(f"the file is empty; expected the output of {KINDS}")
