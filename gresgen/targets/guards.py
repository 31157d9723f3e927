"""What a target's guard is given, and what it answers. A guard knows what can go wrong with that target's files."""

from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec import Struct

from gresgen.holds import Hold
from gresgen.normalize.model import Hardware
from gresgen.protocol import Survey


class HostChange(Struct, frozen=True, kw_only=True):
    """One host of a run, and what the run would do to its files."""

    # None if no facts describe the host.
    hardware: Hardware | None
    survey: Survey
    # Each scheduler's folder there, by its name. It is empty where the host gets none of that scheduler's files.
    folders: Mapping[str, str]
    # The new text of each file that changes, by its path; None for a file that goes.
    texts: Mapping[str, str | None]
    is_held: bool = False
    # Whether what is installed there is gone at its next boot.
    is_stateless: bool = False
    # Whether an earlier batch of the play has dealt with it.
    was_planned: bool = False


class Objection(Struct, frozen=True):
    """What a guard has against a change on these nodes."""

    nodes: Collection[str]
    hold: Hold | None = None
    # The hold for a host on which a job has started since the plan.
    hold_if_busy: Hold | None = None
    # A file that must not be removed yet.
    path_to_keep: str | None = None
    warning: str | None = None


# It gets every host of the run, by node name.
Guard = Callable[[Mapping[str, HostChange]], Iterable[Objection]]
