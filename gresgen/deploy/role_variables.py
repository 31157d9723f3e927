"""Make the variables of galaxyproject.slurm and stackhpc.openhpc from Slurm's lines as data."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gresgen.errors import GresgenError, printable
from gresgen.plan.state.slurm_data import Line, folded, is_whole, with_data
from gresgen.util.hostlist import expand, fold

Data = Mapping[str, Any]
Entry = Mapping[str, Any]
# The role checks that each item has this key. Only its own template would write it.
_UNUSED_FILE = "see gres.conf"


def slurm_config(data: Data, own: Entry | None = None) -> dict[str, Any]:
    """Your keys of slurm.conf, with the words that the lines need added to them."""
    config = dict(own or {})
    for key, value in data["settings"].items():
        spelling = next((each for each in config if each.lower() == key.lower()), key)
        theirs = config.get(spelling) or []
        words = [*(theirs.split(",") if isinstance(theirs, str) else theirs), *value.split(",")]
        config[spelling] = words[0] if key == "TaskProlog" else ",".join(dict.fromkeys(words))
    return config


def galaxy_gres(data: Data, own: Sequence[Entry] = ()) -> list[Entry]:
    """slurm_gres_config. The nodes that your own lines name get only those."""
    named, lines = {name for line in own for name in expand(line["NodeName"])}, list(own)
    for line in data["gres"]:
        if "NodeName" not in line:
            raise GresgenError(
                "gres.conf has an AutoDetect= for all nodes, which galaxyproject.slurm cannot write. Put NodeName= "
                "with the nodes that need it on that line, and run gresgen.gpu.site"
            )
        if hosts := fold(set(expand(line["NodeName"])) - named) if named else line["NodeName"]:
            lines.append({**line, "NodeName": hosts})
    return lines


def galaxy_nodes(data: Data, own: Sequence[Entry] = ()) -> list[Entry]:
    """slurm_nodes: your entries with the data's keys, and then the nodes that only the data has."""
    by_node, entries = data["by_node"], []
    others = dict(by_node)
    for entry in own:
        if [name for name in expand(entry["name"]) if others.pop(name, None)]:
            line = {"NodeName": entry["name"]} | {key: _as_text(entry[key]) for key in entry if key != "name"}
            entries += _with_name(with_data(line, by_node))
        else:
            entries.append(entry)
    if lacking := [name for name, line in others.items() if not is_whole(line)]:
        raise GresgenError(
            f"{fold(lacking)}: with slurm.node_lines: site, the data has only their Gres. Give galaxy_nodes your own "
            "list of nodes, with an entry for these"
        )
    return [*entries, *_with_name(folded(others.values()))]


def _as_text(value: object) -> str:
    return {True: "YES", False: "NO"}[value] if isinstance(value, bool) else str(value)


def _with_name(lines: Iterable[Line]) -> list[Entry]:
    return [{"name" if key == "NodeName" else key: value for key, value in line.items()} for line in lines]


def openhpc_nodegroups(data: Data, own: Sequence[Entry], groups: Mapping[str, list[str]], cluster: str) -> list[Entry]:
    """openhpc_nodegroups: your groups, each with what its nodes' lines must say. The role gives a group one line."""
    entries: list[Entry] = []
    for group in own:
        names = groups.get(f"{cluster}_{group['name']}", [])
        lines = folded(data["by_node"][name] for name in names if name in data["by_node"])
        if len(lines) > 1:
            raise GresgenError(
                printable(
                    f"the node group {group['name']} gets one line, and {lines[0]['NodeName']} needs another than "
                    f"{lines[1]['NodeName']}. Give one of them a group of its own"
                )
            )
        entries.append(_with_line(group, dict(lines[0])) if lines else group)
    return entries


def _with_line(group: Entry, line: Line) -> Entry:
    del line["NodeName"]
    entry = {key: value for key, value in group.items() if key != "gres"}
    if gres := line.pop("Gres", ""):
        entry["gres"] = [{"conf": item, "file": _UNUSED_FILE} for item in gres.split(",")]
    if memory := line.pop("RealMemory", ""):
        entry["ram_mb"] = memory
    if sockets := line.pop("SocketsPerBoard", ""):
        # The role always writes Sockets=, and Slurm takes only one of the two.
        line["Sockets"] = str(int(sockets) * int(line.pop("Boards", "1")))
    return entry | {"node_params": {**group.get("node_params", {}), **line}}
