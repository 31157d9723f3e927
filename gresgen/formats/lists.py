"""Host lists and file lists, expanded within limits."""

import re

from gresgen.errors import GresgenError, printable
from gresgen.formats.sources import SourceLocation
from gresgen.util import hostlist

MAX_NAME_LENGTH = 255
_RANGES = re.compile(r"\[[^\[\]]*\]")
_TEXT_AFTER_RANGES = re.compile(r"\][^\[\],\s]+(?:[,\s]|$)")


class Expander:
    """Expands each list once. All lists share one limit, so that many lines cannot add up to too much."""

    def __init__(self, what: str, limit: int = hostlist.MAX_NAMES, slurm_version: str | None = None) -> None:
        self._ranges_come_last = slurm_version is not None and slurm_version < "23.02"
        self._what, self._limit, self._left = what, limit, limit
        self._known: dict[str, list[str]] = {}

    def expand(self, text: str, place: SourceLocation) -> list[str]:
        """List the names. Raises HostlistError for a list that Slurm cannot read."""
        if text not in self._known:
            if len(text) > MAX_NAME_LENGTH and max(map(len, _RANGES.sub("#" * 9, text).split(","))) > MAX_NAME_LENGTH:
                raise GresgenError(f"{place}: a name is longer than the limit of {MAX_NAME_LENGTH} characters")
            if self._ranges_come_last and _TEXT_AFTER_RANGES.search(text):
                raise hostlist.HostlistError("this Slurm takes no text after a name's last range")
            try:
                self._known[text] = hostlist.expand(text, self._left)
            except hostlist.HostlistTooLong as error:
                cause = f"with {text[:80]}, the lists name more than the limit of {self._limit:,} {self._what}"
                raise GresgenError(printable(f"{place}: {cause}")) from error
            self._left -= len(self._known[text])
        return self._known[text]
