"""Merge our keys and rows into LSF's files."""

import re

from gresgen.targets.merging import MergeError, append, content_lines, line_end, merge_keys

OUR_PREFIX = "gg_"
_KEY = r"[ \t]*(?:export[ \t]+)?(?P<key>\w+)[ \t]*=[ \t]*(?P<value>\"[^\"\n]*\"|'[^'\n]*'|[^\s#]*)"
# A line with those that a backslash joins to it.
_ROW = re.compile(r"(?:[^\n#]*\\\r?\n)*(?:[^\n]*\n|[^\n]+)")
_FIELD = re.compile(r"\([^()]*\)|\S+")


def merge_conf(theirs: str, ours: str) -> str:
    keys = {line.partition("=")[0] for line in content_lines(ours)}
    for match in re.finditer(f"(?m)^{_KEY}(?P<rest>.*)", theirs):
        if match["key"] in keys and (not match["value"] or match["rest"].strip()[:1] not in ("", "#")):
            raise MergeError(f"put the value of {match['key']} in quotes, on one line")
    return merge_keys(theirs, ours, _KEY, _combine)


def _combine(key: str, theirs: str, ours: str) -> str:
    plain = theirs.strip("\"'")
    if key == "LSB_RESOURCE_ENFORCE":
        # The list also turns on the site's CPU and memory limits.
        return theirs if "gpu" in plain.split() else f'"{" ".join([*plain.split(), "gpu"])}"'
    if key == "LSF_HOST_MAX_GPU" and plain.isdecimal() and int(plain) >= int(ours):
        return theirs
    return theirs if plain == ours.strip('"') else ours


def merge_sections(theirs: str, ours: str) -> str:
    """`ours` is one section. Rows named gg_* are ours to replace; the others are added only where they are missing."""
    begin, header, *rows, _ = _ROW.findall("\n".join(content_lines(ours)) + "\n")
    section = begin.split()[1].lower()
    lines = _ROW.findall(theirs)
    words = [line.lstrip("\ufeff").partition("#")[0].lower().split() for line in lines]
    if ["begin", section] not in words:
        return append(theirs, ["", *content_lines(ours)]) if rows else theirs
    start = words.index(["begin", section])
    if ["end", section] not in words[start:]:
        raise MergeError(f"its {begin.split()[1]} section has no End line")
    stop = words.index(["end", section], start)
    end = line_end(theirs)
    filled = [index for index in range(start + 1, stop) if words[index]]
    if not filled:
        lines.insert(stop, (header + "".join(rows)).replace("\n", end))
        return "".join(lines)
    columns, ours_columns = words[filled[0]], header.lower().split()
    if ours_columns[0] not in columns:
        raise MergeError(
            f"its {begin.split()[1]} section does not start with a header line that has {header.split()[0]}"
        )
    position = columns.index(ours_columns[0])
    pending = {row.split()[0]: _in_columns(row, ours_columns, columns).replace("\n", end) for row in rows}
    # A second section of the same kind may have them.
    for name in {line[0] for line in words if line}.intersection(pending):
        if not name.startswith(OUR_PREFIX):
            del pending[name]
    for index in filled[1:]:
        name = "".join(_fields(lines[index])[position : position + 1])
        ours_now = pending.pop(name, "")
        if name.startswith(OUR_PREFIX) and _fields(ours_now) != _fields(lines[index]):
            lines[index] = ours_now
    lines.insert(stop, "".join(pending.values()))
    return "".join(lines)


def _fields(row: str) -> list[str]:
    return [" ".join(field.split()) for field in _FIELD.findall(re.sub(r"\\\r?\n", " ", row.partition("#")[0]))]


def _in_columns(row: str, ours: list[str], theirs: list[str]) -> str:
    """Sites' headers differ, since some columns are optional. () is a column's default."""
    if ours == theirs:
        return row
    values = dict(zip(ours, _FIELD.findall(row), strict=True))
    return "  ".join(values.get(column, "()") for column in theirs) + "\n"
