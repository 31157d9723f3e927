"""What a run knows of each host that has answered, and of the Slurm cluster that they make up."""

from collections.abc import Sequence
from enum import IntEnum

from msgspec import Struct

from gresgen.errors import GresgenError
from gresgen.facts.schema import Facts
from gresgen.plan.state.install_paths import InstallPaths
from gresgen.plan.state.record import InstallRecord
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.protocol import ServiceSurvey, Survey


class SlurmRole(Struct, frozen=True):
    """A host's part in Slurm, and the files that its daemons read."""

    is_controller: bool = False
    # The files in the folder where the role installs, if its daemons read those.
    own_copy: SlurmCopy | None = None
    # The files on the host that its daemons read: its own, or those that the controller sent it.
    last_read: SlurmCopy | None = None
    # The files that they read when they next start; None if the run has not seen them.
    next_read: SlurmCopy | None = None


class Owed(IntEnum):
    """What it takes until a node's jobs run under its installed lines. A higher value asks for more."""

    # They are loaded, or no slurmd runs.
    NOTHING = 0
    # A restart of slurmd, under which jobs can go on.
    RESTART = 1
    # The files changed after slurmd read them, and nothing tells what they said before. Only a drain is safe.
    UNKNOWN = 2
    # A drain, and then a restart.
    DRAIN = 3

    @property
    def needs_drain(self) -> bool:
        return self >= Owed.UNKNOWN


class Host(Struct, frozen=True, kw_only=True, eq=False):
    # Its name in the inventory, and the name under which its scheduler knows it.
    name: str
    node: str
    node_is_explicit: bool
    # Its hardware as it is now, or why its report cannot be read.
    facts: Facts | GresgenError
    # Whether its files were looked at. If not, it seems to have none, and gets none.
    is_inspected: bool
    paths: InstallPaths
    # A plan compares with what was installed `before` this run, and edits the files as they are `now`.
    before: Survey
    now: Survey
    record: InstallRecord
    slurm: SlurmRole
    # Whether an earlier step of this run has dealt with it, whether that changed it, and why it then failed.
    was_planned: bool
    was_changed: bool
    failure: str | None
    # When the run began: the files that its running slurmd had read, as far as that is known, and what it owed.
    loaded: SlurmCopy | None = None
    owes: Owed = Owed.NOTHING
    # None if no part of Slurm runs there, and under gresgen_root.
    service: ServiceSurvey | None = None

    def live_facts(self) -> Facts:
        if isinstance(self.facts, GresgenError):
            raise self.facts
        return self.facts


class SlurmCluster(Struct, frozen=True, kw_only=True):
    # The copy that speaks for the cluster: the controller's, if that is in the run.
    reference: SlurmCopy
    # Whether any host has one.
    has_slurm_conf: bool
    # The inventory's names of the controllers in this run, the primary first.
    controllers: tuple[str, ...]
    # Those that are not in this run. A backup counts only if it is in the inventory, or has facts.
    absent_controllers: tuple[str, ...]


class PlayHosts(Struct, frozen=True):
    """The inventory's hosts, by where they stand in the play. Without `serial`, the play is one batch."""

    inventory: frozenset[str] = frozenset()
    earlier: frozenset[str] = frozenset()
    batch: frozenset[str] = frozenset()
    later: frozenset[str] = frozenset()

    @classmethod
    def around(
        cls, batch: Sequence[str], alive: Sequence[str], play: Sequence[str], inventory: Sequence[str]
    ) -> "PlayHosts":
        """Sort the hosts of a `play`. `batch` and `alive` lack those that have failed, which count as earlier ones."""
        later = frozenset(alive[alive.index(batch[0]) :]).difference(batch)
        return cls(frozenset(inventory), frozenset(play).difference(batch, later), frozenset(batch), later)
