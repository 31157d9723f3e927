"""The step that keeps what a node's users have. It is one that gresgen would not refuse on that node."""

import functools

from gresgen.normalize.model import Fleet, Hardware
from gresgen.plan.compare import Comparison
from gresgen.plan.kinds import ON_NODE, ChangeKind
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.slurm.layout import can_autodetect

_LEAVE_ALONE = "give these nodes `targets: []`, so that they keep their own lines"


def how_to_keep(kind: ChangeKind, name: str, comparison: Comparison) -> str | None:
    fleet, usual = comparison.fleet, ON_NODE[kind].how_to_keep
    hardware = fleet.nodes[name].hardware
    if kind is ChangeKind.ACCOUNTING and not may_have_autodetect(fleet, hardware):
        return _LEAVE_ALONE
    layout = lay_out_fleet(fleet).get(hardware)
    if kind is not ChangeKind.TYPES or layout is None:
        return usual
    if not hardware.settings.slurm.typed:
        return f"set slurm.typed: true, and {usual}"
    if not layout.drops_alternating_types:
        return usual
    if comparison.view_after.slurm_conf.confines_jobs():
        return f"set slurm.interleaved_types: constrained, since its models alternate, and {usual}"
    if may_have_autodetect(fleet, hardware):
        return f"set slurm.interleaved_types: autodetect, since its models alternate, and {usual}"
    return _LEAVE_ALONE


@functools.lru_cache(maxsize=1 << 10)
def may_have_autodetect(fleet: Fleet, hardware: Hardware) -> bool:
    return can_autodetect(hardware, fleet.slurm_releases.of_node(hardware.slurm_version))
