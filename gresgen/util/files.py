"""Read the files that users bring."""

import os

from gresgen.errors import GresgenError, printable

StrPath = str | os.PathLike[str]
MIB = 1 << 20
TEMPLATES = os.path.join(os.path.dirname(os.path.dirname(__file__)), "templates")


def read_bytes(path: StrPath, limit: int) -> bytes:
    """Read a file, and refuse one of more than `limit` bytes."""
    try:
        with open(path, "rb") as file:
            # Asking for the limit outright would allocate that much for every small file.
            content = file.read(min(os.fstat(file.fileno()).st_size or limit, limit) + 1)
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
