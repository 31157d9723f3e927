"""The edits that a site must make in its own node lines, as a diff. gresgen never makes them itself."""

import difflib
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from typing import NamedTuple

from gresgen.cluster.slurm_conf import NodeLine, SlurmConf
from gresgen.common.slurm_releases import NEWEST
from gresgen.formats.openers import MemoryOpener
from gresgen.formats.problems import Problems
from gresgen.formats.slurm import StatementReader, pairs_of
from gresgen.formats.slurm_edits import Edits, edited_text, written_at
from gresgen.formats.slurm_node_line import format_parameters
from gresgen.formats.sources import Source, SourceLocation, split_lines
from gresgen.util.hostlist import fold

_GRES = re.compile(r'^([^#]*?\bGres\s*=\s*)("[^"]*"|[^\s#\\]+)', re.IGNORECASE)


class Patch(NamedTuple):
    diff: str
    # The command that takes the diff on its standard input.
    command: str


def with_gres(conf: SlurmConf, new_gres: Mapping[str, str]) -> Edits:
    """Give these nodes another Gres=."""
    return {line.place: _rewritten(line, new_gres, ()) for line in _lines_of(conf, new_gres)}


def moved_out(
    conf: SlurmConf, moved: Collection[str], new_gres: Mapping[str, str], folder: str, nodes_path: str
) -> Edits:
    """Take out these nodes and GresTypes, and include nodes.conf where the first of them stood."""
    lines = _lines_of(conf, moved)
    edits = {line.place: _rewritten(line, new_gres, moved) for line in lines}
    edits |= {statement.place: [] for statement in conf.lines_with("grestypes")}
    first = lines[0].place
    is_beside = {os.path.dirname(path) for path in (first.source.path, nodes_path)} == {folder.rstrip("/")}
    name = os.path.basename(nodes_path) if is_beside else os.path.abspath(nodes_path)
    edits[first].insert(0, f"Include {name}{_line_end(first)}")
    return edits


def make_patch(edits: Edits, applied: Edits, folder: str) -> Patch | None:
    """The diff that makes the `edits` in files that already have those of `applied`."""
    if not edits:
        return None
    sources = {os.path.abspath(place.source.path): place.source for place in edits}
    base = os.path.commonpath([os.path.abspath(folder), *sources])
    lines: list[str] = []
    for path, source in sorted(sources.items()):
        old, new = (split_lines(edited_text(source, each)) for each in (applied, applied | edits))
        name = os.path.relpath(path, base)
        # Without context, it also fits a copy whose other lines differ.
        lines += difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", n=0)
    diff = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    binary = " --binary" if "\r" in diff else ""
    return Patch(diff, f"patch{binary} -p1 -d {shlex.quote(base)}")


def _lines_of(conf: SlurmConf, names: Iterable[str]) -> list[NodeLine]:
    positions = {conf.line_of[name] for name in names if name in conf.line_of}
    return [conf.node_lines[position] for position in sorted(positions)]


def _line_end(place: SourceLocation) -> str:
    return "\r\n" if written_at(place)[0].endswith("\r\n") else "\n"


def _rewritten(line: NodeLine, new_gres: Mapping[str, str], removed: Container[str]) -> list[str]:
    """A line for each Gres= that its remaining nodes get. If they stay together, the site's wording stays."""
    groups: defaultdict[str | None, list[str]] = defaultdict(list)
    for name in line.names:
        if name not in removed:
            groups[new_gres.get(name)].append(name)
    written = written_at(line.place)
    if [len(names) for names in groups.values()] == [len(line.names)] and (gres := next(iter(groups))):
        found = [match[2].strip('"') for text in written if (match := _GRES.match(text))]
        if found == [line.spec.pairs["gres"]]:
            return [_GRES.sub(lambda match: f"{match[1]}{gres}", text) for text in written]
    reader = StatementReader(Problems(), NEWEST, MemoryOpener({}))
    own = pairs_of(next(reader.statements(Source(line.place.source.path, "".join(written)))).rest)
    lists, end = line.lists_by_node(), _line_end(line.place)
    lines = []
    for gres, names in groups.items():
        listed = {key: ",".join(by_node[name] for name in names) for key, by_node in lists.items()}
        hosts = ",".join(names) if listed else fold(names)
        lines.append(f"NodeName={hosts} {format_parameters(own | listed | ({'gres': gres} if gres else {}))}{end}")
    return lines
