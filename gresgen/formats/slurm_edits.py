"""Replace statements in the text of one of Slurm's files."""

import functools

from gresgen.formats.sources import Source, SourceLocation, split_lines

_lines_in = functools.lru_cache(maxsize=8)(split_lines)

# For the statement that starts at each place, the lines that it becomes, with their line ends.
Edits = dict[SourceLocation, list[str]]


def edited_text(source: Source, edits: Edits) -> str:
    lines = split_lines(source.text)
    for place in sorted((place for place in edits if place.source is source), key=lambda place: -place.line):
        lines[place.line - 1 : place.line - 1 + len(written_at(place))] = edits[place]
    return "".join(lines)


def written_at(place: SourceLocation) -> list[str]:
    """The lines of the statement that starts here."""
    lines, end = _lines_in(place.source.text), place.line
    while end < len(lines) and lines[end - 1].partition("#")[0].rstrip().endswith("\\"):
        end += 1
    return lines[place.line - 1 : end]
