"""Whether this host's scripts give jobs CUDA_DEVICE_ORDER=PCI_BUS_ID. They are only read, and never run."""

import os
from typing import Optional

from gresgen.common.order_scripts import sets_pci_order
from gresgen.common.ownership import is_ours
from gresgen.node.shared.sysroot import Sysroot


def prolog_sets_pci_order(sysroot: Sysroot, path: str) -> Optional[bool]:
    """Whether this TaskProlog does; None if it cannot be read."""
    text = sysroot.text(path) if os.path.isabs(path) and os.path.isfile(sysroot.prefix + path) else None
    return None if text is None else sets_pci_order(text)


def login_sets_pci_order(sysroot: Sysroot) -> bool:
    """Whether /etc/environment or a script of the site's in /etc/profile.d does. A play may take our own away."""
    # /etc/profile runs only what *.sh matches.
    scripts = [name for name in sysroot.names("/etc/profile.d") if name.endswith(".sh") and not name.startswith(".")]
    paths = ["/etc/environment", *(f"/etc/profile.d/{name}" for name in scripts)]
    texts = (sysroot.text(path) or "" for path in paths)
    return any(sets_pci_order(text) and not is_ours(text.encode()) for text in texts)
