"""Which mode an installed file has."""

from typing import Optional


def installed_mode(wanted: Optional[int], present: int) -> int:
    """The mode for a file that exists. The site's stays, if it lets a program run and does not let everyone write."""
    if wanted is None:
        return present
    if not wanted & 0o111:
        return present & ~0o002
    # A program that not even its owner can run was damaged, not tightened.
    return present & wanted if present & 0o500 == 0o500 else wanted
