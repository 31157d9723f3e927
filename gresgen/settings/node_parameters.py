"""Check slurm.node_parameters as Slurm checks a node line."""

from collections.abc import Iterator

from gresgen.common.slurm_releases import NEWEST
from gresgen.formats.slurm_node_line import LIST_KEYS, count_mismatch, number_of, read_parameters
from gresgen.settings.schema import NodeSettings, Settings
from gresgen.util import hostlist
from gresgen.util.validation import FieldPath, InvalidField

# Cores= and Gres= are worked out for these, so another value would bind wrongly.
OUR_KEYS = {"nodename", "gres", "boards", "sockets", "socketsperboard", "corespersocket"}


def by_lower_key(settings: NodeSettings) -> dict[str, tuple[str, str | None]]:
    """(key as written, value) by lower-case key. Of two spellings the first wins, which is an override's."""
    written = reversed(settings.slurm.node_parameters.items())
    return {key.lower(): (key, None if value is None else str(value)) for key, value in written}


def check_values(settings: Settings, version: str | None) -> None:
    """Raise InvalidField for a parameter that is gresgen's to write, or on which this release, or else any, exits."""
    ignored = (*settings.lint.ignore, *(() if version else ["key-too-new"]))
    for path, section in _sections(settings):
        for key, value in section.slurm.node_parameters.items():
            if cause := next(_causes(key, value, version or NEWEST, ignored), None):
                raise InvalidField([*path, "slurm", "node_parameters", key], cause)


def check_lists(settings: Settings, index: int, names: list[str]) -> None:
    """Raise InvalidField if a list of this override, such as NodeAddr, does not pair with its nodes."""
    parameters = by_lower_key(settings.overrides[index])
    for lower, (key, value) in parameters.items():
        if lower in LIST_KEYS and value and (mismatch := count_mismatch(lower, value, len(set(names)))):
            cause = f"{mismatch} ({hostlist.fold(names)}); give one value for each, in the order of `nodes`"
            raise InvalidField(["overrides", index, "slurm", "node_parameters", key], cause)


def _sections(settings: Settings) -> Iterator[tuple[FieldPath, NodeSettings]]:
    yield (), settings
    yield from ((("overrides", index), override) for index, override in enumerate(settings.overrides))


def _causes(key: str, value: str | int | None, version: str, ignored_rules: tuple[str, ...]) -> Iterator[str]:
    if key.lower() in OUR_KEYS:
        yield "gresgen writes this from the facts, so take it out. slurm.sockets and slurm.gres change what it writes"
    if key.lower() == "threadspercore" and not number_of("threadspercore", str(value)):
        yield "give a number from 1, or leave the key out"
    if value is not None:
        _, flaws = read_parameters(f"{key}={value}", version)
        yield from (message for rule, message in flaws if rule not in ignored_rules)
