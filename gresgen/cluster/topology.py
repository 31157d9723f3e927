"""What Slurm reads from topology.conf or topology.yaml. Only block topologies are looked into."""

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


class TopologyFile:
    """One file with its includes. `version` is that of the oldest Slurm that reads it."""

    def __init__(self, source: Source, problems: Problems, version: str, opener: Opener) -> None:
        self.source, self.sources = source, [source]
        self.is_yaml = os.path.splitext(source.path)[1] in (".yaml", ".yml")
        self.topologies: list[BlockTopology] = []
        # The lines of topology.conf that are for another plugin, such as SwitchName.
        self.other_lines: list[Statement] = []
        # Every topology of topology.yaml, as its data.
        self.entries: list[dict[str, Any]] = []
        self._problems, self._hosts = problems, Expander("nodes")
        if self.is_yaml:
            self._read_yaml()
        else:
            self._read_conf(StatementReader(problems, version, opener))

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

    def _expand(self, nodes: str, place: SourceLocation) -> list[str]:
        try:
            return list(dict.fromkeys(self._hosts.expand(nodes, place)))
        except HostlistError as error:
            self._problems.add("node-list-invalid", place, f"Nodes={clip(nodes)}: {error}")
            return []


def _size(text: str) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0
