"""The CPU topology from lscpu. Its tables (-p, -e) list each CPU, and its summary determines only some machines."""

import re
from collections import defaultdict

from gresgen.captures.capture import Capture, CaptureLocation, SourcedValue
from gresgen.common.cpu_topology import describe_topology

_SUMMARY = re.compile(r"[#\s]*Architecture\s*:\s*\w+\s*", re.IGNORECASE)
_KEY = re.compile(
    r"[#\s]*(CPU\(s\)|Off-line CPU\(s\) list|Thread\(s\) per core|Socket\(s\)|NUMA node\d{1,4} CPU\(s\))\s*:(.*)", re.I
)
_TABLE = re.compile(r"[#\s]*((?:CPU|Core|Socket|Node)[,\s][\w,:\s]{0,200})", re.IGNORECASE)
# More than a summary has, with its flags wrapped and a line for each NUMA node.
_LONGEST_SUMMARY = 1200


class _Undetermined(Exception):
    """What a summary leaves open."""


def read(lines: list[str], source: str) -> list[Capture]:
    captures = []
    for number, line in enumerate(lines, 1):
        if _SUMMARY.fullmatch(line):
            captures += _read_summary(lines, CaptureLocation(source, number))
        elif table := _TABLE.fullmatch(line):
            columns = _cells(table.group(1).lower())
            if {"cpu", "core", "socket"} <= set(columns):
                captures.append(_read_table(lines, columns, CaptureLocation(source, number)))
    return captures


def _cells(line: str) -> list[str]:
    line = line.lstrip("# \t")
    return [cell.strip() for cell in line.split(",")] if "," in line else line.split()


def _check_table_ends(lines: list[str], columns: list[str], place: CaptureLocation) -> None:
    """Refuse a table that goes on after the line at `place`, which is no row. It would look like a smaller machine."""
    line = lines[place.line - 1]
    following = next(filter(None, map(_cells, lines[place.line : place.line + 3])), [])
    if len(following) == len(columns) and following[columns.index("cpu")].isdecimal() and not _TABLE.fullmatch(line):
        raise place.error(f"{line.strip()[:60]!r} interrupts the table of lscpu, so CPUs may be missing; save it again")


def _read_table(lines: list[str], columns: list[str], place: CaptureLocation) -> Capture:
    cores: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
    numa_nodes: defaultdict[int, set[int]] = defaultdict(set)
    caches: defaultdict[str, set[int]] = defaultdict(set)
    for index in range(place.line, len(lines)):
        at, row = CaptureLocation(place.source, index + 1), dict(zip(columns, _cells(lines[index]), strict=False))
        if row and not row.get("cpu", "").isdecimal():
            _check_table_ends(lines, columns, at)
            break
        # An offline CPU has no core.
        if not row or row.get("core") in ("", "-") or row.get("online", "").lower() in ("no", "n"):
            continue
        (cpu,) = at.cpus(row["cpu"])
        socket, core = (at.number(row.get(column, ""), f"the number of a {column}") for column in ("socket", "core"))
        cores[socket, core].add(cpu)
        if row.get("node", "-") not in ("", "-"):
            numa_nodes[at.number(row["node"], "the number of a NUMA node")].add(cpu)
        if cache := next((cell.rpartition(":")[2] for column, cell in row.items() if column.endswith("l3")), ""):
            caches[cache].add(cpu)
    if not cores:
        raise place.error("truncated: this table of lscpu has no CPUs")
    packages: defaultdict[int, list[set[int]]] = defaultdict(list)
    for (socket, _), cpus in cores.items():
        packages[socket].append(cpus)
    topology = describe_topology(packages, numa_nodes, list(caches.values()), set())
    return Capture(place, cpu_table=SourcedValue(topology, place))


def _read_summary(lines: list[str], place: CaptureLocation) -> list[Capture]:
    values: dict[str, SourcedValue] = {}
    for number, line in enumerate(lines[place.line : place.line + _LONGEST_SUMMARY], place.line + 1):
        if _SUMMARY.fullmatch(line):
            break
        if found := _KEY.fullmatch(line.expandtabs(1)):
            values.setdefault(found[1].lower(), SourcedValue(found[2].strip(), CaptureLocation(place.source, number)))
    if "cpu(s)" not in values:
        # Other programs print such a line too.
        return []
    try:
        return [Capture(place, cpu_summary=SourcedValue(_topology(values), place))]
    except _Undetermined as open_point:
        return [Capture(place, cpu_summary=SourcedValue(None, place), cpu_doubt=str(open_point))]


def _topology(values: dict[str, SourcedValue]) -> dict[str, object]:
    total, threads, sockets = (_count(values.get(key)) for key in ("cpu(s)", "thread(s) per core", "socket(s)"))
    numa_nodes = {
        int(key.split()[1].removeprefix("node")): set(each.place.cpus(each.value))
        for key, each in values.items()
        if key.startswith("numa")
    }
    groups = sorted(filter(None, numa_nodes.values()), key=min)
    listed = sorted(cpu for group in groups for cpu in group)
    if not (total and threads and sockets) or len(listed) != total or listed != list(range(total)):
        raise _Undetermined("which CPUs are online, in which sockets and NUMA nodes")
    packages = {
        socket: [set(range(first, total, total // threads)) for first in own]
        for socket, own in enumerate(_by_socket(_first_threads(groups, total, threads), sockets))
    }
    return describe_topology(packages, numa_nodes, [], set())


def _count(stated: SourcedValue | None) -> int:
    return stated.place.number(stated.value, "a count") if stated and stated.value != "-" else 0


def _first_threads(numa_nodes: list[set[int]], total: int, threads: int) -> list[list[int]]:
    """Give the first CPU of each core, by NUMA node."""
    core_count = total // threads
    # NUMA nodes such as 0-15,128-143 show that the second threads are numbered after all the first ones.
    repeats = len(numa_nodes) > 1 and all((cpu + core_count) % total in node for node in numa_nodes for cpu in node)
    if total % threads or (threads > 1 and not repeats):
        raise _Undetermined("which CPUs share a core")
    return [sorted(cpu for cpu in node if cpu < core_count) for node in numa_nodes]


def _by_socket(numa_nodes: list[list[int]], sockets: int) -> list[list[int]]:
    """Give each socket's cores, from those of each NUMA node. Sockets of several nodes need plain numbering."""
    cores = [core for node in numa_nodes for core in node]
    are_even = len(numa_nodes) % sockets == 0 and len(set(map(len, numa_nodes))) == 1
    if sockets > 1 and not (are_even and (len(numa_nodes) == sockets or cores == sorted(cores))):
        raise _Undetermined("which CPUs share a socket")
    size = len(cores) // sockets
    return [cores[socket * size : (socket + 1) * size] for socket in range(sockets)]
