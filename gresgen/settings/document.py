"""Read a YAML file within limits, and remember the line of each field."""

import re
from typing import Any

import yaml

from gresgen.errors import GresgenError
from gresgen.util.files import MIB, StrPath, read_text
from gresgen.util.validation import FieldPath

MAX_BYTES = 4 * MIB
MAX_DEPTH = 20
MAX_VALUES = 500_000
_TAG_PREFIX = "tag:yaml.org,2002:"
# The tags that give plain data, for each kind of YAML node.
_PLAIN_TAGS = {
    yaml.ScalarNode: {"str", "int", "float", "bool", "null", "timestamp", "merge", "value"},
    yaml.SequenceNode: {"seq"},
    yaml.MappingNode: {"map"},
}


class _Loader(yaml.CSafeLoader):
    """A loader that keeps 23.10, 0660 and 1:30 as text, since no setting is a fraction, an octal number or a time."""


def _integer_or_text(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    return int(node.value) if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", node.value) else str(node.value)


_Loader.add_constructor("tag:yaml.org,2002:int", _integer_or_text)
for _tag in ("float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _integer_or_text)


def read_yaml(path: StrPath) -> tuple[Any, dict[FieldPath, int]]:
    return parse_yaml(read_text(path, MAX_BYTES), path)


def parse_yaml(text: str, path: StrPath) -> tuple[Any, dict[FieldPath, int]]:
    """The data, and the line of each field. `path` names the text in messages."""
    loader = _Loader(text)
    try:
        _check_depth(text, path)
        root = loader.get_single_node()
        if root is None:
            return None, {}
        lines = _lines(root, path)
        return loader.construct_document(root), lines
    except yaml.MarkedYAMLError as error:
        line, cause = _syntax_error(text, error)
        raise GresgenError(f"{path}:{line}: {cause}") from error
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise GresgenError(f"{path}: not YAML: {str(error).splitlines()[0]}") from error


def _syntax_error(text: str, error: yaml.MarkedYAMLError) -> tuple[int, str]:
    """Give the line and the cause. The parser's own words do not help with characters that nobody can see."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    read = text.split("\n")[:line]
    if "\t" in read[-1]:
        return line, "YAML allows no tab here; indent with spaces"
    for number, each in enumerate(read, 1):
        if "\N{NO-BREAK SPACE}" in each.partition("#")[0]:
            return number, "this line has a no-break space, which is no space in YAML; type the line again"
    return line, f"not YAML: {error.problem}, at {read[-1].strip()[:60]!r}"


def _check_depth(text: str, path: StrPath) -> None:
    """Refuse deep nesting. It must run before composing, which recurses in C."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH and event.start_mark:
            raise GresgenError(f"{path}:{event.start_mark.line + 1}: nested deeper than the limit of {MAX_DEPTH}")


def _check_tag(node: yaml.Node, path: StrPath) -> None:
    """Refuse a tag such as !!int on a value that is none, and one such as !!binary that gives no plain data."""
    tag = node.tag.removeprefix(_TAG_PREFIX)
    if tag not in _PLAIN_TAGS[type(node)] or (tag == "bool" and node.value.lower() not in _Loader.bool_values):
        written = node.tag.replace(_TAG_PREFIX, "!!")
        raise GresgenError(
            f"{path}:{node.start_mark.line + 1}: the tag {written[:80]!r} does not fit here; take it out"
        )


def _lines(root: yaml.Node, path: StrPath) -> dict[FieldPath, int]:
    """Find the line of each field. Aliases are walked as if written out, which also bounds what they expand to."""
    lines: dict[FieldPath, int] = {}
    pending: list[tuple[FieldPath, yaml.Node, yaml.Node]] = [((), root, root)]
    while pending:
        field, start, node = pending.pop()
        line = start.start_mark.line + 1
        if field in lines:
            raise GresgenError(f"{path}:{lines[field]}: the key {field[-1]!r} is already set on line {line}")
        if len(lines) + len(pending) > MAX_VALUES or len(field) > MAX_DEPTH:
            raise GresgenError(f"{path}:{line}: expands past the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        lines[field] = line
        _check_tag(start, path)
        _check_tag(node, path)
        if isinstance(node, yaml.SequenceNode):
            pending.extend(((*field, index), item, item) for index, item in enumerate(node.value))
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise GresgenError(f"{path}:{key.start_mark.line + 1}: a key must be plain text; put it in quotes")
                pending.append(((*field, key.value), key, value))
    return lines
