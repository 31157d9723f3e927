"""Which Slurm releases a node's lines must suit."""

import functools

from msgspec import Struct

PORTABLE_FROM = "21.08"
EVERY_LATER = "99.99"


class Releases(Struct, frozen=True):
    """slurmd reads gres.conf, but the controller, which may be newer, checks the sockets. Both are 'YY.MM'."""

    slurmd: str
    controller: str
    known: bool
    # Before 23.02.6, AutoDetect makes up a MIG profile from slices and memory, and ignores the driver's name.
    invents_mig_profiles: bool = False

    @property
    def names_gpus_by_digits(self) -> bool:
        """Up to 20.11, CUDA_VISIBLE_DEVICES gets the last digits of File= and not the line's position."""
        return self.slurmd < "21.08"

    @property
    def needs_whole_sockets(self) -> bool:
        return self.controller >= "24.11"

    @property
    def needs_one_socket_or_all(self) -> bool:
        return self.controller >= "25.11"

    def predates(self, release: str) -> bool:
        """Whether slurmd is known to lack a feature. A site that asks for one is believed otherwise."""
        return self.known and self.slurmd < release


@functools.cache
def releases_for(version: str | None, newest_in_fleet: str | None) -> Releases:
    if version is None and newest_in_fleet:
        # Its slurmd will be the fleet's. Whole sockets are right whichever host turns out to be the controller.
        return releases_for(newest_in_fleet, EVERY_LATER)
    if version is None:
        return Releases(PORTABLE_FROM, EVERY_LATER, known=False)
    year, month, patch = [*map(int, version.split(".")), 99][:3]
    controller = max(version, newest_in_fleet or version)[:5]
    return Releases(version[:5], controller, known=True, invents_mig_profiles=(year, month, patch) < (23, 2, 6))
