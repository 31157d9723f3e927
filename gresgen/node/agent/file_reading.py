"""Find and read a node's files. A visit that changes nothing needs only this, and so compiles less code."""

import os
from typing import Optional

MAX_BYTES = 256 << 20


class InstallError(Exception):
    pass


def resolve(root: str, path: str) -> str:
    """Follows links, so that a file kept on a shared file system stays there."""
    resolved = os.path.realpath(root + path)
    if root and not resolved.startswith(os.path.join(os.path.realpath(root), "")):
        raise InstallError(f"{root}{path} leads out of {root}, to {resolved}")
    return resolved


def read_file(path: str) -> Optional[bytes]:
    """A file's content; None if there is no such file."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise InstallError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
