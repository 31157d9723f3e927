"""One attempt at a plan. It is made again, with more nodes held back, until no more are."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

from gresgen.normalize.model import Fleet
from gresgen.plan.consent import Consent
from gresgen.plan.state.host import Host
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.protocol import Survey
from gresgen.targets.rendering import Rendering
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.slurm.task_prolog import PROLOG


@dataclass(frozen=True, kw_only=True)
class Attempt:
    known: KnownFleet
    consent: Consent
    rendering: Rendering
    # The nodes that get nothing in this run, and those of them that keep their installed lines.
    held: Set[str]
    kept: Set[str]
    # Whether to plan for the state in which the run would end if every install worked, as check mode does.
    assume_installed: bool

    @property
    def fleet(self) -> Fleet:
        return self.rendering.fleet

    @cached_property
    def active(self) -> dict[str, Host]:
        """The hosts of this run that are not held back."""
        return {name: host for name, host in self.known.hosts.items() if name not in self.held}

    @cached_property
    def gone(self) -> set[str]:
        """The names that no node has any more: those of retired nodes, and former names."""
        return self.known.baselines.retired | self.known.names_given_up(self.held)

    @cached_property
    def installed_lenders(self) -> dict[str, str]:
        return self.known.record.lenders()

    @cached_property
    def borrowing_stable_paths(self) -> set[str]:
        """The nodes with borrowed facts whose gres.conf lines name the symlinks that the boot unit makes."""
        borrowing = [hardware for hardware in self.fleet.classes if hardware.is_borrowed]
        layouts = lay_out_fleet(self.fleet) if borrowing else {}
        with_symlinks = (each for each in borrowing if each in layouts and layouts[each].uses_stable_paths)
        return {name for hardware in with_symlinks for name in self.fleet.classes[hardware]}

    @cached_property
    def with_prolog_now(self) -> set[str]:
        """The nodes whose jobs are sure to find our task prolog, also after a boot."""
        return self.with_prolog_later if self.assume_installed else self._with_prolog(getting_it=set())

    @cached_property
    def with_prolog_later(self) -> set[str]:
        """The same, once every install of this run has worked."""
        files = self.rendering.node_files
        return self._with_prolog({name for name in self.active if any(f.path == PROLOG for f in files.get(name, ()))})

    def _with_prolog(self, getting_it: Set[str]) -> set[str]:
        recorded = {name for name, entry in self.known.baselines.entries.items() if entry.role.has_prolog}
        # The slurmd of a node that borrows stable paths cannot start before it has our files.
        found = (recorded | self.borrowing_stable_paths).difference(self.known.inspected)
        for name, host in self.known.inspected.items():
            can_rely_on_it = not (host.now.root_is_in_memory or host.now.spank_plugins)
            if can_rely_on_it and (name in getting_it or _has_prolog(host.now)):
                found.add(name)
        return found


def _has_prolog(survey: Survey) -> bool:
    file = survey.files.get(PROLOG)
    return file is not None and file.ours and file.mode & 0o555 == 0o555
