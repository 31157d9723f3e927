"""What Slurm's files say of this node. Lint reads them in full; this takes only what decides a binding."""

import os
import socket
from typing import Dict, List, NamedTuple, Optional, Tuple

from gresgen.common.autodetect import GresRecord
from gresgen.common.gres_values import links_of
from gresgen.common.hostlist_syntax import HostlistError, expand
from gresgen.common.slurm_syntax import core_mask, pairs_of
from gresgen.node.shared.slurm_reader import SlurmReader, values_of
from gresgen.node.shared.slurmd import Slurmd

Pairs = Dict[str, str]


class GpuLines(NamedTuple):
    """A node's lines with Name=gpu, those for all nodes first, and its AutoDetect= as it is written."""

    source: str
    lines: List[Pairs]
    detector: Optional[str]

    def records(self, version: str) -> List[GresRecord]:
        """One record for each device, in the written order."""
        return [record for line in self.lines for record in _records(line, version)]


class SlurmdConfig(NamedTuple):
    """What the files beside `slurm_conf` give this node. A value is None where they do not tell."""

    slurm_conf: Optional[str]
    # The name under which slurmd registers.
    name: str
    # By lower-case key, with what NodeName=DEFAULT gives it.
    node_line: Optional[Pairs]
    # Whether a job sees only its own devices.
    confined: Optional[bool] = None
    gpu_lines: Optional[GpuLines] = None
    task_prolog: str = ""
    task_plugin: str = ""
    # In lower case, with the node line's own.
    slurmd_parameters: Optional[str] = None
    # Under AuthType=auth/slurm, scontrol gets its credentials from slurmd.
    scontrol_needs_slurmd: bool = False


def gpu_lines_among(source: str, lines: List[Pairs]) -> GpuLines:
    detectors = [line["autodetect"].lower() for line in lines if "autodetect" in line and not _starts(line, "name")]
    gpu_lines = [line for line in lines if line.get("name", "").lower() == "gpu"]
    return GpuLines(source, gpu_lines, detectors[-1] if detectors and detectors[-1] != "off" else None)


def read_config(slurmd: Slurmd, slurm_conf: Optional[str], staged: Dict[str, str]) -> SlurmdConfig:
    """Read the files beside `slurm_conf`. `staged` gives the files that are about to replace some, by real path."""
    folder, file_name = os.path.split(os.path.abspath(slurm_conf or "/"))
    reader = SlurmReader(os.path.realpath(folder), lambda path: _read_text(staged.get(os.path.realpath(path), path)))
    lines = reader.lines(file_name)
    name, node_line = _own_node_line(slurmd, lines)
    if not lines:
        return SlurmdConfig(slurm_conf, name, node_line)
    constrains = _last(reader.lines("cgroup.conf"), "constraindevices").lower() in ("yes", "true", "up", "1")
    gpu_lines = gpu_lines_among(f"{folder}/gres.conf", _lines_for(name, reader.lines("gres.conf")))
    return SlurmdConfig(
        slurm_conf,
        name,
        node_line,
        confined=constrains and "cgroup" in _last(lines, "taskplugin"),
        gpu_lines=gpu_lines if node_line is not None or gpu_lines.lines else None,
        task_prolog=_last(lines, "taskprolog"),
        task_plugin=_last(lines, "taskplugin"),
        slurmd_parameters=f"{_last(lines, 'slurmdparameters')},{(node_line or {}).get('parameters', '')}".lower(),
        scontrol_needs_slurmd=_last(lines, "authtype").endswith("slurm"),
    )


def _read_text(path: str) -> Optional[str]:
    if not os.path.isfile(path):
        return None
    with open(path, encoding="utf-8", errors="replace", newline="\n") as file:
        return file.read()


def _last(lines: List[str], key: str) -> str:
    return ["", *values_of(lines, key)][-1]


def _starts(line: Pairs, key: str) -> bool:
    return next(iter(line), None) == key


def _records(line: Pairs, version: str) -> List[GresRecord]:
    cores, links = line.get("cores", line.get("cpus")), line.get("link", line.get("links"))
    paths = expand(line.get("multiplefiles", line.get("file", line.get("files", ""))))
    groups: List[Tuple[str, ...]] = [tuple(paths)] if "multiplefiles" in line else [(path,) for path in paths]
    mask, lanes = None if cores is None else core_mask(cores), links_of(links, version) if links else None
    return [GresRecord(None, line.get("type"), 1, files, mask, lanes) for files in groups if files]


def _names(listed: str) -> List[str]:
    try:
        return expand(listed)
    except HostlistError:
        # Slurm ignores such a line too.
        return []


def _lines_for(name: str, gres_conf: List[str]) -> List[Pairs]:
    """The lines for all nodes, and then those for this one."""
    lines = [pairs_of(line) for line in gres_conf]
    host_lists = {listed for listed in {line.get("nodename", "") for line in lines} if name in _names(listed)}
    for_all = [line for line in lines if "nodename" not in line]
    return for_all + [line for line in lines if line.get("nodename") in host_lists]


def _own_node_line(slurmd: Slurmd, lines: List[str]) -> Tuple[str, Optional[Pairs]]:
    """The name under which slurmd registers, and its node line if it has one."""
    by_name: Dict[str, Pairs] = {}
    name_of: Dict[str, str] = {}
    defaults: Pairs = {}
    for line in map(pairs_of, lines):
        if not _starts(line, "nodename"):
            continue
        if line["nodename"].upper() == "DEFAULT":
            defaults = {**defaults, **line}
        else:
            names, with_defaults = _names(line["nodename"]), {**defaults, **line}
            by_name.update(dict.fromkeys(names, with_defaults))
            name_of.update(zip(_names(line["nodehostname"]) if "nodehostname" in line else names, names))
    hostname, dynamic = socket.gethostname(), pairs_of(slurmd.options.get("--conf", ""))
    short = hostname.partition(".")[0]
    by_host = next((name_of[host] for host in (short, hostname, "localhost") if host in name_of), short)
    name = slurmd.options.get("-N") or dynamic.get("nodename") or by_host
    return name, by_name.get(name, dynamic or None)
