"""Tell the files that gresgen wrote from a site's own."""

import os
import re
from typing import Iterable

MARK = "Written by gresgen"


def is_ours(content: bytes, unmarked_shapes: Iterable[str] = ()) -> bool:
    """Whether the file has our mark on its first or second line, or matches the pattern of one that allows none."""
    lines = content[:1024].lstrip(b"\xef\xbb\xbf").split(b"\n")[:2]
    marked = any(line.startswith(b"# " + MARK.encode()) for line in lines)
    return marked or any(re.fullmatch(shape.encode(), content) for shape in unmarked_shapes)


def backup_name(path: str) -> str:
    """Find a free name for a backup beside path. An earlier backup is never replaced."""
    name, number = f"{path}.before-gresgen", 1
    while os.path.lexists(name):
        number += 1
        name = f"{path}.before-gresgen.{number}"
    return name
