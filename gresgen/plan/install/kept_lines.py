"""Carry the installed lines of nodes that this run does not write into the new files, with the same meaning."""

from collections import defaultdict
from collections.abc import Container, Iterable

from gresgen.cluster.gres_conf import SPELLING, GresLine
from gresgen.cluster.slurm_conf import NodeLine
from gresgen.cluster.view import ClusterView
from gresgen.formats.slurm_node_line import format_parameters
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.util.hostlist import fold

HEADING = (
    "\n# gresgen does not manage the nodes below, or holds them back. It keeps their lines, and your edits to them.\n"
)


def kept_gres_lines(view: ClusterView, replaced: Container[str]) -> str:
    """The text to add to gres.conf for every node but the `replaced` ones."""
    conf, slurm_conf = view.gres_conf, view.slurm_conf
    numbers: defaultdict[str, list[int]] = defaultdict(list)
    for names, positions in conf.blocks.values():
        for name in dict.fromkeys(names):
            if name not in replaced:
                numbers[name] += positions
    # A line without NodeName= would now reach our nodes too, so it is spelt out for the nodes that have its GRES.
    common: dict[str, tuple[int, ...]] = {}
    needs_autodetect = not slurm_conf.lists_all_nodes()
    for line in slurm_conf.node_lines:
        requested = {request.name.lower() for request in line.spec.requests}
        others = [name for name in line.names if name not in replaced] if requested else []
        needs_autodetect |= bool(others) and "gpu" in requested
        common |= dict.fromkeys(others, tuple(n for n in conf.common if conf.lines[n].entry.name in requested))
    blocks: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    texts: dict[tuple[int, ...], tuple[str, ...]] = {}
    for name in sorted({*numbers, *common}):
        own = (*common.get(name, ()), *sorted(numbers.get(name, ())))
        if own not in texts:
            texts[own] = tuple(_gres_text(conf.lines[number]) for number in own)
        blocks[texts[own]].append(name)
    lines = [
        f"NodeName={listed} {text}" for block, names in blocks.items() for listed in [fold(names)] for text in block
    ]
    # Each of our nodes has an AutoDetect= of its own, which wins over this one.
    if conf.autodetect and needs_autodetect:
        lines.insert(0, format_parameters(conf.autodetect.entry.pairs, SPELLING))
    return _section(lines)


def kept_node_lines(installed: Iterable[NodeLine], replaced: Container[str]) -> str:
    """The text to add to nodes.conf for every node but the `replaced` ones."""
    names_by_text: defaultdict[str, list[str]] = defaultdict(list)
    for line in installed:
        lists, shared = line.lists_by_node(), format_parameters(line.spec.pairs)
        for name in line.names:
            if name not in replaced:
                own = {key: values[name] for key, values in lists.items() if name in values}
                names_by_text[format_parameters(line.spec.pairs | own) if own else shared].append(name)
    return _section(sorted(f"NodeName={fold(names)} {text}".rstrip() for text, names in names_by_text.items()))


def nodes_in(copy: SlurmCopy) -> set[str]:
    """The nodes that gres.conf or nodes.conf names."""
    in_gres_conf = {name for names, _ in copy.parsed.gres_conf.blocks.values() for name in names}
    return in_gres_conf.union(*(line.names for line in copy.nodes_conf_lines))


def have_same_lines(first: SlurmCopy, second: SlurmCopy) -> bool:
    """Whether each node has the same lines in both gres.conf and nodes.conf, however they are folded."""
    lines = {(kept_gres_lines(each.parsed, ()), kept_node_lines(each.nodes_conf_lines, ())) for each in (first, second)}
    return len(lines) == 1


def _gres_text(line: GresLine) -> str:
    # Slurm ignores AutoDetect= on a line for every node, and would obey it after NodeName=.
    pairs = {key: value for key, value in line.entry.pairs.items() if key != "autodetect" or not line.for_all_nodes}
    return format_parameters(pairs, SPELLING)


def _section(lines: list[str]) -> str:
    return HEADING + "".join(f"{line}\n" for line in lines) if lines else ""
