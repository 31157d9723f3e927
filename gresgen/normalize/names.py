"""Type names, and the patterns by which settings pick GPUs."""

import fnmatch
import functools
import re
from collections.abc import Iterable

from gresgen.common.pci import canonical_pci

# Drivers add and drop these from one release to the next.
_BRANDS = re.compile(r"^(?:(?:nvidia|tesla|geforce|amd|instinct) +)+")
_ADDRESS = re.compile(r"(?:[0-9a-f]+:){1,2}[0-9a-f]+\.[0-7]", re.IGNORECASE)


@functools.lru_cache(maxsize=1 << 10)
def short_type(model: str | None) -> str | None:
    """Make a Type, such as a100-sxm4-40gb. It is a part of the name that Slurm detects, as AutoDetect needs."""
    words = re.sub(r"[^a-z0-9-]+", "_", _BRANDS.sub("", " ".join((model or "").lower().split())))
    return words[:64].strip("_-") or None


def is_address(pattern: str, pci: str | None) -> bool:
    """Say whether a pattern is this PCI address, in any spelling."""
    return bool(_ADDRESS.fullmatch(pattern)) and canonical_pci(pattern) == pci


def first_match(patterns: Iterable[str], *, model: str | None, pci: str, uuid: str | None) -> str | None:
    own_uuid = uuid and uuid.lower()
    return next((pattern for pattern in patterns if _matches(pattern, model, pci) or pattern.lower() == own_uuid), None)


@functools.lru_cache(maxsize=1 << 14)
def _matches(pattern: str, model: str | None, pci: str) -> bool:
    """Say whether a pattern is the GPU's PCI address, or a glob on its model with or without the brand words."""
    if _ADDRESS.fullmatch(pattern):
        return is_address(pattern, pci)
    name, glob = (model or "").lower(), pattern.lower()
    return fnmatch.fnmatchcase(name, glob) or fnmatch.fnmatchcase(_BRANDS.sub("", name), _BRANDS.sub("", glob))
