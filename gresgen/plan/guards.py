"""Ask the targets' guards, for an install or a removal."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gresgen.holds import Hold
from gresgen.targets.guards import Guard, HostChange


class Objections(NamedTuple):
    """What all guards say. Each pair starts with a node's name."""

    holds: list[tuple[str, Hold]]
    paths_to_keep: set[tuple[str, str]]
    warnings: list[tuple[str, str]]
    refusal_if_busy: dict[str, str]


def ask_guards(guards: Iterable[Guard | None], hosts: Mapping[str, HostChange]) -> Objections:
    objections = [objection for guard in guards if guard for objection in guard(hosts)]
    said = [(name, objection) for objection in objections for name in objection.nodes]
    return Objections(
        holds=[(name, each.hold) for name, each in said if each.hold],
        paths_to_keep={(name, each.path_to_keep) for name, each in said if each.path_to_keep},
        warnings=[(name, each.warning) for name, each in said if each.warning],
        refusal_if_busy={name: each.hold_if_busy.describe() for name, each in said if each.hold_if_busy},
    )
