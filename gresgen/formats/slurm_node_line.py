"""The keys of a node line in slurm.conf, and the values that Slurm takes for them."""

import re

from gresgen.formats.problems import clip
from gresgen.formats.slurm import Flaw, read_pairs
from gresgen.formats.slurm_keys import NODE_LINE, keys_of
from gresgen.formats.slurm_numbers import BAD_VALUE_IS_FATAL, BITS, WEIGHTS, read_number, why_not_a_number
from gresgen.util import hostlist

_KEYS = keys_of(NODE_LINE)
# By lower-case key: the first release that has it, and how Slurm's manual spells it.
NODE_KEYS = {lower: key.word.added for lower, key in _KEYS.items()}
SPELLING = {lower: key.word.name for lower, key in _KEYS.items()}

# These take a list, with one value for each node of the line.
LIST_KEYS = ("nodeaddr", "nodehostname", "bcastaddr", "port")
_STATE = re.compile(r"unknown|down|idle|allocated|mixed|future|(?:cloud|drain|fail).*")
_EXTERNAL_STATE_SINCE = "25.05"


def number_of(key: str, value: str) -> int | None:
    """Read the value of a key that takes a number. None if Slurm refuses it."""
    return read_number(_KEYS[key].kind, value)


def read_parameters(text: str, version: str) -> tuple[dict[str, str], tuple[Flaw, ...]]:
    """Read what follows NodeName=, by lower-case key, with all that this release finds wrong in it."""
    pairs, flaws = read_pairs(text, NODE_KEYS, version)
    causes = ((key, _why_refused(key, value, version)) for key, value in pairs.items())
    refused = (("node-value-invalid", f"{SPELLING[key]}={clip(pairs[key])} {cause}") for key, cause in causes if cause)
    return pairs, (*flaws, *refused)


def count_mismatch(key: str, value: str, nodes: int) -> str | None:
    """Describe a value of one of LIST_KEYS that has neither one entry nor one for each node."""
    try:
        count = len(listed_values(key, value))
    except hostlist.HostlistError:
        # read_parameters() reports this.
        return None
    wanted = "1 node" if nodes == 1 else f"{nodes} nodes"
    return None if count in (1, nodes) else f"{SPELLING[key]}={clip(value)} has {count} values for {wanted}"


def _why_refused(key: str, value: str, version: str) -> str | None:
    kind = _KEYS[key].kind if key in _KEYS else None
    if kind in BITS and version >= BAD_VALUE_IS_FATAL and number_of(key, value) is None:
        return why_not_a_number(kind)
    if key == "state" and not _STATE.fullmatch(value.lower()):
        is_external = value.lower().startswith("external") and version >= _EXTERNAL_STATE_SINCE
        return None if is_external else "is not one of UNKNOWN, CLOUD, DOWN, DRAIN, FAIL and FUTURE"
    if key == "tresweights" and not re.fullmatch(WEIGHTS, value.lower()):
        return "is not a list such as CPU=1,Mem=0.25G"
    if key not in LIST_KEYS:
        return None
    try:
        values = listed_values(key, value)
    except hostlist.HostlistError as error:
        return f"is not a list: {error}"
    if key == "port" and not all(port.isdecimal() and 0 < int(port[:9]) < 1 << 16 for port in values):
        return "is not a port from 1 to 65535"
    return None


def listed_values(key: str, value: str) -> list[str]:
    """Expand the value of one of LIST_KEYS. Raises HostlistError."""
    return hostlist.expand(f"[{value}]" if key == "port" and "[" not in value else value)


def values_by_node(key: str, value: str, names: list[str]) -> dict[str, str]:
    """Pair the nodes of a line with the values of one of LIST_KEYS. A single value holds for all of them."""
    try:
        values = listed_values(key, value)
    except hostlist.HostlistError:
        values = [value]
    return dict.fromkeys(names, values[0]) if len(values) == 1 else dict(zip(names, values, strict=False))


def format_parameters(parameters: dict[str, str], spelling: dict[str, str] = SPELLING) -> str:
    """Write parameters, given by lower-case key, so that Slurm reads the same values."""
    return " ".join(f"{spelling.get(key, key)}={written_value(value)}" for key, value in parameters.items())


def written_value(value: str) -> str:
    """A value as it must stand in a file, with its quotes and escapes."""
    return (value if value.split() == [value] else f'"{value}"').replace("#", "\\#")
