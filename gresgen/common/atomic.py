"""Write files so that a reader, or a killed run, never leaves or sees half of one."""

import contextlib
import errno
import os
from typing import Dict, Optional, Union

# Consumers that read a whole folder (modprobe.d, profile.d, a facts directory) pass over this ending.
STAGED = ".gresgen-staged"
_ACL, _DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
# Signatures of, and rights given to, the earlier content.
_BOUND_TO_CONTENT = ("security.ima", "security.evm", "security.capability")


def new_tag() -> str:
    """A word that keeps one run's staged files apart from another's."""
    return os.urandom(4).hex()


def staged_name(path: str, tag: str = "") -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{tag or new_tag()}{STAGED}")


def stage(path: str, content: bytes, mode: int, like: Optional[str] = None, sync: bool = True, tag: str = "") -> str:
    """Write the content beside path, and return the name to pass to os.replace.

    The file gets the owner, group, ACL, SELinux label and other extended attributes of the file `like`. Without
    one it gets its folder's defaults.
    """
    staged = staged_name(path, tag)
    descriptor = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if like else mode)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            if like:
                _copy_attributes(like, descriptor)
            # A default ACL has the last word on a new file, unless that is a program. The umask never has.
            if os.fstat(descriptor).st_mode & 0o7777 != mode and (
                like or mode & 0o111 or _DEFAULT_ACL not in _attributes(os.path.dirname(staged) or ".")
            ):
                os.fchmod(descriptor, mode)
            if sync:
                os.fsync(descriptor)
    except BaseException:
        discard(staged)
        raise
    return staged


def _attributes(file: Union[str, int]) -> Dict[str, bytes]:
    """The extended attributes, among them the ACL and the SELinux label."""
    try:
        names = os.listxattr(file) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {name: os.getxattr(file, name) for name in names if name not in _BOUND_TO_CONTENT}


def _copy_attributes(source: str, descriptor: int) -> None:
    theirs, ours = os.stat(source), os.fstat(descriptor)
    if (theirs.st_uid, theirs.st_gid) != (ours.st_uid, ours.st_gid):
        os.fchown(descriptor, theirs.st_uid, theirs.st_gid)
    wanted, inherited = _attributes(source), _attributes(descriptor)
    if _ACL in inherited and _ACL not in wanted:
        os.removexattr(descriptor, _ACL)
    for name, value in wanted.items():
        if inherited.get(name) != value:
            os.setxattr(descriptor, name, value)


def discard(staged: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(staged)


def write(path: str, content: bytes, mode: int = 0o644) -> None:
    staged = stage(path, content, mode)
    try:
        os.replace(staged, path)
    finally:
        discard(staged)
