"""Fold the choices of all classes into short, commented YAML."""

import json
import os
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from gresgen.adopt.choices import NODE_LINES, SettingChoice, SettingChoices
from gresgen.adopt.decision import Decision, leave_alone
from gresgen.adopt.other_tools import OtherTool
from gresgen.cluster.slurm_conf import SlurmConf
from gresgen.errors import GresgenError, printable
from gresgen.formats.slurm_node_line import SPELLING
from gresgen.settings.document import MAX_BYTES, parse_yaml
from gresgen.settings.site import Site
from gresgen.util.hostlist import expand, fold

HEADING = """\
# gresgen adopt derived these settings from your Slurm files, so that only the binding of GPUs changes.
# The file is yours now. Keep it in git, with the facts.
"""
_ON_PROGRAMS = (
    "Nodes get no program that they do not need. With [boot], a check at each boot keeps jobs off a node whose GPUs no "
    "longer fit its lines. With [bind], jobs can use gresgen-bind, which gives each task its GPU, cores and NIC."
)
_ON_FILES = "A play replaces just these files of yours, and keeps a backup of each."
_ON_FILES_OF_TOOL = "The settings were derived from these files. No play replaces them."
WIDTH = 118
# A list of addresses must fit the limit on one value.
MAX_LISTED = 50

# A host list, and the settings for it.
Override = tuple[str, SettingChoices]


def new_settings(
    decisions: Sequence[Decision],
    not_gpu_nodes: list[str],
    digests: dict[str, str],
    slurm_version: str | None,
    moving_from: SlurmConf | None,
    tool: OtherTool | None,
) -> str:
    """`moving_from` has the site's node lines, if gresgen is to write those."""
    fleet_wide, overrides = _fold_choices(_choices_by_class(decisions, not_gpu_nodes), may_be_fleet_wide=True)
    fleet_wide["node_programs",] = SettingChoice(False, _ON_PROGRAMS)
    if moving_from:
        moved = {name for each in decisions if each.is_moved for name in each.nodes.names}
        overrides += _listed_parameters(moving_from, moved)
    else:
        fleet_wide[NODE_LINES] = SettingChoice("site", "Your node lines stay where they are, and gresgen writes none.")
    if tool:
        fleet_wide["slurm", "gres_conf"] = SettingChoice("site", f"{tool.name} writes gres.conf, from gresgen's data.")
    if slurm_version:
        fleet_wide["slurm", "version"] = SettingChoice(
            slurm_version, "As you gave it. Remove this when you upgrade Slurm."
        )
    return f"{HEADING}\n{_as_yaml(fleet_wide, overrides, digests, _ON_FILES_OF_TOOL if tool else _ON_FILES)}"


def entries_to_add(decisions: Sequence[Decision], not_gpu_nodes: list[str], digests: dict[str, str]) -> str:
    """What existing settings lack."""
    return _as_yaml(
        *_fold_choices(_choices_by_class(decisions, not_gpu_nodes), may_be_fleet_wide=False), digests, _ON_FILES
    )


def load_settings(text: str, existing: Site | None) -> Site:
    """The settings as a play will read them, once the text is written or added to the existing ones."""
    if len(text.encode()) > MAX_BYTES:
        raise GresgenError("the settings would be larger than the limit for a settings file; adopt fewer nodes")
    data, lines = parse_yaml(text, "the derived settings")
    if not existing:
        return Site(data, "the derived settings", lines)
    merged = {key: [*existing.data.get(key, ()), *added] for key, added in (data or {}).items()}
    templates = {"templates": os.path.abspath(existing.templates)} if existing.templates else {}
    return Site(existing.data | merged | templates, existing.source)


def _choices_by_class(
    decisions: Sequence[Decision], not_gpu_nodes: list[str]
) -> list[tuple[list[str], SettingChoices]]:
    classes = [(decision.nodes.names, decision.choices) for decision in decisions]
    if not_gpu_nodes:
        classes.append((not_gpu_nodes, leave_alone("No node line gives Slurm the GPUs of these hosts.")))
    return classes


def _listed_parameters(conf: SlurmConf, moved: set[str]) -> Iterator[Override]:
    """NodeAddr and the like, for the nodes whose lines move."""
    values: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for line in conf.node_lines:
        for key, by_node in line.lists_by_node().items():
            values[key] |= {name: value for name, value in by_node.items() if name in moved}
    for key, by_node in values.items():
        names = expand(fold(by_node))
        for start in range(0, len(names), MAX_LISTED):
            hosts = fold(names[start : start + MAX_LISTED])
            listed = [by_node[name] for name in expand(hosts)]
            value = fold(listed) if expand(fold(listed)) == listed else ",".join(listed)
            yield hosts, {("slurm", "node_parameters", SPELLING[key]): SettingChoice(value, "One value for each node.")}


def _fold_choices(
    classes: Sequence[tuple[list[str], SettingChoices]], may_be_fleet_wide: bool
) -> tuple[SettingChoices, list[Override]]:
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
    fleet_wide: SettingChoices = {}
    by_classes: defaultdict[tuple[int, ...], SettingChoices] = defaultdict(dict)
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


def _as_yaml(fleet_wide: SettingChoices, overrides: list[Override], digests: dict[str, str], on_files: str) -> str:
    """`digests` says, for each adopted file's SHA-256, which file that is."""
    blocks = [list(_mapping(fleet_wide, ""))]
    if overrides:
        blocks.append(["overrides:"])
        for nodes, choices in overrides:
            blocks[-1] += [f"  - nodes: {_flow(nodes)}", *_mapping(choices, "    ")]
    if digests:
        blocks.append([f"# {on_files}", "adopted_files:"])
        blocks[-1] += [f"  - sha256:{digest}  # {printable(digests[digest])}" for digest in sorted(digests)]
    return "\n".join("".join(f"{line}\n" for line in block) for block in blocks if block)


def _mapping(choices: SettingChoices, indent: str) -> Iterator[str]:
    sections: defaultdict[str, SettingChoices] = defaultdict(dict)
    for path in sorted(choices):
        sections[path[0]][path[1:]] = choices[path]
    said = ""
    for key, section in sections.items():
        choice: SettingChoice | None = section.get(())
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
