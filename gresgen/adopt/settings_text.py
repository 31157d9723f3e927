"""Fold the choices of all classes into short, commented YAML."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from gresgen.adopt.choices import Choice, Choices
from gresgen.errors import printable
from gresgen.util.hostlist import fold

HEADING = """\
# gresgen adopt derived these settings from your Slurm files, so that only the binding of GPUs changes.
# The file is yours now. Keep it in git, with the facts.
"""
WIDTH = 118

# A host list, and the settings for it.
Override = tuple[str, Choices]


def fold_choices(
    classes: Sequence[tuple[list[str], Choices]], may_be_fleet_wide: bool
) -> tuple[Choices, list[Override]]:
    """Split choices into those on which all nodes agree, and one override for each set of nodes that shares others."""
    # For each setting and value, the positions of the classes that have it.
    holders: defaultdict[tuple[tuple[str, ...], str], list[int]] = defaultdict(list)
    for position, (_, choices) in enumerate(classes):
        for path, choice in choices.items():
            holders[path, json.dumps(choice)].append(position)
    values_of = defaultdict(list)
    for path, value in holders:
        values_of[path].append(value)
    managed = sum(("targets",) not in choices for _, choices in classes)
    fleet_wide: Choices = {}
    by_classes: defaultdict[tuple[int, ...], Choices] = defaultdict(dict)
    for (path, _), positions in holders.items():
        choice = classes[positions[0]][1][path]
        # A model's Type does not bear on nodes without that model, and an override's addresses are tried before it.
        all_agree = len(positions) == managed or (path[0] == "types" and len(values_of[path]) == 1)
        if may_be_fleet_wide and choice.suits_fleet and all_agree:
            fleet_wide[path] = choice
        else:
            by_classes[tuple(positions)][path] = choice
    overrides = [
        (fold(name for position in positions for name in classes[position][0]), by_classes[positions])
        for positions in by_classes
    ]
    return fleet_wide, sorted(overrides, key=lambda override: override[0])


def settings_text(fleet_wide: Choices, overrides: list[Override], digests: dict[str, str]) -> str:
    """`digests` says, for each adopted file's SHA-256, which file that is."""
    blocks = [list(_mapping(fleet_wide, ""))]
    if overrides:
        blocks.append(["overrides:"])
        for nodes, choices in overrides:
            blocks[-1] += [f"  - nodes: {_flow(nodes)}", *_mapping(choices, "    ")]
    if digests:
        blocks.append(["# A play replaces just these files of yours, and keeps a backup of each.", "adopted_files:"])
        blocks[-1] += [f"  - sha256:{digest}  # {printable(digests[digest])}" for digest in sorted(digests)]
    return "\n".join("".join(f"{line}\n" for line in block) for block in blocks if block)


def _mapping(choices: Choices, indent: str) -> Iterator[str]:
    sections: defaultdict[str, Choices] = defaultdict(dict)
    for path in sorted(choices):
        sections[path[0]][path[1:]] = choices[path]
    said = ""
    for key, section in sections.items():
        choice: Choice | None = section.get(())
        if choice is None:
            yield f"{indent}{_flow(key)}:"
            yield from _mapping(section, f"{indent}  ")
            continue
        if choice.why != said:
            yield from (f"{indent}# {line}" for line in textwrap.wrap(printable(choice.why), WIDTH - len(indent)))
        said = choice.why
        if isinstance(choice.value, list) and any(isinstance(item, dict) for item in choice.value):
            yield f"{indent}{_flow(key)}:"
            yield from (f"{indent}  - {_flow(item)}" for item in choice.value)
        else:
            yield f"{indent}{_flow(key)}: {_flow(choice.value)}"


def _flow(value: Any) -> str:
    """A value on one line. As an item of a list it is quoted wherever any place in YAML needs that."""
    text: str = yaml.dump([value], Dumper=yaml.CSafeDumper, default_flow_style=True, sort_keys=False, width=-1)
    return text.strip()[1:-1]
