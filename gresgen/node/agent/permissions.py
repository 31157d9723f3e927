"""Whether the users of a host can run a script, and whether a folder suits our programs. ACLs are not read."""

import os
import stat
from typing import List

_READ, _ENTER_OR_RUN = stat.S_IROTH, stat.S_IXOTH


def users_can_run(root: str, path: str) -> bool:
    try:
        script = os.stat(root + path)
        is_in_reach = all(
            _lets_users(folder, _ENTER_OR_RUN) for folder in _folders_down_to(root, os.path.dirname(path))
        )
    except PermissionError:
        # A file server may keep root out of a folder that users can read.
        return True
    except (OSError, ValueError):
        return False
    return is_in_reach and stat.S_ISREG(script.st_mode) and _lets_users(script, _READ | _ENTER_OR_RUN)


def suits_programs(root: str, folder: str) -> bool:
    """Whether we can write there, and users can enter it and cannot write. It need not exist yet."""
    is_only_for_root = folder.endswith("/sbin")
    while folder != "/" and not os.path.isdir(root + folder):
        folder = os.path.dirname(folder)
    folders = _folders_down_to(root, folder)
    if any(each.st_mode & stat.S_IWOTH for each in folders):
        return False
    is_in_reach = is_only_for_root or all(_lets_users(each, _ENTER_OR_RUN) for each in folders)
    return not folders or (is_in_reach and os.access(root + folder, os.W_OK))


def _folders_down_to(root: str, folder: str) -> List[os.stat_result]:
    """Each folder on the way, less the topmost."""
    names = [name for name in folder.split("/") if name]
    return [os.stat("/".join([root, *names[:depth]])) for depth in range(1, len(names) + 1)]


def _lets_users(status: os.stat_result, bits: int) -> bool:
    """A group other than root's may well be that of all users."""
    of_group = status.st_mode >> 3 if status.st_gid else 0
    return (status.st_mode | of_group) & bits == bits
