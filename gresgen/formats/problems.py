"""What a reader finds wrong in a file, as plain data."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gresgen.errors import GresgenError
from gresgen.formats.sources import SourceLocation

MAX_FINDINGS = 50_000


class Problem(NamedTuple):
    # The id of the lint rule that explains it.
    id: str
    place: SourceLocation
    message: str


class Problems:
    """Collects the problems that neither `ignored` nor a comment in the file silences."""

    def __init__(self, ignored: Collection[str] = ()) -> None:
        self._ignored = ignored
        self._places: dict[tuple[str, str], list[SourceLocation]] = {}

    def add(self, id: str, place: SourceLocation, message: str) -> bool:
        """Record a problem. Return False if it is silenced there."""
        if id in self._ignored or place.source.silences(id, place.line):
            return False
        self._places.setdefault((id, message), []).append(place)
        if len(self._places) > MAX_FINDINGS:
            raise GresgenError(f"{place}: more than the limit of {MAX_FINDINGS:,} findings; the last is {id}")
        return True

    def __iter__(self) -> Iterator[Problem]:
        return (Problem(id, place, message) for (id, message), places in self._places.items() for place in places)


def clip(text: str, length: int = 80) -> str:
    """Shorten a value from a file, so that it fits in a message."""
    return text if len(text) <= length else f"{text[:length]}..."
