"""The edits that a site must make in its own node lines, as a diff. gresgen never makes them itself."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

from gresgen.cluster.slurm_conf import NodeLine, SlurmConf
from gresgen.common.slurm_releases import NEWEST
from gresgen.formats.openers import MemoryOpener
from gresgen.formats.problems import Problems
from gresgen.formats.slurm import StatementReader, pairs_of
from gresgen.formats.slurm_node_line import format_parameters
from gresgen.formats.sources import Source, SourceLocation, split_lines
from gresgen.util.hostlist import fold

_GRES = re.compile(r'^([^#]*?\bGres\s*=\s*)("[^"]*"|[^\s#\\]+)', re.IGNORECASE)

# For the statement that starts at each place, the lines that it becomes, with their line ends.
Edits = dict[SourceLocation, list[str]]


class Patch(NamedTuple):
    diff: str
    # The command that takes the diff on its standard input.
    command: str


class NodeLineEditor:
    def __init__(self, conf: SlurmConf, folder: str) -> None:
        self._conf, self._folder = conf, folder
        self._lines: dict[Source, list[str]] = {}

    def with_gres(self, new_gres: Mapping[str, str]) -> Edits:
        """Give these nodes another Gres=."""
        return {line.place: self._rewritten(line, new_gres, ()) for line in self._lines_of(new_gres)}

    def moved_out(self, moved: Mapping[str, object], new_gres: Mapping[str, str], nodes_path: str) -> Edits:
        """Take out these nodes and GresTypes, and include nodes.conf where the first of them stood."""
        lines = self._lines_of(moved)
        edits = {line.place: self._rewritten(line, new_gres, moved) for line in lines}
        edits |= {statement.place: [] for statement in self._conf.lines_with("grestypes")}
        first = lines[0].place
        is_beside = {os.path.dirname(path) for path in (first.source.path, nodes_path)} == {self._folder.rstrip("/")}
        name = os.path.basename(nodes_path) if is_beside else os.path.abspath(nodes_path)
        edits[first].insert(0, f"Include {name}{self._line_end(first)}")
        return edits

    def patch(self, edits: Edits, applied: Edits) -> Patch | None:
        """The diff that makes the `edits` in files that already have those of `applied`."""
        if not edits:
            return None
        places: defaultdict[str, list[SourceLocation]] = defaultdict(list)
        for place in sorted({*edits, *applied}, key=lambda place: (place.source.path, place.line)):
            places[os.path.abspath(place.source.path)].append(place)
        base = os.path.commonpath([os.path.abspath(self._folder), *places])
        diff = ""
        for path, in_file in places.items():
            if hunks := self._hunks(in_file, edits, applied):
                diff += f"--- a/{os.path.relpath(path, base)}\n+++ b/{os.path.relpath(path, base)}\n{hunks}"
        binary = " --binary" if "\r" in diff else ""
        return Patch(diff, f"patch{binary} -p1 -d {shlex.quote(base)}")

    def edited_text(self, source: Source, edits: Edits) -> str:
        lines = split_lines(source.text)
        for place in sorted((place for place in edits if place.source is source), key=lambda place: -place.line):
            lines[place.line - 1 : place.line - 1 + len(self._written(place))] = edits[place]
        return "".join(lines)

    def _hunks(self, places: list[SourceLocation], edits: Edits, applied: Edits) -> str:
        text, old_shift, new_shift = "", 0, 0
        for place in places:
            written = self._written(place)
            old = applied.get(place, written)
            new = edits.get(place, old)
            if new != old:
                # A hunk without lines names the line before it.
                text += f"@@ -{place.line + old_shift},{len(old)} +{place.line + new_shift - (not new)},{len(new)} @@\n"
                text += "".join([*(_marked("-", line) for line in old), *(_marked("+", line) for line in new)])
            old_shift, new_shift = old_shift + len(old) - len(written), new_shift + len(new) - len(written)
        return text

    def _lines_of(self, names: Mapping[str, object]) -> list[NodeLine]:
        positions = {self._conf.line_of[name] for name in names if name in self._conf.line_of}
        return [self._conf.node_lines[position] for position in sorted(positions)]

    def _written(self, place: SourceLocation) -> list[str]:
        """The lines of the statement that starts here."""
        if place.source not in self._lines:
            self._lines[place.source] = split_lines(place.source.text)
        lines, end = self._lines[place.source], place.line
        while end < len(lines) and lines[end - 1].partition("#")[0].rstrip().endswith("\\"):
            end += 1
        return lines[place.line - 1 : end]

    def _line_end(self, place: SourceLocation) -> str:
        return "\r\n" if self._written(place)[0].endswith("\r\n") else "\n"

    def _rewritten(self, line: NodeLine, new_gres: Mapping[str, str], removed: Container[str]) -> list[str]:
        """A line for each Gres= that its remaining nodes get. If they stay together, the site's wording stays."""
        groups: defaultdict[str | None, list[str]] = defaultdict(list)
        for name in line.names:
            if name not in removed:
                groups[new_gres.get(name)].append(name)
        written = self._written(line.place)
        if [len(names) for names in groups.values()] == [len(line.names)] and (gres := next(iter(groups))):
            found = [match[2].strip('"') for text in written if (match := _GRES.match(text))]
            if found == [line.spec.pairs["gres"]]:
                return [_GRES.sub(lambda match: f"{match[1]}{gres}", text) for text in written]
        reader = StatementReader(Problems(), NEWEST, MemoryOpener({}))
        own = pairs_of(next(reader.statements(Source(line.place.source.path, "".join(written)))).rest)
        lists, end = line.lists_by_node(), self._line_end(line.place)
        lines = []
        for gres, names in groups.items():
            listed = {key: ",".join(by_node[name] for name in names) for key, by_node in lists.items()}
            hosts = ",".join(names) if listed else fold(names)
            lines.append(f"NodeName={hosts} {format_parameters(own | listed | ({'gres': gres} if gres else {}))}{end}")
        return lines


def _marked(mark: str, line: str) -> str:
    return mark + line if line.endswith("\n") else f"{mark}{line}\n\\ No newline at end of file\n"
