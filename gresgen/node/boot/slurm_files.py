"""What Slurm's files say of this node. Lint reads them in full; this takes only what decides a binding."""

import os
import socket
from typing import Dict, Iterable, Iterator, List, NamedTuple, Optional, Tuple

from gresgen.common.hostlist_syntax import HostlistError, expand
from gresgen.common.slurm_syntax import INCLUDE, core_mask, logical_lines, pairs_of
from gresgen.node.boot.slurmd import Slurmd

Pairs = Dict[str, str]


class Device(NamedTuple):
    files: Tuple[str, ...]
    type: str
    # A bit mask; None without Cores=.
    cores: Optional[int]


class GpuLines:
    """A node's GPUs, in the order of Slurm's index if there is no `detector`."""

    def __init__(self, source: str, lines: List[Pairs], gres: str = "") -> None:
        """`lines` has those for all nodes first, and `gres` is the node line's Gres=."""
        self.source = source
        detector = [line["autodetect"].lower() for line in lines if "autodetect" in line and not _starts(line, "name")]
        self.detector = detector[-1] if detector and detector[-1] != "off" else None
        # Slurm takes the lines of each Type in turn, in the order of Gres=.
        entries = (entry.partition("(")[0].lower().split(":") for entry in gres.split(","))
        types = [entry[1] for entry in entries if entry[0] == "gpu" and len(entry) > 1]
        devices = (device for line in lines if line.get("name", "").lower() == "gpu" for device in _devices(line))
        self.devices = sorted(devices, key=lambda device: [*types, device.type].index(device.type))


def _starts(line: Pairs, key: str) -> bool:
    return next(iter(line), None) == key


def _devices(line: Pairs) -> List[Device]:
    cores = line.get("cores", line.get("cpus"))
    paths = expand(line.get("multiplefiles", line.get("file", line.get("files", ""))))
    groups: List[Tuple[str, ...]] = [tuple(paths)] if "multiplefiles" in line else [(path,) for path in paths]
    mask = None if cores is None else core_mask(cores)
    return [Device(files, line.get("type", "").lower(), mask) for files in groups if files]


def _names(listed: str) -> List[str]:
    try:
        return expand(listed)
    except HostlistError:
        # Slurm ignores such a line too.
        return []


class SlurmFiles:
    """The files beside `slurm_conf`. `staged` gives the files that are about to replace some, by real path."""

    def __init__(self, slurmd: Slurmd, slurm_conf: Optional[str], staged: Dict[str, str]) -> None:
        self.slurm_conf, self._staged, self._cluster = slurm_conf, staged, "%c"
        self._folder = os.path.dirname(slurm_conf or "")
        lines = list(self._lines(slurm_conf)) if slurm_conf else []
        self.name, node_line = _own_node_line(slurmd, lines)
        threads = (node_line or {}).get("threadspercore", "")
        self.threads = int(threads) if threads.isdecimal() else None
        # Whether a job sees only its own devices, and the node's GPU lines. Each is None if the files do not tell.
        self.confined: Optional[bool] = None
        self.gpu_lines: Optional[GpuLines] = None
        if lines:
            constrain = _last(self._lines(f"{self._folder}/cgroup.conf"), "constraindevices")
            self.confined = "cgroup" in _last(lines, "taskplugin") and constrain in ("yes", "true", "up", "1")
            found = self._read_gres_conf((node_line or {}).get("gres", ""))
            self.gpu_lines = found if node_line is not None or found.devices else None

    def _read_gres_conf(self, gres: str) -> GpuLines:
        path = f"{self._folder}/gres.conf"
        lines = list(self._lines(path))
        is_ours = {listed: self.name in _names(listed) for listed in {line.get("nodename", "") for line in lines}}
        for_all = [line for line in lines if "nodename" not in line]
        return GpuLines(path, for_all + [line for line in lines if is_ours[line.get("nodename", "")]], gres)

    def _real(self, path: str) -> str:
        return self._staged.get(os.path.realpath(path), path)

    def _lines(self, path: str, within: Tuple[str, ...] = ()) -> Iterator[Pairs]:
        """The lines of a file and of those that it includes. One that is missing has none."""
        if not os.path.isfile(self._real(path)) or os.path.realpath(path) in within:
            return
        with open(self._real(path), encoding="utf-8-sig", errors="replace", newline="\n") as file:
            numbered = enumerate(file.read().split("\n"), 1)
        for _, line in logical_lines(numbered):
            pairs, include = pairs_of(line), INCLUDE.match(line)
            if pairs:
                self._cluster = pairs.get("clustername", self._cluster).lower()
                yield pairs
            elif include:
                # Some releases look beside the first file, and some beside the including one.
                name = include[1].replace("%c", self._cluster)
                places = (os.path.join(folder, name) for folder in (self._folder, os.path.dirname(path)))
                included = next((place for place in places if os.path.isfile(self._real(place))), "")
                yield from self._lines(included, (*within, os.path.realpath(path)))


def _last(lines: Iterable[Pairs], key: str) -> str:
    return ["", *(line[key] for line in lines if key in line)][-1].lower()


def _own_node_line(slurmd: Slurmd, lines: List[Pairs]) -> Tuple[str, Optional[Pairs]]:
    """The name under which slurmd registers, and its node line if it has one."""
    hostname, dynamic = socket.gethostname(), pairs_of(slurmd.option("--conf") or "")
    short, given = hostname.partition(".")[0], slurmd.option("-N") or dynamic.get("nodename")
    by_name: Dict[str, Pairs] = {}
    name_of: Dict[str, str] = {}
    defaults: Pairs = {}
    for line in (line for line in lines if _starts(line, "nodename")):
        if line["nodename"].upper() == "DEFAULT":
            defaults = {**defaults, **line}
        else:
            names, whole = _names(line["nodename"]), {**defaults, **line}
            by_name.update(dict.fromkeys(names, whole))
            name_of.update(zip(_names(line["nodehostname"]) if "nodehostname" in line else names, names))
    name = given or next((name_of[host] for host in (short, hostname, "localhost") if host in name_of), short)
    return name, by_name.get(name, dynamic or None)
