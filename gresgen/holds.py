"""Why a node gets nothing in a run. Code goes by a hold's cause, and only the admin reads its words."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from gresgen.errors import GresgenError


class Cause(Enum):
    """The base of each table of causes. A member's name gives its code, and its value is its wording."""

    @property
    def code(self) -> str:
        return self.name.lower().replace("_", "-")

    def hold(self, **details: object) -> "Hold":
        """`details` fill the gaps of the wording."""
        return Hold(self, details)


class Hold(NamedTuple):
    cause: Cause
    details: Mapping[str, object]

    def describe(self) -> str:
        """With its code first, since a reason in Slurm is cut short."""
        return f"({self.cause.code}) {self.words()}"

    def words(self) -> str:
        wording: str = self.cause.value
        return wording.format(held_back="it is held back, and nothing changes for its jobs", **self.details)


class HoldError(GresgenError):
    """Ends the planning of one host, or of a whole removal."""

    def __init__(self, holds: list[Hold], message: str = "") -> None:
        super().__init__(message or holds[0].describe())
        self.holds = holds
