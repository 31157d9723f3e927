"""What a run of lint knows beside the files."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from gresgen.formats.openers import DiskOpener, Opener
from gresgen.lint.findings import Findings

if TYPE_CHECKING:
    from gresgen.normalize.model import Fleet
    from gresgen.settings.site import Site


class Coverage:
    """The nodes that the files name, and those of them that were compared with their facts."""

    def __init__(self) -> None:
        self.named: set[str] = set()
        self.checked: set[str] = set()


class Context:
    """The facts, settings and options of one run, and its findings so far. `slurm_version` wins over all others."""

    def __init__(
        self,
        fleet: "Fleet | None" = None,
        site: "Site | None" = None,
        slurm_version: str | None = None,
        ignored: Collection[str] = (),
    ) -> None:
        self.fleet, self.slurm_version = fleet, slurm_version
        self.findings = Findings({*ignored, *(site.settings.lint.ignore if site else ())})
        self.coverage = Coverage()
        self.opener: Opener = DiskOpener()
        self.assume_confined: bool | None = None
        # A fleet's nodes have their settings in them.
        if site and not (fleet and fleet.nodes):
            self.slurm_version = slurm_version or site.settings.slurm.version
            self.assume_confined = site.settings.slurm.is_constrained or None
