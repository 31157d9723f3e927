"""Checked settings, and what they come to for each node."""

import os
import posixpath
from collections import defaultdict
from typing import Any

import msgspec

from gresgen.common.compute_modes import THREAD_EXCLUSIVE, is_thread_exclusive
from gresgen.common.slurm_releases import OLDEST_WRITTEN, are_block_sizes
from gresgen.errors import GresgenError
from gresgen.settings import node_parameters
from gresgen.settings.schema import DEFAULT_PROGRAMS_FOLDER, NodeSettings, Settings, SlurmSettings
from gresgen.util import hostlist
from gresgen.util.files import StrPath
from gresgen.util.validation import FieldPath, InvalidField, NodeName, explain

HEADINGS = {
    "slurm", "torque", "lsf", "lint", "types", "driver_options", "overrides", "withhold", "adopted_files", "mig_layout"
}  # fmt: skip
CLUSTER_WIDE = {"gres_conf", "topology", "topology_file", "block_sizes"}
_ONLY_AT_THE_TOP = set(Settings.__struct_fields__).difference(NodeSettings.__struct_fields__)
_SET_AT_THE_TOP = "it holds for the whole cluster; set it at the top"
GPU_GRES = {"gpu", "shard", "mps"}


class Site:
    """A site's checked settings. `data` is their mapping; `source` and `lines` say where it stands, for messages."""

    def __init__(self, data: Any = None, source: str = "settings", lines: dict[FieldPath, int] | None = None) -> None:
        self.source, self.lines, self.is_file = source, lines or {}, lines is not None
        self._overrides_of: defaultdict[str, list[int]] = defaultdict(list)
        # For each node that an override gives a `like`, its lender: the node that `like` names.
        self.lender_of: dict[str, str] = {}
        self._resolved: dict[tuple[int, ...], NodeSettings] = {}
        try:
            self.data = _prepared((), {} if data is None else data)
            self.settings = _convert(self.data)
            self._index_overrides()
        except InvalidField as error:
            raise self.error(error) from error
        # The top level and each override, as they are written.
        self.sections = (self.settings, *self.settings.overrides)
        self._adopted = frozenset(self.settings.adopted_files)
        folder = os.path.dirname(source) if lines else ""
        self.templates = self.settings.templates and os.path.join(folder, self.settings.templates)
        if self.templates and not os.path.isdir(self.templates):
            raise self.error(InvalidField(["templates"], f"{self.templates} is not a folder"))

    @classmethod
    def read(cls, path: StrPath) -> "Site":
        from gresgen.settings.document import read_yaml

        data, lines = read_yaml(path)
        return cls(data, os.fspath(path), lines)

    def error(self, invalid: InvalidField) -> GresgenError:
        known = (invalid.path[:length] for length in range(len(invalid.path), -1, -1))
        line = next((f":{self.lines[path]}" for path in known if path in self.lines), "")
        return GresgenError(f"{self.source}{line}: {invalid}")

    def for_node(self, name: str) -> NodeSettings:
        """The settings with the node's overrides applied. Nodes under the same overrides get the same object."""
        chain = tuple(self._overrides_of.get(name, ()))
        if chain not in self._resolved:
            merged = self.data
            for index in chain:
                merged = _merge(merged, self.data["overrides"][index])
            own = {key: merged[key] for key in NodeSettings.__struct_fields__ if key in merged}
            self._resolved[chain] = msgspec.convert(own, NodeSettings)
        return self._resolved[chain]

    def overrides_of(self, name: str) -> list[int]:
        """The positions of the overrides that name this node. Later ones win."""
        return self._overrides_of.get(name, [])

    @property
    def has_nodes_conf(self) -> bool:
        """Whether gresgen writes any node's line. If not, a file that is called nodes.conf is the site's."""
        said = (override.get("slurm", {}).get("node_lines") for override in self.data.get("overrides", ()))
        return self.settings.slurm.node_lines == "gresgen" or "gresgen" in said

    @property
    def has_other_tool(self) -> bool:
        """Whether a tool of the site's writes gres.conf and the node lines, from gresgen's data."""
        return self.settings.slurm.gres_conf == "site"

    def placed(self, default_path: str) -> str:
        """Where a node's file goes. The setting programs_folder moves those that are in the default one."""
        below = default_path.removeprefix(f"{DEFAULT_PROGRAMS_FOLDER}/")
        return posixpath.normpath(posixpath.join(self.settings.programs_folder, below))

    def is_adopted(self, digest: str) -> bool:
        """Whether the settings were derived from a file with this SHA-256 digest."""
        return f"sha256:{digest}" in self._adopted

    def check_node_parameters(self, slurm_version: str) -> None:
        """Raise GresgenError if this Slurm release exits on one of them. Reading them knew no release."""
        try:
            node_parameters.check_values(self.settings, slurm_version)
        except InvalidField as error:
            raise self.error(error) from error

    def is_overridden(self, name: str, key: str) -> bool:
        """Whether an override sets this key for the node."""
        return any(key in self.data["overrides"][index] for index in self.overrides_of(name))

    def asks_for_cores(self, name: str) -> bool:
        """Whether `slurm.cores: true` is written out for the node, and is not just the default."""
        sections = [self.data, *(self.data["overrides"][index] for index in self.overrides_of(name))]
        return self.for_node(name).slurm.cores and any("cores" in section.get("slurm", ()) for section in sections)

    def unused_overrides(self, names: set[str]) -> list[str]:
        """A message for each override that applies to none of the nodes, which is most often a mistake."""
        used = {index for name in names for index in self._overrides_of.get(name, ())}
        unused = (index for index in range(len(self.settings.overrides)) if index not in used)
        cause = "names no node that has facts, so this override does nothing yet. Check the names"
        return [str(self.error(InvalidField(["overrides", index, "nodes"], cause))) for index in unused]

    def _index_overrides(self) -> None:
        budget = hostlist.MAX_NAMES
        for index, override in enumerate(self.settings.overrides):
            try:
                names = hostlist.expand(override.host_list, budget)
            except hostlist.HostlistError as error:
                raise InvalidField(["overrides", index, "nodes"], str(error)) from error
            budget -= len(names)
            node_parameters.check_lists(self.settings, index, names)
            for name in names:
                self._overrides_of[name].append(index)
            if override.like:
                self.lender_of |= dict.fromkeys(_node_names(index, names), override.like)


def _node_names(index: int, names: list[str]) -> list[str]:
    """Check the names of an override with `like`, which become nodes without any facts to vouch for them."""
    try:
        return msgspec.convert(names, list[NodeName])
    except msgspec.ValidationError as failure:
        raise InvalidField(["overrides", index, "nodes"], "with `like`, each name must be a host name") from failure


def _convert(data: Any) -> Settings:
    try:
        settings = msgspec.convert(data, Settings)
    except msgspec.ValidationError as failure:
        raise explain(data, Settings, failure) from failure
    _check_slurm(("slurm",), settings.slurm)
    for index, override in enumerate(settings.overrides):
        _check_slurm(("overrides", index, "slurm"), override.slurm)
        for key in CLUSTER_WIDE.intersection(data["overrides"][index].get("slurm", ())):
            raise InvalidField(["overrides", index, "slurm", key], _SET_AT_THE_TOP)
    node_parameters.check_values(settings, None)
    return settings


def _prepared(path: FieldPath, section: Any) -> Any:
    """A copy with YAML's guesses undone, since Ansible has made them before we see the values."""
    if not isinstance(section, dict):
        return section
    # A heading with all its lines commented out is null.
    section = {key: value for key, value in section.items() if value is not None or key not in HEADINGS}
    slurm = section.get("slurm")
    if isinstance(slurm, dict) and isinstance(slurm.get("version"), float):
        section["slurm"] = slurm | {"version": f"{slurm['version']:.2f}"}
    if section.get("nvlink_bandwidth") is False:
        section["nvlink_bandwidth"] = "off"
    modes = section.get("compute_mode")
    if any(map(is_thread_exclusive, modes.values() if isinstance(modes, dict) else [modes])):
        raise InvalidField([*path, "compute_mode"], THREAD_EXCLUSIVE)
    for key in section.keys() & _ONLY_AT_THE_TOP if path else ():
        raise InvalidField([*path, key], _SET_AT_THE_TOP)
    if not path and isinstance(section.get("overrides"), list):
        section["overrides"] = [_prepared(("overrides", i), entry) for i, entry in enumerate(section["overrides"])]
    return section


def _check_slurm(path: FieldPath, slurm: SlurmSettings) -> None:
    if slurm.version and slurm.version < OLDEST_WRITTEN:
        raise InvalidField([*path, "version"], f"the oldest Slurm that gresgen writes for is {OLDEST_WRITTEN}")
    if not are_block_sizes(slurm.block_sizes):
        raise InvalidField([*path, "block_sizes"], "each size must be the first times a power of two, as in [18, 36]")
    for key, sharing in (("shards", slurm.shards), ("mps", slurm.mps)):
        if sharing and [sharing.per_gpu, sharing.memory_mib, sharing.total].count(None) != 2:
            raise InvalidField([*path, key], "give one of per_gpu, memory_mib and total")
    for index, gres in enumerate(slurm.gres):
        if gres.name.lower() in GPU_GRES:
            raise InvalidField([*path, "gres", index, "name"], f"gresgen writes {gres.name} from the facts")
        if (gres.count is None) == (gres.file is None):
            raise InvalidField([*path, "gres", index], "give one of count and file")
        try:
            hostlist.expand(gres.file or "", limit=1024)
        except hostlist.HostlistError as error:
            raise InvalidField([*path, "gres", index, "file"], str(error)) from error


def _merge(base: dict[str, Any], override: dict[str, Any], is_deep: bool = True) -> dict[str, Any]:
    """Merge an override into the settings. Its keys come first, so that its patterns are tried first."""
    merged = override | {key: value for key, value in base.items() if key not in override}
    for key, value in override.items() if is_deep else ():
        # The ways to count shares exclude each other, so such a mapping is replaced whole. So is one pattern's layout.
        if isinstance(value, dict) and isinstance(base.get(key), dict) and key not in ("shards", "mps"):
            merged[key] = _merge(base[key], value, is_deep=key != "mig_layout")
    return merged
