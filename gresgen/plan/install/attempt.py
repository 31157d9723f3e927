"""One attempt at a plan. It is made again, with more nodes held back, until no more are."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from gresgen.common.image_tree import TABLE
from gresgen.common.order_scripts import is_our_prolog
from gresgen.holds import Hold
from gresgen.normalize.model import Fleet
from gresgen.plan.consent import Consent
from gresgen.plan.state.host import Host
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.targets.rendering import Rendering
from gresgen.targets.slurm.fleet_layout import lay_out_fleet


@dataclass(frozen=True, kw_only=True)
class Attempt:
    known: KnownFleet
    consent: Consent
    rendering: Rendering
    # The nodes that get nothing in this run, and those of them that keep their installed lines.
    holds: Mapping[str, tuple[Hold, ...]]
    kept: Set[str]
    # Whether to plan for the state in which the run would end if every install worked, as check mode does.
    assume_installed: bool

    @property
    def fleet(self) -> Fleet:
        return self.rendering.fleet

    @cached_property
    def held(self) -> Set[str]:
        return frozenset(self.holds)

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
        """The nodes that are known to have our task prolog, also after their next boot."""
        recorded = {name for name, entry in self.known.baselines.entries.items() if entry.role.has_prolog}
        # The slurmd of a node that borrows stable paths cannot start before it has our files.
        found = (recorded | self.borrowing_stable_paths).difference(self.known.inspected)
        for name, host in self.known.inspected.items():
            if any(map(is_our_prolog, host.now.files)) and (
                name not in self.known.stateless or TABLE in host.now.files
            ):
                found.add(name)
        return found

    def may_lack_prolog(self, names: Set[str]) -> Set[str]:
        """Those nodes that are not known to have our task prolog, and that this run cannot give one that lasts."""
        return names - (self.known.inspected.keys() - self.known.stateless) - self.with_prolog_now
