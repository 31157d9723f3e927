"""Write files so that a reader, or a killed run, never leaves or sees half of one."""

import contextlib
import os
from typing import Optional, Tuple

# Consumers that read a whole folder (modprobe.d, profile.d, a facts directory) pass over this ending.
STAGED = ".gresgen-staged"


def staged_name(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{os.urandom(4).hex()}{STAGED}")


def stage(path: str, content: bytes, mode: int, owner: Optional[Tuple[int, int]] = None, sync: bool = True) -> str:
    """Write the content beside path, and return the name to pass to os.replace."""
    staged = staged_name(path)
    descriptor = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            if owner and owner != (os.geteuid(), os.getegid()):
                os.fchown(descriptor, *owner)
            os.fchmod(descriptor, mode)
            if sync:
                os.fsync(descriptor)
    except BaseException:
        discard(staged)
        raise
    return staged


def discard(staged: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(staged)


def write(path: str, content: bytes, mode: int = 0o644) -> None:
    staged = stage(path, content, mode)
    try:
        os.replace(staged, path)
    finally:
        discard(staged)
