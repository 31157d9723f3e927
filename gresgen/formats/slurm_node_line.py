"""The keys of a node line in slurm.conf."""

from gresgen.util import hostlist

# Each key as Slurm's manual spells it, with the first release that has it.
_KEYS = {
    **dict.fromkeys(("CPUs", "Procs", "Boards", "Sockets", "SocketsPerBoard", "CoresPerSocket"), "20.02"),
    **dict.fromkeys(("ThreadsPerCore", "BcastAddr", "CoreSpecCount", "CpuBind", "CpuSpecList", "Feature"), "20.02"),
    **dict.fromkeys(("Features", "Gres", "MemSpecLimit", "NodeAddr", "NodeHostname", "Port", "RealMemory"), "20.02"),
    **dict.fromkeys(("Reason", "State", "TmpDisk", "TRESWeights", "Weight"), "20.02"),
    "RestrictedCoresPerGPU": "24.05",
    # Refused by 24.11 and taken by 26.05.
    **dict.fromkeys(("Topology", "GresConf", "SuspendTime"), "25.05"),
    "Parameters": "25.11",
}
NODE_KEYS = {key.lower(): since for key, since in _KEYS.items()}
SPELLING = {key.lower(): key for key in _KEYS}
COUNT_KEYS = ("cpus", "procs", "boards", "sockets", "socketsperboard", "corespersocket", "threadspercore")
# These take a list, with one value for each node of the line.
LIST_KEYS = ("nodeaddr", "nodehostname", "bcastaddr", "port")


def values_by_node(key: str, value: str, names: list[str]) -> dict[str, str]:
    """Pair the nodes of a line with the values of one of LIST_KEYS. A single value holds for all of them."""
    if key == "port" and "[" not in value:
        value = f"[{value}]"
    try:
        values = hostlist.expand(value)
    except hostlist.HostlistError:
        values = [value]
    return dict.fromkeys(names, values[0]) if len(values) == 1 else dict(zip(names, values, strict=False))


def format_parameters(parameters: dict[str, str]) -> str:
    """Write parameters, given by lower-case key, so that Slurm reads the same values."""
    quoted = {key: value if value.split() == [value] else f'"{value}"' for key, value in parameters.items()}
    return " ".join(f"{SPELLING.get(key, key)}={value}" for key, value in quoted.items()).replace("#", "\\#")
