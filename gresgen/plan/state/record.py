"""The record of which facts and settings made the installed files.

The scheduler's controller and the facts folder have the whole fleet's, and every other host has its own part. So a play
from an empty or an old folder loses nothing. A record has no timestamps: of two entries for a node, the one with the
higher revision is the later.
"""

import contextlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from gresgen.common.content import digest
from gresgen.errors import GresgenError, printable
from gresgen.facts import codec
from gresgen.facts.fabric import fabrics_of, shared_by_rack, with_fabrics, without_fabric
from gresgen.facts.schema import Fabric, Facts, GpuFacts
from gresgen.settings.schema import NodeSettings
from gresgen.settings.site import Site
from gresgen.util import hostlist

PATH = "/etc/gresgen/installed.json"
# Its name in the facts folder and the output folder. The dot keeps it from being read as a node's facts.
COPY_NAME = ".installed.json"
FORMAT = 1
MAX_SUPERSEDED = 16
MAX_SLURM_FILES = 64
NOTE = "Written by gresgen. It says which facts and settings made the installed files."
# Equal nodes share one entry, so these stand for a node's name and its cards' UUIDs.
ANY_NODE, ANY_UUID = "node", "unrecorded"

Revision = Annotated[int, Meta(ge=0, le=1 << 48)]


class HostRole(Struct, frozen=True, omit_defaults=True):
    """What the last play that visited a node found out about it."""

    # Its name in the inventory, if that is not the node's.
    host: str = ""
    is_controller: bool = False
    # Whether it keeps the fleet's record for a scheduler other than Slurm.
    is_server: bool = False
    # Whether its slurmd reads a gres.conf of its own, and not the controller's.
    has_own_files: bool = False
    # A login host or a controller that has GPUs and runs no jobs.
    is_not_a_node: bool = False
    # Whether its jobs are sure to find our task prolog.
    has_prolog: bool = False


class NodeEntry(Struct, frozen=True):
    revision: int
    # From shared_facts(); None for a retired node.
    facts: Facts | None
    role: HostRole = HostRole()
    # The facts_key() of the facts that it had before, so that an old facts file is known for what it is.
    superseded: tuple[str, ...] = ()


class KeptLines(Struct, frozen=True, omit_defaults=True):
    """What the installed Slurm files took from the site's own."""

    # A host list of the nodes that have facts, and got no lines from them.
    left_out: str = ""
    # Those of them whose lines are in a file of their own, and so not here.
    with_own_file: str = ""
    # The lines that were kept, and an outline of the slurm.conf that they were fitted to.
    gres_conf: str = ""
    nodes_conf: str = ""
    slurm_conf: str = ""


class InstallRecord(Struct, frozen=True):
    nodes: dict[str, NodeEntry] = {}
    # The settings of the last run, as a key of `settings`, and how often they have changed.
    last_settings: str = ""
    settings_revision: int = 0
    # The keys of those before them, oldest first.
    earlier_settings: tuple[str, ...] = ()
    # For each node whose lines gresgen wrote, the key of the settings that made them.
    made_with: dict[str, str] = {}
    settings: dict[str, dict[str, Any]] = {}
    # Slurm's ClusterName, if a run has seen it.
    cluster: str = ""
    # Whether the last run had settings of which no copy was kept.
    has_lost_settings: bool = False
    # The files_key() of the Slurm files that the last runs made, oldest first.
    slurm_files: tuple[str, ...] = ()
    # None if no run has noted them.
    kept_lines: KeptLines | None = None
    # In a host's own part: its node, and Slurm's controllers.
    part_of: str = ""
    controllers: tuple[str, ...] = ()

    @property
    def had_settings(self) -> bool:
        return self.has_lost_settings or bool(self.settings.get(self.last_settings))

    def settings_before(self, key: str) -> tuple[str, ...]:
        """The `earlier_settings` of the record that follows this one, and has this key."""
        keys = (each for each in (*self.earlier_settings, self.last_settings) if each and each != key)
        return tuple(keys)[-MAX_SUPERSEDED:]

    def settings_of(self, node: str) -> dict[str, Any]:
        return self.settings.get(self.made_with.get(node, ""), {})

    def site(self, key: str) -> Site:
        """The settings under this key, less their folder of templates, which may be gone. Raises GresgenError."""
        return Site(self.settings.get(key, {}) | {"templates": None})

    def sites(self) -> dict[str, Site]:
        """The settings that this release can read, by key."""
        return self._readable_sites(self.settings)

    def settings_by_node(self) -> dict[str, NodeSettings]:
        """The settings that made each node's lines."""
        sites = self._readable_sites(self.made_with.values())
        return {name: sites[key].for_node(name) for name, key in self.made_with.items() if key in sites}

    def lenders(self) -> dict[str, str]:
        """For each node whose installed lines were made from borrowed facts, the node that lent them."""
        with_facts = {name for name, entry in self.nodes.items() if entry.facts}
        keys = {name: key for name, key in self.made_with.items() if name not in with_facts}
        sites = self._readable_sites(keys.values())
        return {
            name: lender for name, key in keys.items() if key in sites and (lender := sites[key].lender_of.get(name))
        }

    def _readable_sites(self, keys: Iterable[str]) -> dict[str, Site]:
        """Settings that another release wrote may be left out."""
        sites = {}
        for key in set(keys):
            with contextlib.suppress(GresgenError):
                sites[key] = self.site(key)
        return sites


class _StoredGroup(Struct, omit_defaults=True):
    nodes: str
    revision: Revision
    facts: dict[str, Any] | None
    role: HostRole = HostRole()
    superseded: tuple[str, ...] = ()


class _StoredRack(Struct):
    """The fabric of each GPU of these nodes. It stands apart, so that the racks of a fleet share one group."""

    nodes: str
    fabrics: tuple[Fabric | None, ...]


class _StoredRecord(Struct, kw_only=True, omit_defaults=True):
    note: str
    format: int
    cluster: str
    last_settings: str
    settings_revision: Revision
    earlier_settings: tuple[str, ...] = ()
    settings: dict[str, dict[str, Any]]
    # A host list for each key of `settings`.
    made_with: dict[str, str]
    slurm_files: tuple[str, ...] = ()
    kept_lines: KeptLines | None = None
    part_of: str = ""
    controllers: tuple[str, ...] = ()
    # Each role's `host`. It stands apart, so that equal nodes share one group however the inventory spells them.
    hosts: dict[str, str] = {}
    racks: list[_StoredRack] = []
    groups: list[_StoredGroup]


def settings_key(data: dict[str, Any]) -> str:
    return digest(json.dumps(data).encode())[:16]


def facts_key(facts: Facts) -> str:
    # Installed records hold keys that were made in format 2.
    return digest(msgspec.json.encode(replace(shared_facts(without_fabric(facts), ()), format=2)))[:16]


def named_uuids(site: Site) -> frozenset[str]:
    """The patterns in the settings, in lower case. A card whose UUID is among them is told from its twins."""
    return frozenset(pattern.lower() for section in site.sections for pattern in section.card_patterns)


def shared_facts(facts: Facts, named: Collection[str]) -> Facts:
    """The part of a node's facts that other hosts' files depend on: no driver, modes or NICs, only `named` UUIDs."""
    gpus = tuple([_shared_gpu(gpu, named) for gpu in facts.gpus])
    return replace(facts, node=ANY_NODE, driver=None, network=None, gpus=gpus)


def _shared_gpu(gpu: GpuFacts, named: Collection[str]) -> GpuFacts:
    uuid = ANY_UUID if gpu.uuid and gpu.uuid.lower() not in named else gpu.uuid
    devices = gpu.mig_devices and tuple([replace(device, uuid=None) for device in gpu.mig_devices])
    return replace(
        gpu, uuid=uuid, compute_mode=None, persistence_mode=None, mig_devices=devices, fabric=shared_by_rack(gpu.fabric)
    )


def latest_entries(records: Iterable[InstallRecord]) -> dict[str, NodeEntry]:
    """The latest entry of each node. Between equal revisions, the first record's wins."""
    latest: dict[str, NodeEntry] = {}
    for record in records:
        for name, entry in record.nodes.items():
            if name not in latest or entry.revision > latest[name].revision:
                latest[name] = entry
    return latest


def encode(record: InstallRecord) -> str:
    """JSON with one line for each group of equal nodes, so that git can merge the copy in the facts folder."""
    by_entry: defaultdict[NodeEntry, list[str]] = defaultdict(list)
    by_settings: defaultdict[str, list[str]] = defaultdict(list)
    by_fabrics: defaultdict[tuple[Fabric | None, ...], list[str]] = defaultdict(list)
    for name, entry in sorted(record.nodes.items()):
        if entry.facts and fabrics_of(entry.facts):
            by_fabrics[tuple(gpu.fabric for gpu in entry.facts.gpus)].append(name)
            entry = replace(entry, facts=without_fabric(entry.facts))
        by_entry[_with_host(entry, "") if entry.role.host else entry].append(name)
    for name, key in record.made_with.items():
        by_settings[key].append(name)
    settings = {key: record.settings[key] for key in sorted({record.last_settings, *by_settings})}
    made_with = {key: hostlist.fold(names) for key, names in sorted(by_settings.items())}
    head = _StoredRecord(
        note=NOTE,
        format=FORMAT,
        cluster=record.cluster,
        last_settings=record.last_settings,
        settings_revision=record.settings_revision,
        earlier_settings=record.earlier_settings,
        settings=settings,
        made_with=made_with,
        slurm_files=record.slurm_files,
        kept_lines=record.kept_lines,
        part_of=record.part_of,
        controllers=record.controllers,
        hosts={name: entry.role.host for name, entry in sorted(record.nodes.items()) if entry.role.host},
        racks=[_StoredRack(hostlist.fold(names), fabrics) for fabrics, names in by_fabrics.items()],
        groups=[],
    )
    groups = (
        _StoredGroup(
            hostlist.fold(names), entry.revision, msgspec.to_builtins(entry.facts), entry.role, entry.superseded
        )
        for entry, names in by_entry.items()
    )
    lines = b",\n".join(map(msgspec.json.encode, groups)).decode()
    return f"{msgspec.json.encode(head).decode().removesuffix(']}')}\n{lines}\n]}}\n"


def decode(text: str, source: str) -> InstallRecord:
    """Read a record, checking it like any other input. `source` names the file in messages."""
    try:
        stored = msgspec.json.decode(text.removeprefix("\ufeff"), type=_StoredRecord)
        if stored.format > FORMAT:
            raise ValueError(f"its format {stored.format} is newer than this gresgen reads")
        record = InstallRecord(
            last_settings=stored.last_settings,
            settings_revision=stored.settings_revision,
            earlier_settings=stored.earlier_settings,
            settings=stored.settings,
            cluster=stored.cluster,
            slurm_files=stored.slurm_files,
            kept_lines=stored.kept_lines,
            part_of=stored.part_of and codec.check_node_name(stored.part_of),
            controllers=tuple(map(codec.check_node_name, stored.controllers)),
        )
        for key, listed in stored.made_with.items():
            names = hostlist.expand(listed, hostlist.MAX_NAMES - len(record.made_with))
            record.made_with.update(dict.fromkeys(names, key))
        for group in stored.groups:
            names = hostlist.expand(group.nodes, hostlist.MAX_NAMES - len(record.nodes))
            entry = NodeEntry(group.revision, _stored_facts(group, source), group.role, group.superseded)
            record.nodes.update(dict.fromkeys(map(codec.check_node_name, names), entry))
        for name in stored.hosts.keys() & record.nodes.keys():
            record.nodes[name] = _with_host(record.nodes[name], stored.hosts[name])
        _add_fabrics(record.nodes, stored.racks)
        hostlist.expand(stored.kept_lines.left_out if stored.kept_lines else "")
        if not {stored.last_settings, *stored.made_with} <= stored.settings.keys():
            raise ValueError("it lacks the settings that it names")
    except (msgspec.DecodeError, ValueError, RecursionError, GresgenError) as error:
        raise GresgenError(printable(f"{source} is damaged: {error}")) from error
    return record


def _with_host(entry: NodeEntry, host: str) -> NodeEntry:
    return replace(entry, role=replace(entry.role, host=host))


def _add_fabrics(entries: dict[str, NodeEntry], racks: list[_StoredRack]) -> None:
    budget = len(entries)
    for rack in racks:
        names = hostlist.expand(rack.nodes, budget)
        budget -= len(names)
        for name in names:
            entry = entries.get(name)
            if entry is None or entry.facts is None or len(entry.facts.gpus) != len(rack.fabrics):
                raise ValueError(f"it lacks the GPUs of {name}, which it puts in a rack")
            entries[name] = replace(entry, facts=with_fabrics(entry.facts, rack.fabrics))


def _stored_facts(group: _StoredGroup, source: str) -> Facts | None:
    return None if group.facts is None else replace(codec.decode(json.dumps(group.facts), source), driver=None)
