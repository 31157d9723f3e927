"""What a run of lint knows beside the files."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from gresgen.lint.findings import Findings
from gresgen.lint.versions import Versions, versions_for

if TYPE_CHECKING:
    from gresgen.normalize.model import Fleet, Hardware
    from gresgen.settings.site import Site


class Context:
    """A node's Slurm version is the one asked for, else that of its settings, of its facts, or the newest."""

    def __init__(
        self,
        fleet: "Fleet | None" = None,
        site: "Site | None" = None,
        slurm_version: str | None = None,
        ignored: Collection[str] = (),
    ) -> None:
        self.fleet, self.site, self._asked = fleet, site, slurm_version
        self.findings = Findings({*ignored, *(site.settings.lint.ignore if site else ())})
        known = {self._version_of(hardware) for hardware in fleet.classes} - {None} if fleet else set()
        self._newest = max(filter(None, known), default=None)
        # Nodes without facts, or without Slurm yet, are taken to run what the site or the rest of the fleet does.
        self._usual = slurm_version or (site and site.settings.slurm.version) or self._newest
        self.assumes_newest = self._usual is None
        self.newest = versions_for(self._newest or self._usual)
        self.oldest = versions_for(min(filter(None, known), default=self._usual))

    def versions_of(self, hardware: "Hardware | None") -> Versions:
        return versions_for((hardware and self._version_of(hardware)) or self._usual, self._newest)

    def _version_of(self, hardware: "Hardware") -> str | None:
        return self._asked or hardware.settings.slurm.version or hardware.slurm_version
