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
from gresgen.targets import torque
from gresgen.targets.guards import HostChange, Objection

DEFAULT_HOME = "/var/spool/torque"
WRAPPER_STAYS = (
    "running jobs may still call {path}, so that stays. New jobs do not use it. Once the node is idle, run "
    "the play again to remove it"
)
RESTART_WHILE_IDLE = (
    "their GPUs are of several models, and CUDA will count them in another order once pbs_mom has read the new "
    "pbs_environment. Restart pbs_mom only while the node is idle, or a new job could get the card of a running one"
)

# These read the hook of every release.
_HOOK_TABLE = re.compile(r"-v table='([^']*)'")
_HOOK_VERSION = re.compile(r"(?m)^ *set -- TORQUE-(\S+)$")
_ORDER = re.compile(r"(?m)^CUDA_DEVICE_ORDER=(\S*)")
_SETS_CARDS = re.compile(r"(?im)^[ \t]*\$cuda_visible_devices[ \t]+(\w+)")
_FALSE = re.compile(r"(?i)[fn0]|off")


class TorqueCause(Cause):
    TORQUE_JOBS_RUN = (
        "Torque jobs run on it, and this run would change which cards their GPU numbers mean. A new job could then "
        "get the card of a running one. So {held_back}. Take the node offline with `pbsnodes -o NODE`, wait until it "
        "is idle, and run the play again. Then restart its pbs_mom, and bring it back with `pbsnodes -c NODE`"
    )


def home_in(folders: Mapping[str, str]) -> str:
    """Where to look for Torque's jobs, even on a host that gets none of its files from us."""
    return posixpath.normpath(folders["torque"] or DEFAULT_HOME)


def numbering_paths(folders: Mapping[str, str]) -> tuple[str, str, str]:
    """The files that decide which cards a Torque job sees."""
    home = home_in(folders)
    return torque.HOOK, f"{home}/{torque.ENVIRONMENT.name}", f"{home}/{torque.MOM_CONFIG.name}"


def guard(hosts: Mapping[str, HostChange]) -> Iterator[Objection]:
    """Refuse to renumber the GPUs under running jobs, and leave those jobs their wrapper of pbsdsh."""
    for name, host in hosts.items():
        if host.survey.torque and host.texts:
            yield from _objections(name, host, host.survey.torque)


def _objections(name: str, host: HostChange, survey: TorqueSurvey) -> Iterator[Objection]:
    before = JobFiles.among(survey.texts, host.folders)
    after = JobFiles.among({**survey.texts, **host.texts}, host.folders)
    # Without facts, nothing shows that the hook leaves the numbers alone.
    if renumbers(host.hardware, before, after) if host.hardware else torque.HOOK in host.texts:
        busy = TorqueCause.TORQUE_JOBS_RUN.hold()
        yield Objection([name], busy if survey.has_jobs else None, hold_if_busy=busy)
    if host.hardware and renumbers_at_restart(host.hardware, before, after):
        yield Objection([name], warning=RESTART_WHILE_IDLE)
    for path, text in host.texts.items():
        if survey.has_jobs and text is None and path.endswith("/pbsdsh"):
            yield Objection([name], path_to_keep=path, warning=WRAPPER_STAYS.format(path=path))


class JobFiles(NamedTuple):
    """What the files say that give a host's jobs their GPU numbers."""

    hook: str
    version: str | None
    has_pci_order: bool
    mom_sets_cards: bool

    @classmethod
    def among(cls, texts: Mapping[str, str | None], folders: Mapping[str, str]) -> "JobFiles":
        hook, environment, config = (texts.get(path) or "" for path in numbering_paths(folders))
        version = _HOOK_VERSION.search(hook)
        return cls(
            hook,
            version[1] if version else None,
            has_pci_order=_ORDER.findall(environment)[-1:] == ["PCI_BUS_ID"],
            mom_sets_cards=not any(map(_FALSE.match, _SETS_CARDS.findall(config)[-1:])),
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
    version = after.version or before.version
    ways = [torque.counts_by_minor(version)] if version else [True, False]
    return any(before.cards(hardware, by_minor) != after.cards(hardware, by_minor) for by_minor in ways)


def renumbers_at_restart(hardware: Hardware, before: JobFiles, after: JobFiles) -> bool:
    """Whether the order changes once more when the MOM starts, because no hook sets it."""
    reorders = before.has_pci_order != after.has_pci_order and not _default_order_is_pci(hardware)
    return reorders and not (after.hook or hardware.settings.torque.cgroups)


def _default_order_is_pci(hardware: Hardware) -> bool:
    """Whether CUDA's own order, which puts the fastest card first, is known to be PCI order."""
    gpus = hardware.nvidia_gpus
    return len({gpu.model for gpu in gpus}) < 2 or all(gpu.cuda_index == gpu.ordinal for gpu in gpus)
