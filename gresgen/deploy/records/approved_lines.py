"""The Slurm lines in the facts folder that the last play has approved for the site's own tool."""

import os

import msgspec

from gresgen.common import atomic
from gresgen.errors import GresgenError, printable
from gresgen.normalize.fleet import normalize
from gresgen.plan.install.fleet import FleetPlan
from gresgen.plan.install.other_tool import lines_for_tool
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.slurm_data import SlurmLines
from gresgen.targets.rendering import Rendering
from gresgen.targets.table import TARGETS
from gresgen.util.files import MIB, read_text
from gresgen.util.hostlist import HostlistError

# The dot keeps it from being read as a node's facts.
NAME = ".slurm-lines.json"
MAX_BYTES = 256 * MIB


def read(facts_dir: str) -> SlurmLines | None:
    path = os.path.join(facts_dir, NAME)
    if not os.path.exists(path):
        return None
    try:
        lines = msgspec.json.decode(read_text(path, MAX_BYTES), type=SlurmLines)
        # This also reads each line.
        return lines if lines.data.settings else None
    except (msgspec.DecodeError, HostlistError, RecursionError) as error:
        cause = f"{path} is damaged: {error}. Delete it, and run gresgen.gpu.site, which writes it anew"
        raise GresgenError(printable(cause)) from error


def to_store(plan: FleetPlan) -> SlurmLines | None:
    """The plan's lines, if they are new. Only a run that sees the controller's files knows all that must stay."""
    known, lines = plan.known, plan.slurm and plan.slurm.texts.for_tool
    sees_all = bool(known.controllers) or not (known.slurm.has_slurm_conf or known.recorded_controllers)
    if not (lines and sees_all and plan.attempt.active) or known.reference in plan.refused_copies:
        return None
    return None if known.approved and known.approved.means_the_same(lines) else lines


def store(plan: FleetPlan) -> None:
    """Call it under the lock of the facts folder, as start_from_installed() too."""
    if lines := to_store(plan):
        _write(plan.known.baselines.folder.path, lines)
    elif plan.attempt.active and not plan.known.site.has_other_tool:
        # They would be out of date if the setting came back.
        atomic.discard(os.path.join(plan.known.baselines.folder.path, NAME))


def start_from_installed(known: KnownFleet) -> None:
    """Until the first plan, the tool must get the lines that the cluster has."""
    if known.site.has_other_tool and known.approved is None and known.reference.has_slurm_conf:
        nothing = Rendering(normalize([], known.site), TARGETS, "slurm")
        _write(known.baselines.folder.path, lines_for_tool(nothing, known, (), ()))


def _write(facts_dir: str, lines: SlurmLines) -> None:
    atomic.write(os.path.join(facts_dir, NAME), msgspec.json.format(msgspec.json.encode(lines)) + b"\n")
