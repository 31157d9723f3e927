"""Judge what a change of a host's files means for the Torque jobs that run there.

The hook reaches the very next job. If that job's numbers mean other cards than a running job's, the two can share one.
"""

import re
from collections.abc import Mapping

from gresgen.deploy.consent import HELD_BACK
from gresgen.deploy.install_paths import InstallPaths
from gresgen.deploy.protocol import TorqueSurvey
from gresgen.normalize.model import Hardware
from gresgen.targets import torque

BUSY = (
    "Torque jobs run on it, and this run would change which cards their GPU numbers mean. A new job could then get "
    f"the card of a running one. So {HELD_BACK}. Take the node offline with `pbsnodes -o NODE`, wait until it is "
    "idle, and run the play again. Then restart its pbs_mom, and bring it back with `pbsnodes -c NODE`"
)
WRAPPER_STAYS = (
    f"running jobs may still call {torque.PBSDSH}, so that stays. New jobs do not use it. Once the node is idle, run "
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


class JobFiles:
    """The files that give a host's jobs their GPU numbers."""

    def __init__(self, paths: InstallPaths, texts: Mapping[str, str | None]) -> None:
        self.hook, environment, config = (texts.get(path) or "" for path in paths.torque_numbering_paths)
        version = _HOOK_VERSION.search(self.hook)
        self.version = version[1] if version else None
        self.has_pci_order = _ORDER.findall(environment)[-1:] == ["PCI_BUS_ID"]
        self.mom_sets_cards = not any(map(_FALSE.match, _SETS_CARDS.findall(config)[-1:]))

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


class JobFilesChange:
    """What becomes of those files. `changed` has new texts by path, and None for a file that goes."""

    def __init__(
        self, hardware: Hardware, paths: InstallPaths, survey: TorqueSurvey, changed: Mapping[str, str | None]
    ) -> None:
        self._hardware = hardware
        self._before, self._after = JobFiles(paths, survey.texts), JobFiles(paths, {**survey.texts, **changed})

    def renumbers(self) -> bool:
        """Whether one of Torque's numbers would give a new job another card than it gave a running one."""
        hardware, before, after = self._hardware, self._before, self._after
        if not hardware.nvidia_gpus or (hardware.settings.torque.cgroups and not before.hook):
            return False
        version = after.version or before.version
        ways = [torque.counts_by_minor(version)] if version else [True, False]
        return any(before.cards(hardware, by_minor) != after.cards(hardware, by_minor) for by_minor in ways)

    def renumbers_at_restart(self) -> bool:
        """Whether the order changes once more when the MOM starts, because no hook sets it."""
        reorders = self._before.has_pci_order != self._after.has_pci_order and not _default_order_is_pci(self._hardware)
        return reorders and not (self._after.hook or self._hardware.settings.torque.cgroups)


def _default_order_is_pci(hardware: Hardware) -> bool:
    """Whether CUDA's own order, which puts the fastest card first, is known to be PCI order."""
    gpus = hardware.nvidia_gpus
    return len({gpu.model for gpu in gpus}) < 2 or all(gpu.cuda_index == gpu.ordinal for gpu in gpus)
