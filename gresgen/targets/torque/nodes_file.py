"""Merge our lines into server_priv/nodes. The server rewrites that file, so lines are found by name and not marked."""

import re
from collections import defaultdict

from gresgen.formats.sources import split_lines
from gresgen.formats.torque import GPUS_VALUE, read_line
from gresgen.targets.merging import MergeError, append, content_lines, line_end
from gresgen.util import hostlist


def merge_nodes(theirs: str, ours: str) -> str:
    """Set gpus= and add our properties. np= and all else on a line that exists stay the site's."""
    wanted = {words[0]: words[1:] for words in map(str.split, content_lines(ours))}
    by_short_name: defaultdict[str, list[str]] = defaultdict(list)
    for name in wanted:
        by_short_name[name.partition(".")[0].lower()].append(name)
    present = set()
    merged = ["\ufeff"] if theirs.startswith("\ufeff") else []
    for number, text in enumerate(split_lines(theirs.removeprefix("\ufeff")), 1):
        line = read_line(text.rstrip())
        if line is None or line.listed.startswith("#"):
            merged.append(text)
            continue
        indent, listed, rest = line
        try:
            names = hostlist.expand(listed)
        except hostlist.HostlistError as error:
            raise MergeError(f"line {number}: {error}") from error
        owners = [name if name in wanted else _same_host(name, by_short_name) for name in names]
        if any(owners) and line.has_boards:
            raise MergeError(
                f"line {number}: {listed} is split into NUMA boards, which gresgen does not count GPUs for"
            )
        present.update(owners)
        rests = [_with_ours(rest, wanted[owner]) if owner else rest for owner in owners]
        trail = text[len(text.rstrip()) :]
        if len(set(rests)) == 1:
            merged.append(f"{indent}{listed}{rests[0]}{trail}")
        else:
            # A second line for a node makes the server exit, so its range is written out.
            rows = (f"{name}{own}" for name, own in zip(names, rests, strict=True))
            merged.append(indent + line_end(theirs).join(rows) + trail)
    return append("".join(merged), [" ".join([name, *words]) for name, words in wanted.items() if name not in present])


def _same_host(name: str, by_short_name: dict[str, list[str]]) -> str | None:
    """Find our name for a node. g01 and g01.example.org are one node; g01.a and g01.b are not."""
    alike = by_short_name.get(name.partition(".")[0].lower(), ())
    matches = [ours for ours in alike if "." not in name or "." not in ours or name.lower() == ours.lower()]
    if len(matches) > 1:
        raise MergeError(f"{name} could be {' or '.join(matches)}; give it its domain")
    return matches[0] if matches else None


def _with_ours(rest: str, words: list[str]) -> str:
    if not any(word.startswith("gpus=") for word in words):
        rest = re.sub(r"\s+gpus=\S*", "", rest, flags=re.IGNORECASE)
    for word in words:
        if word.startswith("gpus=") and GPUS_VALUE.search(rest):
            rest = GPUS_VALUE.sub(word.removeprefix("gpus="), rest)
        elif not word.startswith("np=") and word not in rest.split():
            rest += f" {word}"
    return rest
