"""Decode a fleet's facts files, of which most differ from an earlier one only in the node's name and the UUIDs."""

import re

from msgspec.structs import replace

from gresgen.facts import codec
from gresgen.facts.schema import UUID_PATTERN, Facts
from gresgen.util.validation import NODE_NAME_PATTERN

# These find the values as codec.encode() lays them out. Any other text is simply decoded in full.
_NAME = re.compile(r'\{\n  "format": ([0-9]),\n  "node": "([^"]{1,200})",')
_UUID = re.compile(rf'"uuid": "(?=[^"]{{1,256}}")({UUID_PATTERN})"')
_VALID_NAME = re.compile(NODE_NAME_PATTERN)
MAX_REMEMBERED = 1000


class FleetDecoder:
    """Gives what codec.decode() gives. Equal nodes are decoded and checked once, and then share their memory."""

    def __init__(self) -> None:
        self._decoded: dict[tuple[str, ...], Facts] = {}

    def decode(self, text: str, source: str) -> Facts:
        start = _NAME.match(text)
        if not (start and _VALID_NAME.fullmatch(start[2])):
            return codec.decode(text, source)
        pieces = _UUID.split(text[start.end() :])
        name, uuids, shared_text = start[2], pieces[1::2], (start[1], *pieces[::2])
        if earlier := self._decoded.get(shared_text):
            own = iter(uuids)
            gpus = [replace(gpu, uuid=next(own)) if gpu.uuid else gpu for gpu in earlier.gpus]
            return replace(earlier, node=name, gpus=tuple(gpus))
        facts = codec.decode(text, source)
        # With MIG instances, say, the values that were found are not just those of the node and its GPUs.
        is_plain = [gpu.uuid for gpu in facts.gpus if gpu.uuid] == uuids and text.count('"node"') == 1
        if is_plain and len(self._decoded) < MAX_REMEMBERED:
            self._decoded[shared_text] = facts
        return facts
