"""A host's own part of the record. Its bytes do not depend on other nodes, or on the settings for them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from gresgen.formats.slurm_node_line import LIST_KEYS, listed_values
from gresgen.plan.state.record import InstallRecord, settings_key
from gresgen.settings.schema import NodeSettings
from gresgen.settings.site import CLUSTER_WIDE, Site
from gresgen.util.hostlist import fold

_DEFAULTS = msgspec.to_builtins(NodeSettings())
_GROW_WITH_THE_FLEET = ("overrides", "adopted_files")
# A recorded site has no folder of templates, so that tells nothing.
_LEFT_OUT = {*_DEFAULTS, *_GROW_WITH_THE_FLEET, "templates"}


def own_settings(site: Site, name: str) -> dict[str, Any]:
    """The settings as they come out for one node, less the defaults and the lists with a value for each node."""
    values = msgspec.to_builtins(site.for_node(name))
    parameters = values["slurm"]["node_parameters"].items()
    values["slurm"]["node_parameters"] = {key: value for key, value in parameters if not _is_list(key, value)}
    of_cluster = {key: site.data[key] for key in sorted(site.data.keys() - _LEFT_OUT)}
    return _without_defaults(values, _DEFAULTS) | of_cluster


def _is_list(key: str, value: object) -> bool:
    return key.lower() in LIST_KEYS and len(listed_values(key.lower(), str(value))) > 1


def _without_defaults(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_defaults(value, defaults[key]) if defaults[key] and isinstance(defaults[key], dict) else value
        for key, value in values.items()
        if value != defaults[key]
    }


def has_settings(record: InstallRecord, site: Site) -> bool:
    """Whether these are the record's last settings."""
    return record.last_settings == _key_in(record, site)


def had_settings_before(record: InstallRecord, site: Site) -> bool:
    """Whether a later run has replaced these settings."""
    return _key_in(record, site) in record.earlier_settings


def _key_in(record: InstallRecord, site: Site) -> str:
    """For a host's part, only that node's settings count."""
    return settings_key(own_settings(site, record.part_of) if record.part_of else site.data)


def says_configless(part: InstallRecord) -> bool:
    """Whether the last play found that this host gets Slurm's files from a controller."""
    entry = part.nodes.get(part.part_of)
    return bool(entry and part.controllers and not entry.role.has_own_files)


def part_for_host(
    fleets: InstallRecord, name: str, site: Site, installed: InstallRecord, controllers: Iterable[str]
) -> InstallRecord:
    """Its settings revision is the fleet's of the run that last changed this node's settings."""
    settings = own_settings(site, name)
    key = settings_key(settings)
    is_unchanged = installed.part_of and installed.last_settings == key
    return InstallRecord(
        nodes={name: fleets.nodes[name]} if name in fleets.nodes else {},
        last_settings=key,
        settings_revision=(installed if is_unchanged else fleets).settings_revision,
        earlier_settings=installed.settings_before(key) if installed.part_of else (),
        made_with={name: key} if name in fleets.made_with else {},
        settings={key: settings},
        cluster=fleets.cluster,
        part_of=name,
        controllers=tuple(sorted(controllers)),
    )


def joined(parts: list[InstallRecord]) -> InstallRecord:
    """One record of the nodes that these parts tell of."""
    settings = {key: data for part in parts for key, data in part.settings.items()}
    names: defaultdict[str, list[str]] = defaultdict(list)
    for part in parts:
        names[part.last_settings].append(part.part_of)
    of_all = {"overrides": [_as_override(settings[key], fold(names[key])) for key in names]}
    return InstallRecord(
        nodes={name: entry for part in parts for name, entry in part.nodes.items()},
        last_settings=settings_key(of_all),
        made_with={name: key for part in parts for name, key in part.made_with.items()},
        settings=settings | {settings_key(of_all): of_all},
        cluster=parts[0].cluster,
    )


def _as_override(settings: dict[str, Any], nodes: str) -> dict[str, Any]:
    override = {key: value for key, value in settings.items() if key in _DEFAULTS}
    if isinstance(slurm := override.get("slurm"), dict):
        override["slurm"] = {key: value for key, value in slurm.items() if key not in CLUSTER_WIDE}
    return override | {"nodes": nodes}
