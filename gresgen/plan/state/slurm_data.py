"""Slurm's lines as data, for a tool of the site's that writes the files."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated

from msgspec import Meta, Struct

from gresgen.common.node_cores import COUNT_KEYS
from gresgen.common.slurm_syntax import logical_lines
from gresgen.formats.slurm import split_pairs
from gresgen.formats.slurm_node_line import LIST_KEYS, values_by_node, written_value
from gresgen.util.hostlist import expand, fold

Line = dict[str, str]


class SlurmData(Struct, frozen=True):
    """Slurm's lines. Keys are spelt as in Slurm's manual, and each value is text as it stands in the file."""

    gres: Annotated[list[Line], Meta(description="The lines of gres.conf, in their order.")]
    nodes: Annotated[list[Line], Meta(description="The node lines that gresgen makes whole.")]
    by_node: Annotated[dict[str, Line], Meta(description="What each node's line must say, be it only Gres.")]
    settings: Annotated[Line, Meta(description="The other keys of slurm.conf that the lines need.")]
    gres_text: Annotated[str, Meta(description="gres.conf.")]
    nodes_text: Annotated[str, Meta(description="GresTypes and the whole node lines, for slurm.conf to include.")]


class SlurmLines(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """What SlurmData is made from. The facts folder has those that the last play has approved."""

    # The files' lines, less the one that marks a file as gresgen's.
    gres_conf: list[str]
    nodes_conf: list[str]
    # For each host list whose node lines are the site's own, their Gres=. It is empty if they have none.
    gres_of_own_lines: dict[str, str]
    settings: Line

    @functools.cached_property
    def data(self) -> SlurmData:
        nodes = [line for line in _mappings(self.nodes_conf) if "NodeName" in line]
        own = ({"NodeName": hosts} | ({"Gres": gres} if gres else {}) for hosts, gres in self.gres_of_own_lines.items())
        by_node = {each["NodeName"]: each for line in (*nodes, *own) for each in for_each_node(line)}
        texts = ("".join(f"{line}\n" for line in lines) for lines in (self.gres_conf, self.nodes_conf))
        return SlurmData(_mappings(self.gres_conf), nodes, by_node, self.settings, *texts)

    def means_the_same(self, other: "SlurmLines") -> bool:
        ours, theirs = self.data, other.data
        return (ours.gres, ours.by_node, ours.settings) == (theirs.gres, theirs.by_node, theirs.settings)


def for_each_node(line: Line) -> Iterator[Line]:
    """A node line for each of this line's nodes."""
    names = expand(line["NodeName"])
    lists = {key: values_by_node(key.lower(), line[key], names) for key in line if key.lower() in LIST_KEYS}
    for name in names:
        yield {**line, "NodeName": name, **{key: values[name] for key, values in lists.items() if name in values}}


def is_whole(line: Line) -> bool:
    """Whether the data has more of a node's line than its Gres."""
    return bool(line.keys() - {"NodeName", "Gres"})


def with_data(line: Line, by_node: Mapping[str, Line]) -> list[Line]:
    """One of the site's node lines with the data's keys in place of its own, split where its nodes then differ."""

    def merged(own: Line) -> Line:
        ours = by_node.get(own["NodeName"])
        if ours is None:
            return own
        replaced = {"gres", *map(str.lower, ours), *(COUNT_KEYS if is_whole(ours) else ())}
        return {"NodeName": ""} | {key: value for key, value in own.items() if key.lower() not in replaced} | ours

    return folded(map(merged, for_each_node(line)))


def folded(lines: Iterable[Line]) -> list[Line]:
    """Join the lines of single nodes that say the same. One with an address of its own stays alone."""
    names: defaultdict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
    for line in lines:
        has_own_value = any(key.lower() in LIST_KEYS for key in line)
        names[tuple((line if has_own_value else line | {"NodeName": ""}).items())].append(line["NodeName"])
    return [dict(pairs) | {"NodeName": fold(each)} for pairs, each in names.items()]


def _mappings(lines: list[str]) -> list[Line]:
    statements = (split_pairs(text)[0] for _, text in logical_lines(enumerate(lines)))
    return [{key: written_value(value) for key, value in pairs} for pairs in statements]
