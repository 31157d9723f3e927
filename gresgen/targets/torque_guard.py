"""Judge what a change of a host's files means for the Torque jobs that run there.

The hook reaches the very next job. If that job's numbers mean other cards than a running job's, the two can share one.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gresgen.holds import Cause
from gresgen.normalize.model import Hardware
from gresgen.protocol import TorqueSurvey
from gresgen.settings.schema import DEFAULT_PROGRAMS_FOLDER
from gresgen.targets import torque
from gresgen.targets.guards import HostChange, Objection

DEFAULT_HOME = "/var/spool/torque"
WRAPPER_STAYS = (
    "running jobs may still call {path}, so that stays. New jobs do not use it. Once the node is idle, run "
    "the play again to remove it"
)
OLD_SCRIPTS_STAY = (
    "the scripts of gresgen 0.2.0 for pbsdsh and tcsh stay, because some nodes do not run the job starter yet. Once "
    "no node is held back and each pbs_mom has been restarted, run the play again to remove them"
)
STARTER_STAYS = (
    f"pbs_mom may still start jobs through {torque.STARTER}, so that stays. Take it out of mom_priv/config if it is "
    "still there, restart pbs_mom, and run the play again to remove it"
)
RESTART_WHILE_IDLE = (
    "their GPUs are of several models, and CUDA will count them in another order once pbs_mom has read the new "
    "pbs_environment. Restart pbs_mom only while the node is idle, or a new job could get the card of a running one"
)

# These read the hook of every release.
_HOOK_TABLE = re.compile(r"-v table='([^']*)'")
_HOOK_VERSION = re.compile(r"(?m)^ *set -- TORQUE-(\S+)$")
_ORDER = re.compile(r"(?m)^CUDA_DEVICE_ORDER=(\S*)")


class TorqueCause(Cause):
    TORQUE_JOBS_RUN = (
        "Torque jobs run on it, and this run would change which cards their GPU numbers mean. A new job could then "
        "get the card of a running one. So {held_back}. Take the node offline with `pbsnodes -o NODE`, wait until it "
        "is idle, and run the play again. Then restart its pbs_mom, and bring it back with `pbsnodes -c NODE`"
    )
    TORQUE_NOT_ASKED_TO_TRANSLATE = (
        "gresgen's hook would give its jobs other cards than Torque alone does, because it has several GPU models "
        f"or `$cuda_visible_devices false`. So {{held_back}}. {torque.HOW_TO_CHOOSE}"
    )


def home_in(folders: Mapping[str, str]) -> str:
    """Where to look for Torque's jobs, even on a host that gets none of its files from us."""
    return posixpath.normpath(folders["torque"] or DEFAULT_HOME)


def numbering_paths(folders: Mapping[str, str]) -> tuple[str, str, str]:
    """The files that decide which cards a Torque job sees."""
    home = home_in(folders)
    return torque.HOOK, f"{home}/{torque.ENVIRONMENT.name}", f"{home}/{torque.MOM_CONFIG.name}"


def guard(hosts: Mapping[str, HostChange]) -> Iterator[Objection]:
    """Refuse to renumber GPUs unasked or under running jobs, and keep the scripts that are still in use."""
    surveyed = {name: (host, host.survey.torque) for name, host in hosts.items() if host.survey.torque}
    # A task on one node got its translation from the old scripts on its job's first node, which can be any other.
    needs_old_scripts = any(_needs_old_scripts(host, survey) for host, survey in surveyed.values())
    for name, (host, survey) in surveyed.items():
        if host.texts:
            yield from _objections(name, host, survey)
            yield from _paths_in_use(name, host, survey, needs_old_scripts)


def _before_and_after(host: HostChange, survey: TorqueSurvey) -> tuple["JobFiles", "JobFiles"]:
    return JobFiles.among(survey.texts, host.folders), JobFiles.among({**survey.texts, **host.texts}, host.folders)


def _needs_old_scripts(host: HostChange, survey: TorqueSurvey) -> bool:
    """Whether the host has 0.2.0's scripts, and is held back or has a MOM that does not know its starter yet."""
    if not (torque.OLD_PATH_SCRIPT in host.survey.files and host.survey.files[torque.OLD_PATH_SCRIPT].ours):
        return False
    before, after = _before_and_after(host, survey)
    lacks_starter = survey.mom == "older than config" or (survey.mom == "current" and not before.names_starter)
    return torque.OLD_PATH_SCRIPT not in host.texts or (after.names_starter and lacks_starter)


def _paths_in_use(name: str, host: HostChange, survey: TorqueSurvey, needs_old_scripts: bool) -> Iterator[Objection]:
    before, after = _before_and_after(host, survey)
    may_have_starter = survey.mom == "older than config" or (survey.mom == "current" and before.names_starter)
    # programs_folder moves some of them.
    old_names = tuple(path.removeprefix(DEFAULT_PROGRAMS_FOLDER) for path in torque.OLD_SCRIPTS)
    for path in (path for path, text in host.texts.items() if text is None):
        if path == torque.STARTER and (after.names_starter or may_have_starter):
            yield Objection([name], path_to_keep=path, warning=STARTER_STAYS)
        elif path.endswith(old_names) and needs_old_scripts:
            yield Objection([name], path_to_keep=path, warning=OLD_SCRIPTS_STAY)
        elif path.endswith("/pbsdsh") and survey.has_jobs:
            yield Objection([name], path_to_keep=path, warning=WRAPPER_STAYS.format(path=path))


def _objections(name: str, host: HostChange, survey: TorqueSurvey) -> Iterator[Objection]:
    before, after = _before_and_after(host, survey)
    is_unasked = after.hook and host.hardware and host.hardware.settings.torque.translate is None
    # Whatever misses the hook gets what it would without one, so an installed hook is no consent.
    if is_unasked and host.hardware and renumbers(host.hardware, before._replace(hook=""), after):
        yield Objection([name], TorqueCause.TORQUE_NOT_ASKED_TO_TRANSLATE.hold())
    # Without facts, nothing shows that the hook leaves the numbers alone.
    if renumbers(host.hardware, before, after) if host.hardware else torque.HOOK in host.texts:
        busy = TorqueCause.TORQUE_JOBS_RUN.hold()
        yield Objection([name], busy if survey.has_jobs else None, hold_if_busy=busy)
    if host.hardware and renumbers_at_restart(host.hardware, before, after):
        yield Objection([name], warning=RESTART_WHILE_IDLE)


class JobFiles(NamedTuple):
    """What the files say that give a host's jobs their GPU numbers."""

    hook: str
    version: str | None
    has_pci_order: bool
    mom_sets_cards: bool
    names_starter: bool

    @classmethod
    def among(cls, texts: Mapping[str, str | None], folders: Mapping[str, str]) -> "JobFiles":
        hook, environment, config = (texts.get(path) or "" for path in numbering_paths(folders))
        version = _HOOK_VERSION.search(hook)
        values = torque.config_values(config)
        return cls(
            hook,
            version[1] if version else None,
            has_pci_order=_ORDER.findall(environment)[-1:] == ["PCI_BUS_ID"],
            mom_sets_cards=torque.is_on(values, "cuda_visible_devices", default=True),
            names_starter=values.get("job_starter") == torque.STARTER,
        )

    def cards(self, hardware: Hardware, by_minor_if_unknown: bool) -> dict[str, int] | str:
        """The place in PCI order of the card that each of Torque's numbers gives. Where that is unknown, a reason."""
        if table := _HOOK_TABLE.search(self.hook):
            by_minor = torque.counts_by_minor(self.version) if self.version else by_minor_if_unknown
            rows = (row.split(":")[:2] for row in table[1].split())
            return {row[0 if by_minor else -1]: place for place, row in enumerate(rows)}
        if self.hook:
            # A site's own hook does the same only as long as its text stays.
            return self.hook
        if not self.mom_sets_cards:
            return "jobs see all cards"
        if not (self.has_pci_order or _default_order_is_pci(hardware)):
            return "the fastest card comes first"
        return {str(place): place for place in range(len(hardware.nvidia_gpus))}


def renumbers(hardware: Hardware, before: JobFiles, after: JobFiles) -> bool:
    """Whether one of Torque's numbers would give a new job another card than it gave a running one."""
    if not hardware.nvidia_gpus or (hardware.settings.torque.cgroups and not before.hook):
        return False
    ways = torque.ways_to_count(after.version or before.version)
    return any(before.cards(hardware, by_minor) != after.cards(hardware, by_minor) for by_minor in ways)


def renumbers_at_restart(hardware: Hardware, before: JobFiles, after: JobFiles) -> bool:
    """Whether the order changes once more when the MOM starts, because no hook sets it."""
    reorders = before.has_pci_order != after.has_pci_order and not _default_order_is_pci(hardware)
    return reorders and not (after.hook or hardware.settings.torque.cgroups)


def _default_order_is_pci(hardware: Hardware) -> bool:
    """Whether CUDA's own order, which puts the fastest card first, is known to be PCI order."""
    gpus = hardware.nvidia_gpus
    return len({gpu.model for gpu in gpus}) < 2 or all(gpu.cuda_index == gpu.ordinal for gpu in gpus)
