"""What Slurm reads from topology.conf or topology.yaml. Only blocks and trees are looked into."""

import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gresgen.common.slurm_releases import OLDEST_READ
from gresgen.formats.lists import Expander
from gresgen.formats.openers import Opener
from gresgen.formats.problems import Problems, clip
from gresgen.formats.slurm import Statement, StatementReader, describe_stray_text, read_pairs, split_pairs
from gresgen.formats.sources import Source, SourceLocation
from gresgen.util.hostlist import HostlistError

CONF, YAML = "topology.conf", "topology.yaml"
# What Slurm calls the topology of topology.conf.
DEFAULT_NAME = "default"
_SWITCH_KEYS = dict.fromkeys(("nodes", "switches", "linkspeed"), OLDEST_READ)


class Block(NamedTuple):
    place: SourceLocation
    name: str
    nodes: list[str]


@dataclass
class BlockTopology:
    """`sizes` is empty where the file gives none, and has 0 for what is no number."""

    place: SourceLocation
    name: str = DEFAULT_NAME
    is_default: bool = True
    blocks: list[Block] = field(default_factory=list)
    sizes: tuple[int, ...] = ()
    sizes_place: SourceLocation | None = None

    @property
    def base_size(self) -> int:
        """The first size. Without any, Slurm counts the first block's nodes."""
        return self.sizes[0] if self.sizes else next((len(block.nodes) for block in self.blocks if block.nodes), 0)


class Switch(NamedTuple):
    place: SourceLocation
    name: str
    children: list[str]
    # The rest of its line in topology.conf. None in topology.yaml, of which Slurm takes more.
    pairs: dict[str, str] | None


class TreeTopology(NamedTuple):
    place: SourceLocation
    name: str
    switches: list[Switch]


class TopologyFile:
    """One file with its includes. `version` is that of the oldest Slurm that reads it."""

    def __init__(self, source: Source, problems: Problems, version: str, opener: Opener) -> None:
        self.source, self.sources = source, [source]
        self.is_yaml = os.path.splitext(source.path)[1] in (".yaml", ".yml")
        self.topologies: list[BlockTopology] = []
        self.trees: list[TreeTopology] = []
        # The topologies of topology.yaml that are not looked into, each with its plugin.
        self.unchecked: list[tuple[SourceLocation, str]] = []
        # The lines of topology.conf that are for another plugin, such as SwitchName.
        self.other_lines: list[Statement] = []
        # Every topology of topology.yaml, as its data.
        self.entries: list[dict[str, Any]] = []
        self._problems, self._hosts = problems, Expander("nodes", slurm_version=version)
        if self.is_yaml:
            self._read_yaml()
        else:
            self._read_conf(StatementReader(problems, version, opener))

    @property
    def units_of(self) -> dict[str, set[str] | None]:
        """The names of each topology's blocks or switches. None for one of another plugin."""
        units: dict[str, set[str] | None] = {str(entry["topology"]): None for entry in self.entries}
        units |= {each.name: {block.name for block in each.blocks} for each in self.topologies}
        return units | {each.name: {switch.name for switch in each.switches} for each in self.trees}

    def _read_conf(self, reader: StatementReader) -> None:
        topology = BlockTopology(SourceLocation(self.source, 1))
        for statement in reader.statements(self.source):
            place, key, value, rest = statement
            if key.lower() == "blockname":
                pairs, flaws = read_pairs(rest, {"nodes": OLDEST_READ}, reader.version)
                reader.report(place, flaws)
                topology.blocks.append(Block(place, value, self._expand(pairs.get("nodes", ""), place)))
            elif key.lower() == "blocksizes":
                topology.sizes, topology.sizes_place = tuple(map(_size, filter(None, value.split(",")))), place
                if stray := split_pairs(rest)[1]:
                    self._problems.add("syntax", place, describe_stray_text(stray))
            elif key.lower() != "blocklevels" or reader.version != "23.11":
                self.other_lines.append(statement)
        self.sources = reader.sources
        self.topologies = [topology] if topology.blocks or not self.other_lines else []
        if switches := [self._switch(line, reader) for line in self.other_lines if line.key.lower() == "switchname"]:
            self.trees = [TreeTopology(topology.place, DEFAULT_NAME, switches)]

    def _switch(self, line: Statement, reader: StatementReader) -> Switch:
        pairs, flaws = read_pairs(line.rest, _SWITCH_KEYS, reader.version)
        reader.report(line.place, flaws)
        self._expand(pairs.get("nodes", ""), line.place)
        return Switch(line.place, line.value, self._expand(pairs.get("switches", ""), line.place, "Switches"), pairs)

    def _read_yaml(self) -> None:
        # Imported late, since lint must start fast.
        from gresgen.cluster.topology_yaml import read_entries

        self.entries, lines = read_entries(self.source, self._problems)

        def place(*path: str | int) -> SourceLocation:
            return SourceLocation(self.source, lines.get(path, 1))

        for index, entry in enumerate(self.entries):
            if (section := entry.get("block")) is not None:
                topology = BlockTopology(place(index), str(entry["topology"]), bool(entry.get("cluster_default")))
                topology.sizes = tuple(_size(str(size)) for size in section.get("block_sizes") or ())
                topology.sizes_place = place(index, "block", "block_sizes")
                for position, block in enumerate(section.get("blocks") or ()):
                    at = place(index, "block", "blocks", position)
                    topology.blocks.append(Block(at, str(block["block"]), self._expand(block.get("nodes") or "", at)))
                self.topologies.append(topology)
            elif isinstance(section := entry.get("tree"), dict):
                listed = enumerate(section.get("switches") or ())
                switches = [self._yaml_switch(each, place(index, "tree", "switches", at)) for at, each in listed]
                self.trees.append(TreeTopology(place(index), str(entry["topology"]), switches))
            else:
                self.unchecked += [(place(index), plugin) for plugin in ("ring", "torus3d") if plugin in entry]

    def _yaml_switch(self, switch: dict[str, Any], place: SourceLocation) -> Switch:
        # Slurm ignores the children of a switch that has nodes.
        has_nodes = self._expand(str(switch.get("nodes") or ""), place)
        children = [] if has_nodes else self._expand(str(switch.get("children") or ""), place, "children")
        return Switch(place, str(switch["switch"]), children, None)

    def _expand(self, nodes: str, place: SourceLocation, key: str = "Nodes") -> list[str]:
        try:
            return list(dict.fromkeys(self._hosts.expand(nodes, place)))
        except HostlistError as error:
            self._problems.add("node-list-invalid", place, f"{key}={clip(nodes)}: {error}")
            return []


def _size(text: str) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0
