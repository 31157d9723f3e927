"""The keys of a node line in slurm.conf, and the values that Slurm takes for them."""

import re

from gresgen.formats.problems import clip
from gresgen.formats.slurm import Flaw, read_pairs
from gresgen.util import hostlist

# Each key as Slurm's manual spells it, with the first release that has it.
_KEYS = {
    **dict.fromkeys(("CPUs", "Procs", "Boards", "Sockets", "SocketsPerBoard", "CoresPerSocket"), "20.02"),
    **dict.fromkeys(("ThreadsPerCore", "BcastAddr", "CoreSpecCount", "CpuBind", "CpuSpecList", "Feature"), "20.02"),
    **dict.fromkeys(("Features", "Gres", "MemSpecLimit", "NodeAddr", "NodeHostname", "Port", "RealMemory"), "20.02"),
    **dict.fromkeys(("Reason", "State", "TmpDisk", "TRESWeights", "Weight"), "20.02"),
    "RestrictedCoresPerGPU": "24.05",
    "Topology": "25.05",
    **dict.fromkeys(("GresConf", "Parameters"), "25.11"),
    "SuspendTime": "26.05",
}
NODE_KEYS = {key.lower(): since for key, since in _KEYS.items()}
SPELLING = {key.lower(): key for key in _KEYS}
COUNT_KEYS = ("cpus", "procs", "boards", "sockets", "socketsperboard", "corespersocket", "threadspercore")
# These take a list, with one value for each node of the line.
LIST_KEYS = ("nodeaddr", "nodehostname", "bcastaddr", "port")
# The keys that take a whole number, with its width in bits.
_NUMBER_BITS = {
    **dict.fromkeys((*COUNT_KEYS, "corespeccount", "restrictedcorespergpu"), 16),
    **dict.fromkeys(("weight", "tmpdisk"), 32),
    **dict.fromkeys(("realmemory", "memspeclimit"), 64),
}
# Older releases log a number that they cannot read, and go on without it.
_BAD_NUMBER_IS_FATAL = "22.05"
# As C reads it: hexadecimal, octal or decimal.
_NUMBER = re.compile(r"\+?(?:0x([0-9a-f]{1,16})|(0[0-7]{0,22})|([1-9][0-9]{0,19}))(k?)")
_STATE = re.compile(r"unknown|down|idle|allocated|mixed|future|(?:cloud|drain|fail).*")
_EXTERNAL_STATE_SINCE = "25.05"


def number_of(key: str, value: str) -> int | None:
    """Read the value of a key that takes a number. None if Slurm refuses it."""
    bits = _NUMBER_BITS[key]
    if value.lower() in ("unlimited", "infinite"):
        return (1 << bits) - 1
    match = _NUMBER.fullmatch(value.lower() or "0")
    if not match or (match[4] and bits == 16):
        return None
    number = int(match[1], 16) if match[1] else int(match[2], 8) if match[2] else int(match[3])
    number *= 1024 if match[4] else 1
    return None if number >> bits else number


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
    if key in _NUMBER_BITS and version >= _BAD_NUMBER_IS_FATAL and number_of(key, value) is None:
        if key in ("realmemory", "memspeclimit", "tmpdisk"):
            return "must be a number of MiB, without a unit"
        return f"is not a number up to {(1 << _NUMBER_BITS[key]) - 1}"
    if key == "state" and not _STATE.fullmatch(value.lower()):
        is_external = value.lower().startswith("external") and version >= _EXTERNAL_STATE_SINCE
        return None if is_external else "is not one of UNKNOWN, CLOUD, DOWN, DRAIN, FAIL and FUTURE"
    if key == "tresweights" and not all("=" in entry for entry in value.split(",") if entry):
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
    quoted = {key: value if value.split() == [value] else f'"{value}"' for key, value in parameters.items()}
    return " ".join(f"{spelling.get(key, key)}={value}" for key, value in quoted.items()).replace("#", "\\#")
