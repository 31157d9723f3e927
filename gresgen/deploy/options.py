"""The options that a play gives its tasks."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, get_args

from msgspec import Struct

from gresgen.cluster.changes import ChangeKind
from gresgen.common.content import digest
from gresgen.errors import GresgenError, printable
from gresgen.settings.default_file import settings_path
from gresgen.settings.site import Site
from gresgen.targets.table import check_target_names
from gresgen.util import hostlist

ALLOW_KINDS = (*(kind for kind in get_args(ChangeKind) if kind != "binding"), "topology", "other-lines", "settings")


class Consent(Struct, frozen=True):
    """What the admin has named for this run."""

    # The nodes whose lost hardware becomes their baseline.
    accepted: frozenset[str] = frozenset()
    # Of ALLOW_KINDS.
    allowed: frozenset[str] = frozenset()
    replace_foreign: bool = False

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> "Consent":
        accept = _joined(options.get("accept"), "gresgen_accept: name the nodes whose change you accept, such as gpu01")
        try:
            accepted = hostlist.expand(accept)
        except hostlist.HostlistError as error:
            raise GresgenError(f"gresgen_accept: {error}") from error
        kinds = ", ".join(ALLOW_KINDS)
        allow = _joined(options.get("allow"), f"gresgen_allow: name the kinds of change to allow, from {kinds}")
        allowed = allow.lower().replace(",", " ").split()
        for kind in allowed:
            if kind not in ALLOW_KINDS:
                raise GresgenError(printable(f"gresgen_allow: {kind[:64]!r} is not one of {kinds}"))
        return cls(frozenset(accepted), frozenset(allowed), bool(options.get("replace_foreign")))

    def how_to_allow(self, kinds: Iterable[str]) -> str:
        """The step that allows these kinds. It repeats those that this run allows, since the next needs them too."""
        return f"run again with -e gresgen_allow={','.join(dict.fromkeys([*sorted(self.allowed), *kinds]))}"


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


def site_from(settings: Any) -> Site:
    """Load the settings from a mapping or a path. Without either, they are those of gresgen.yml, if it exists."""
    if settings and not isinstance(settings, str):
        return check_target_names(Site(settings, "gresgen_settings"))
    path = settings_path(settings or None)
    return check_target_names(Site.read(path)) if path else Site()


def option_digest(settings: Any) -> str:
    """Tells whether two hosts have the same gresgen_settings, without loading them."""
    return digest(json.dumps(settings or None).encode())


def _joined(option: Any, how_to_give_it: str) -> str:
    words = option if isinstance(option, list) else [option or ""]
    if not all(isinstance(word, str) for word in words):
        raise GresgenError(how_to_give_it)
    return ",".join(words)
