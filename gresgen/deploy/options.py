"""The options that a play gives its tasks."""

import json
from typing import Any

from gresgen.common.content import digest
from gresgen.errors import GresgenError, printable
from gresgen.plan.consent import Consent
from gresgen.plan.kinds import ALLOWABLE
from gresgen.settings.default_file import settings_path
from gresgen.settings.site import Site
from gresgen.targets.table import check_target_names
from gresgen.util import hostlist


def consent_from(options: dict[str, Any]) -> Consent:
    accept = _joined(options.get("accept"), "gresgen_accept: name the nodes whose change you accept, such as gpu01")
    try:
        accepted = hostlist.expand(accept)
    except hostlist.HostlistError as error:
        raise GresgenError(f"gresgen_accept: {error}") from error
    kinds = ", ".join(ALLOWABLE)
    allow = _joined(options.get("allow"), f"gresgen_allow: name the kinds of change to allow, from {kinds}")
    words = allow.lower().replace(",", " ").split()
    for word in words:
        if word not in ALLOWABLE:
            raise GresgenError(printable(f"gresgen_allow: {word[:64]!r} is not one of {kinds}"))
    allowed = frozenset(ALLOWABLE[word] for word in words)
    return Consent(frozenset(accepted), allowed, bool(options.get("replace_foreign")))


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
