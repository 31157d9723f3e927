"""The syntax of Slurm's topology.yaml."""

from typing import Any

import msgspec
from msgspec import Struct

from gresgen.errors import GresgenError
from gresgen.formats.problems import Problems
from gresgen.formats.sources import Source, SourceLocation
from gresgen.settings.document import parse_yaml
from gresgen.util.validation import FieldPath

PLUGINS = ("block", "tree", "flat", "ring", "torus3d")


class _Block(Struct):
    block: str | int
    nodes: str | None = None


class _BlockSection(Struct):
    block_sizes: list[int | str] | None = None
    blocks: list[_Block] | None = None


class _Switch(Struct):
    switch: str | int
    nodes: str | int | None = None
    children: str | int | None = None


class _TreeSection(Struct):
    switches: list[_Switch] | None = None


class _Entry(Struct):
    topology: str | int
    block: _BlockSection | None = None
    tree: _TreeSection | bool | None = None


def read_entries(source: Source, problems: Problems) -> tuple[list[dict[str, Any]], dict[FieldPath, int]]:
    """The file's topologies, and the line of each field. There are none if it cannot be read."""
    try:
        data, lines = parse_yaml(source.text, "")
    except GresgenError as error:
        line, _, cause = str(error).removeprefix(":").partition(" ")
        problems.add("topology-yaml-invalid", SourceLocation(source, int(line.rstrip(":") or 1)), cause)
        return [], {}
    for index, entry in enumerate(data if isinstance(data, list) else [None]):
        if cause := _flaw(entry):
            problems.add("topology-yaml-invalid", SourceLocation(source, lines.get((index,), 1)), cause)
            return [], {}
    return data, lines


def _flaw(entry: Any) -> str:
    """Say what is wrong with one topology, or nothing."""
    try:
        msgspec.convert(entry, _Entry)
    except msgspec.ValidationError as error:
        return str(error) if entry else "this is not a list of topologies"
    plugins = [name for name in PLUGINS if entry.get(name) not in (None, False)]
    if len(plugins) != 1:
        return f"a topology needs one of {', '.join(PLUGINS)}, and this has {' and '.join(plugins) or 'none'}"
    return ""
