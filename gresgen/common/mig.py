"""The names of MIG profiles, and what a layout is."""

from typing import Iterable, Optional, Tuple

# The profile of each instance of a card, the largest first. A whole card has none.
MigLayout = Tuple[str, ...]
WHOLE = "whole"
# NVIDIA's program that makes the instances, and its unit, which does so at each boot.
PARTED_PROGRAM, PARTED_UNIT = "nvidia-mig-parted", "nvidia-mig-manager.service"
PARTED_CONFIG_NAME = "gresgen"


def layout_of(profiles: Iterable[Optional[str]]) -> MigLayout:
    return tuple(sorted((profile or "unknown" for profile in profiles), reverse=True))


def has_layout(layout: MigLayout, mig_mode: Optional[bool], profiles: Iterable[Optional[str]]) -> bool:
    """Whether a card in this mode, whose instances have these profiles, is split as the layout says."""
    return bool(mig_mode) == bool(layout) and layout_of(profiles) == layout


def describe_layout(layout: MigLayout) -> str:
    """As the setting mig_layout has it."""
    counts = ", ".join(f"{profile}: {layout.count(profile)}" for profile in sorted(set(layout), reverse=True))
    return f"{{{counts}}}" if layout else WHOLE


def profile_from_size(slices: str, memory_mib: int) -> str:
    """Make up a profile that the driver does not name: '1c.3' slices and 19968 MiB give 1c.3g.20gb."""
    return f"{slices}g.{(memory_mib + 1023) // 1024}gb"
