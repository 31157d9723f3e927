"""Tell the files that gresgen wrote from a site's own."""

import os
import re

MARK = "Written by gresgen"
# OpenPBS allows no comment in a vnode file, so ours is known by its whole shape.
_VNODE_FILE = rb"\$configversion 2\n\S+: resources_available\.ngpus = \d+\n"


def is_ours(content: bytes) -> bool:
    """The mark is on the second line where the first is fixed, as in a script."""
    lines = content[:1024].lstrip(b"\xef\xbb\xbf").split(b"\n")[:2]
    return any(line.startswith(b"# " + MARK.encode()) for line in lines) or bool(re.fullmatch(_VNODE_FILE, content))


def backup_name(path: str) -> str:
    """A free name beside path. An earlier backup is never replaced."""
    name, number = f"{path}.before-gresgen", 1
    while os.path.lexists(name):
        number += 1
        name = f"{path}.before-gresgen.{number}"
    return name
