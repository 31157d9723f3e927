"""Find the SPANK plugins that Slurm loads on a host."""

import glob
import os
import re
from typing import Iterable, List

from gresgen.common.content import to_text
from gresgen.node.agent.file_reading import read_file

MAX_FILES = 200

_LINE = re.compile(r"(?im)^[ \t]*(required|optional|include)[ \t]+([^\s#]+)")


def plugins(root: str, folders: Iterable[str], configured: List[str]) -> List[str]:
    """The plugins' file names, from the `configured` files or else plugstack.conf, and all that those include."""
    names = configured or ["plugstack.conf"]
    paths = [os.path.join(folder, name) for folder in folders for name in names]
    found = set()
    # The list grows as includes are met.
    for path in paths:
        content = read_file(root + path) if os.path.isfile(root + path) else None
        for word, value in _LINE.findall(to_text(content or b"")):
            if word.lower() != "include":
                found.add(os.path.basename(value))
            elif len(paths) < MAX_FILES:
                pattern = glob.escape(root) + os.path.join(os.path.dirname(path), value)
                paths += [each[len(root) :] for each in glob.glob(pattern)]
    return sorted(found)
