"""Tell whether other hosts may see one of this host's files."""

import os

from gresgen.node.shared.sysroot import Sysroot


def may_be_shared(root: str, path: str) -> bool:
    """Whether the file lies in a mount other than the root's, or in a folder that NFS exports."""
    mounts = (line.split() for line in (Sysroot().text("/proc/self/mounts") or "").splitlines())
    top = os.path.realpath(root or "/")
    tops = [fields[1] for fields in mounts if len(fields) > 1 and fields[1] != top and _is_in(fields[1], top)]
    # The table has what is exported now, from whichever file or command.
    exports = (Sysroot(root or "/").text("/var/lib/nfs/etab") or "").splitlines()
    tops += [os.path.realpath(root + line.split()[0]) for line in exports if line.startswith("/")]
    return any(_is_in(os.path.realpath(root + path), each) for each in tops)


def _is_in(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))
