"""Read a capture's lines from a file, which may be gzipped."""

import gzip
import io
import re
import zlib

from gresgen.errors import GresgenError, printable
from gresgen.util.files import MIB, decoded, read_bytes

MAX_CAPTURE_BYTES = 16 * MIB
MAX_UNPACKED_BYTES = 64 * MIB
MAX_LINES = 1_000_000
_GZIP_MAGIC = b"\x1f\x8b"
# A terminal log has these around what was highlighted. Editors and pagers spell the escape character in their own ways.
_COLOUR = re.compile(r"(?:\x1b|\^\[|ESC|\ufffd)\[[0-9;]*[mK]")
_MAIL_QUOTE = re.compile(r"^(?:> ?){1,20}")
_CODE_FENCE = "```"


def read_lines(source: str) -> list[str]:
    content = read_bytes(source, MAX_CAPTURE_BYTES)
    text = _unpacked(content, source) if content.startswith(_GZIP_MAGIC) else decoded(content, source)
    # Mail and web pages keep columns in line with such spaces.
    text = _COLOUR.sub("", text).replace("\N{NO-BREAK SPACE}", " ").replace(_CODE_FENCE, "")
    lines = re.split(r"\r\n?|\n", text, maxsplit=MAX_LINES)
    if lines[MAX_LINES:] not in ([], [""]):
        raise GresgenError(printable(f"{source}: longer than the limit of {MAX_LINES:,} lines"))
    return [_MAIL_QUOTE.sub("", line) for line in lines]


def _unpacked(content: bytes, source: str) -> str:
    try:
        with gzip.open(io.BytesIO(content)) as file:
            unpacked = file.read(MAX_UNPACKED_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise GresgenError(printable(f"{source}: a damaged or truncated gzip file: {error}")) from error
    if len(unpacked) > MAX_UNPACKED_BYTES:
        raise GresgenError(printable(f"{source}: unpacks to more than the limit of {MAX_UNPACKED_BYTES // MIB} MiB"))
    # A bug report quotes logs and firmware tables, which hold any bytes.
    return unpacked.decode("utf-8-sig", "replace")
