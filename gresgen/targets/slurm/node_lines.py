"""The lines of nodes.conf."""

import functools
from collections import defaultdict
from collections.abc import Mapping

from gresgen.formats.slurm_node_line import LIST_KEYS, count_mismatch, listed_values
from gresgen.normalize.model import Fleet, Hardware
from gresgen.settings.node_parameters import by_lower_key
from gresgen.targets.rendering import NodeRenderError
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.slurm.layout import Layout
from gresgen.util.hostlist import expand, fold, natural_key
from gresgen.util.validation import InvalidField

# A line's keys and values. None stands for a list with a value for each node.
_Parameters = tuple[tuple[str, str | None], ...]


def node_lines(fleet: Fleet, classes: Mapping[Hardware, list[str]], site_sets_memory: bool) -> list[tuple[str, str]]:
    """(host list, parameters) for these nodes, with equal ones folded.

    `site_sets_memory` says that a NodeName=DEFAULT line of slurm.conf gives them a RealMemory.
    """
    if oldest := fleet.slurm_releases.oldest:
        # Every daemon reads every line.
        fleet.site.check_node_parameters(oldest[:5])
    layouts = lay_out_fleet(fleet)
    names_by_line: defaultdict[_Parameters, list[str]] = defaultdict(list)
    known: dict[tuple[int, tuple[str, ...]], _Parameters] = {}
    for hardware, names in classes.items():
        # Within a family, only Gres= can differ.
        key = hardware.family, layouts[hardware].gres
        if key not in known:
            known[key] = _parameters(hardware, layouts[hardware], site_sets_memory)
        names_by_line[known[key]].extend(names)
    lines = []
    for parameters, names in names_by_line.items():
        hosts = fold(names)
        words = (f"{key}={value or _list_for(fleet, key.lower(), hosts)}" for key, value in parameters)
        lines.append((hosts, " ".join(words)))
    return lines


def _parameters(hardware: Hardware, layout: Layout, site_sets_memory: bool) -> _Parameters:
    """Our counts and memory, with the site's node_parameters over them, and then Gres=."""
    ours = {**layout.cpu_counts, "RealMemory": None if site_sets_memory else hardware.real_memory_mib}
    merged = {key.lower(): (key, str(value) if value else None) for key, value in ours.items()}
    merged |= sorted(by_lower_key(hardware.settings).items())
    merged["gres"] = "Gres", ",".join(layout.gres)
    return tuple((key, None if _is_list(key.lower(), value) else value) for key, value in merged.values() if value)


def _is_list(key: str, value: str) -> bool:
    return key in LIST_KEYS and len(_listed(key, value)) > 1


@functools.lru_cache(maxsize=1 << 8)
def _listed(key: str, value: str) -> list[str]:
    return listed_values(key, value)


def _list_for(fleet: Fleet, key: str, hosts: str) -> str:
    """The values of these nodes, in the order in which Slurm expands the host list."""
    value_of = _values_by_node(fleet, key)
    values = [value_of[name] for name in expand(hosts)]
    folded = fold(values)
    return folded if expand(folded) == values else ",".join(values)


@functools.lru_cache(maxsize=len(LIST_KEYS))
def _values_by_node(fleet: Fleet, key: str) -> dict[str, str]:
    """Pair each list that the settings have for this key with its nodes."""
    site = fleet.site
    value_of: dict[str, str] = {}
    for override in site.settings.overrides:
        if value := by_lower_key(override).get(key, (key, None))[1]:
            value_of.update(zip(dict.fromkeys(expand(override.host_list)), _listed(key, value), strict=False))
    spelling, value = by_lower_key(site.settings).get(key, (key, None))
    if not value or not _is_list(key, value):
        return value_of
    names: list[str] = []
    for hardware in lay_out_fleet(fleet):
        # The nodes of a class have the same overrides.
        members = fleet.classes[hardware]
        if all(key not in by_lower_key(site.settings.overrides[index]) for index in site.overrides_of(members[0])):
            names += members
    if fleet.is_partial:
        # Only the whole fleet tells which value is whose.
        return value_of | dict.fromkeys(names, value)
    if names and (mismatch := count_mismatch(key, value, len(names))):
        cause = f"{mismatch}. Move it into an override whose `nodes` lists the nodes in the same order"
        raise NodeRenderError(names, site.error(InvalidField(["slurm", "node_parameters", spelling], cause)))
    return value_of | dict(zip(sorted(names, key=natural_key), _listed(key, value), strict=False))
