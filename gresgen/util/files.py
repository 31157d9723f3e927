"""Read the files that users bring."""

import os

from gresgen.errors import GresgenError, printable

StrPath = str | os.PathLike[str]
MIB = 1 << 20
BLOCK_BYTES = 1 << 16
TEMPLATES = os.path.join(os.path.dirname(os.path.dirname(__file__)), "templates")


def read_start(path: StrPath, size: int) -> bytes:
    """Read up to `size` bytes of a file. For a fleet's many small files, open() would take twice as long."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        blocks = []
        while size and (block := os.read(descriptor, min(size, BLOCK_BYTES))):
            blocks.append(block)
            size -= len(block)
        return b"".join(blocks)
    finally:
        os.close(descriptor)


def read_bytes(path: StrPath, limit: int) -> bytes:
    """Read a file, and refuse one of more than `limit` bytes."""
    try:
        content = read_start(path, limit + 1)
    except OSError as error:
        raise GresgenError(printable(f"{path}: {error.strerror}")) from error
    if len(content) > limit:
        raise GresgenError(printable(f"{path}: larger than the limit of {limit // MIB} MiB"))
    return content


def read_text(path: StrPath, limit: int) -> str:
    """Read UTF-8 text without its BOM, with line ends as saved."""
    return decoded(read_bytes(path, limit), path)


def decoded(content: bytes, path: StrPath) -> str:
    """Turn the bytes of the file at `path` into text."""
    try:
        return content.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise GresgenError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from error
