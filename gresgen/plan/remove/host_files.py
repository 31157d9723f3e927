"""What a removal takes from each host, and what it must leave there for now."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.common.order_scripts import is_our_prolog
from gresgen.holds import Hold
from gresgen.normalize.model import Fleet
from gresgen.plan.guards import Objections, ask_guards
from gresgen.plan.install.host_files import needs_restart
from gresgen.plan.state.host import Host
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.wording import ADVICE
from gresgen.protocol import RemovalSurvey
from gresgen.targets import boot, modprobe
from gresgen.targets.guards import HostChange
from gresgen.targets.table import TARGETS

_PROGRAMS_STAY = (
    "gresgen's programs stay, since hosts that keep gresgen may share their folder. A run on all hosts removes them"
)


class HostRemovalPlan(Struct, frozen=True, kw_only=True):
    # The host's survey, less what stays.
    removal: RemovalSurvey
    # With any of these, the host keeps all of its files.
    holds: tuple[Hold, ...]
    refusal_if_busy: str | None
    advice: tuple[str, ...]


def plan_hosts(
    known: KnownFleet, fleet: Fleet, surveys: Mapping[str, RemovalSurvey], is_partial: bool
) -> dict[str, HostRemovalPlan]:
    """`is_partial` says that some host outside the run may keep gresgen's files."""
    objections = {name: _objections(known.hosts[name], fleet, survey) for name, survey in surveys.items()}
    others_need_programs = is_partial or any(each.holds for each in objections.values())
    plans = {}
    for name, survey in surveys.items():
        host = known.hosts[name]
        its = objections[name]
        programs = _programs(host, survey) if others_need_programs else []
        in_use = list(_paths_that_slurmd_may_use(host, survey))
        removal = _without(survey, {*in_use, *programs, *(path for _, path in its.paths_to_keep)})
        on_kept = (
            f"the running slurmd may still need {path} for its jobs, so that stays. After you have restarted slurmd, "
            "run the play again to remove it"
            for path in in_use
        )
        plans[name] = HostRemovalPlan(
            removal=removal,
            holds=tuple(hold for _, hold in its.holds),
            refusal_if_busy=its.refusal_if_busy.get(name),
            advice=(
                *on_kept,
                *([_PROGRAMS_STAY] if programs else []),
                *(text for _, text in its.warnings),
                *advice_on(removal),
            ),
        )
    return plans


def _objections(host: Host, fleet: Fleet, survey: RemovalSurvey) -> Objections:
    change = HostChange(
        hardware=fleet.nodes[host.node].hardware if host.node in fleet.nodes else None,
        survey=replace(host.before, torque=survey.torque),
        folders=host.paths.paths,
        texts={edit.path: edit.text for edit in survey.edits},
    )
    return ask_guards((target.removal_guard for target in TARGETS.values()), {host.node: change})


def _programs(host: Host, survey: RemovalSurvey) -> list[str]:
    """Our files in the programs' folder. All others are under /etc, or in a scheduler's folder."""
    folders = tuple(f"{folder.rstrip('/')}/" for folder in ("/etc", *host.paths.paths.values()) if folder)
    return [edit.path for edit in survey.edits if edit.is_program and not edit.path.startswith(folders)]


def _paths_that_slurmd_may_use(host: Host, survey: RemovalSurvey) -> Iterator[str]:
    """The prolog and the links, for a running slurmd that may have read files which name them."""
    copy, changed = host.slurm.last_read, survey.changed_since_slurmd
    if changed is None:
        return

    def may_name(path: str, in_slurm_conf: bool) -> bool:
        if copy is None:
            return True
        sources = [each for each in copy.parsed.sources if (each in copy.parsed.slurm_sources) == in_slurm_conf]
        return any(each.path in changed or names_path(each.text, path) for each in sources)

    yield from (
        edit.path for edit in survey.edits if is_our_prolog(edit.path) and may_name(edit.path, in_slurm_conf=True)
    )
    if survey.has_links and may_name(STABLE_FOLDER, in_slurm_conf=False):
        yield STABLE_FOLDER


def names_path(text: str, path: str) -> bool:
    """Whether a line of a Slurm file, less its comment, has this path or one below it."""
    return path in text and re.search(rf"(?m)^[^#\n]*{re.escape(path)}(?![\w.-])", text) is not None


def _without(survey: RemovalSurvey, kept: set[str]) -> RemovalSurvey:
    # The notes stay with a file that stays, since they name its folder.
    files = kept | {survey.notes_path} if kept - {STABLE_FOLDER} else set()
    edits = [edit for edit in survey.edits if edit.path not in files]
    return replace(survey, edits=edits, has_links=survey.has_links and STABLE_FOLDER not in kept)


def advice_on(removal: RemovalSurvey) -> Iterator[str]:
    paths, backups = {edit.path for edit in removal.edits}, {edit.restores for edit in removal.edits}
    if needs_restart(paths - backups - {removal.notes_path}):
        yield ADVICE["restart"]
    if modprobe.PATH in paths:
        yield "reboot them once they are idle. Until then, the driver keeps the options that gresgen set"
    if f"{boot.UNITS}/{boot.MPS_UNIT}" in paths:
        yield f"jobs may be using MPS, so {boot.MPS_UNIT} runs on until you stop it or reboot"
    if paths:
        for path in removal.not_noted:
            yield f"gresgen 0.1.0 kept no copy of {path}. If it merged lines into that file, take them out by hand"
