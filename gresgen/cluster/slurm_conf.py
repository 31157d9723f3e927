"""The parts of slurm.conf and cgroup.conf that bear on GRES."""

from typing import NamedTuple

from gresgen.common.gres_values import GresRequest, gres_requests
from gresgen.common.node_cores import COUNT_KEYS, NodeLineTopology, line_topology
from gresgen.common.slurm_releases import FleetReleases
from gresgen.formats import slurm as syntax
from gresgen.formats.lists import Expander
from gresgen.formats.problems import clip
from gresgen.formats.slurm_keys import CGROUP_CONF, SECTION_OF_LINE, SLURM_CONF
from gresgen.formats.slurm_node_line import (
    LIST_KEYS,
    count_mismatch,
    number_of,
    read_parameters,
    values_by_node,
)
from gresgen.formats.sources import Source, SourceLocation
from gresgen.util.hostlist import HostlistError

YES = ("yes", "true", "up", "1")


class NodeSpec(NamedTuple):
    """What a node line says, apart from its names."""

    topology: NodeLineTopology
    requests: tuple[GresRequest, ...]
    cloud: bool
    parameters: str
    restricted_cores: int
    # Every value by its lower-case key, with those of DEFAULT lines.
    pairs: dict[str, str]

    @property
    def written_cpus(self) -> int:
        """CPUs=, or 0 if the line has none."""
        return _number(self.pairs, "cpus") or _number(self.pairs, "procs")

    @property
    def cpus(self) -> int:
        """The CPUs that jobs can get. A line may count cores or sockets in place of threads; Slurm resets any other."""
        written, topology = self.written_cpus, self.topology
        return written if written in (topology.sockets, topology.cores) else topology.cpus

    @property
    def real_memory(self) -> int:
        """RealMemory in MiB, or 0 if the line has none."""
        return _number(self.pairs, "realmemory")

    @property
    def features(self) -> list[str]:
        return self.pairs.get("features", self.pairs.get("feature", "")).split(",")


class NodeLine(NamedTuple):
    place: SourceLocation
    names: list[str]
    spec: NodeSpec

    def lists_by_node(self) -> dict[str, dict[str, str]]:
        """For each key of the line that takes a list, such as NodeAddr, the value of each node."""
        pairs = self.spec.pairs
        return {key: values_by_node(key, pairs[key], self.names) for key in LIST_KEYS if key in pairs}


class SlurmConf:
    """slurm.conf and cgroup.conf. Only if `is_main_config` does a missing key have Slurm's default."""

    def __init__(self, releases: FleetReleases) -> None:
        self._releases = releases
        self.settings: dict[str, syntax.Statement] = {}
        self.cgroup: dict[str, syntax.Statement] | None = None
        self.node_lines: list[NodeLine] = []
        # Every line that is no node line. `settings` has only the last of each key.
        self.other_lines: list[syntax.Statement] = []
        self.line_of: dict[str, int] = {}
        self.is_main_config = False
        self.parsed_fully = True
        self._defaults: dict[str, str] = {}
        self._specs: dict[str, tuple[NodeSpec, tuple[syntax.Flaw, ...]]] = {}

    def read(self, source: Source, reader: syntax.StatementReader, hosts: Expander) -> None:
        for statement in reader.statements(source):
            if statement.key.lower() == "nodename":
                self._add_nodes(statement, reader, hosts)
            else:
                self.other_lines.append(statement)
                _store(self.settings, statement, reader)
                if statement.key.lower() == "clustername":
                    reader.cluster_name = statement.value.lower()
        self._check_keys(SLURM_CONF, self.other_lines, reader)
        self.parsed_fully = reader.parsed_fully
        self.is_main_config = self.parsed_fully and bool(self.value("slurmctldhost") or self.value("controlmachine"))

    def read_cgroup(self, source: Source, reader: syntax.StatementReader) -> None:
        statements = list(reader.statements(source))
        self.cgroup = {statement.key.lower(): statement for statement in statements}
        self._check_keys(CGROUP_CONF, statements, reader)

    def value(self, key: str) -> str:
        return self.settings[key].value if key in self.settings else ""

    def words_of(self, key: str) -> set[str]:
        """The items of a setting that is a list, in lower case."""
        return set(self.value(key).lower().split(",")) - {""}

    def lines_with(self, *keys: str) -> list[syntax.Statement]:
        """The lines that start with one of these lower-case keys."""
        return [statement for statement in self.other_lines if statement.key.lower() in keys]

    def gres_types(self) -> list[str] | None:
        """The names in GresTypes; None if they may stand in a file that was not read."""
        if "grestypes" not in self.settings and not self.is_main_config:
            return None
        return [name for name in self.value("grestypes").split(",") if name]

    def gpu_node_lines(self) -> list[NodeLine]:
        return [line for line in self.node_lines if any(each.name.lower() == "gpu" for each in line.spec.requests)]

    def gpu_nodes(self) -> list[str]:
        return [name for line in self.gpu_node_lines() for name in line.names]

    def select_type(self, version: str) -> str:
        """SelectType, or this release's default; empty if it may stand in a file that was not read."""
        default = "select/linear" if version < "23.11" else "select/cons_tres"
        return self.value("selecttype") or (default if self.is_main_config else "")

    def asks_constraint(self) -> bool:
        statement = (self.cgroup or {}).get("constraindevices")
        return statement is not None and statement.value.lower() in YES

    def has_cgroup_tasks(self) -> bool | None:
        return "cgroup" in self.value("taskplugin") if self.is_main_config or "taskplugin" in self.settings else None

    def confines_jobs(self) -> bool | None:
        """Whether a job sees only its own devices; None if the files do not tell."""
        if self.has_cgroup_tasks() is False:
            return False
        return None if self.cgroup is None else self.asks_constraint()

    def lists_all_nodes(self) -> bool:
        """Whether every node has a line here. MaxNodeCount lets nodes join that have none."""
        return self.parsed_fully and bool(self.node_lines) and "maxnodecount" not in self.settings

    def _check_keys(self, section: str, statements: list[syntax.Statement], reader: syntax.StatementReader) -> None:
        if statements:
            # Imported late, since lint of a gres.conf alone must start fast.
            from gresgen.formats.slurm_key_check import KeyCheck

            for place, flaws in KeyCheck(self._releases).flaws_of_lines(section, statements):
                reader.report(place, flaws)

    def _add_nodes(self, statement: syntax.Statement, reader: syntax.StatementReader, hosts: Expander) -> None:
        place, _, listed, rest = statement
        is_default = listed.upper() == "DEFAULT"
        if is_default or rest not in self._specs:
            pairs, flaws = read_parameters(rest, reader.version)
            if is_default:
                reader.report(place, flaws)
                self._defaults |= pairs
                self._specs.clear()
                return
            self._specs[rest] = _spec(self._defaults | pairs), flaws
        spec, flaws = self._specs[rest]
        reader.report(place, flaws)
        try:
            names = hosts.expand(listed, place)
        except HostlistError as error:
            reader.problems.add("node-list-invalid", place, f"NodeName={clip(listed)}: {error}")
            reader.parsed_fully = False
            return
        for key in LIST_KEYS:
            if key in spec.pairs and (mismatch := count_mismatch(key, spec.pairs[key], len(names))):
                reader.problems.add("node-value-count", place, mismatch)
        position = len(self.node_lines)
        self.node_lines.append(NodeLine(place, names, spec))
        # One name is enough, and keeps a long list that is repeated on many lines cheap.
        if repeated := next((name for name in names if name in self.line_of), None):
            first = self.node_lines[self.line_of[repeated]].place
            reader.problems.add("node-defined-twice", place, f"{repeated} is also defined at {first}")
            reader.parsed_fully = False
            return
        known = len(self.line_of)
        self.line_of.update(dict.fromkeys(names, position))
        if len(self.line_of) - known < len(names):
            reader.problems.add("node-defined-twice", place, f"NodeName={clip(listed)} names a node twice")


def _store(settings: dict[str, syntax.Statement], statement: syntax.Statement, reader: syntax.StatementReader) -> None:
    key = statement.key.lower()
    if key == "grestypes" and key in settings and settings[key].value != statement.value:
        message = f"{statement.key} replaces the one at {settings[key].place}"
        reader.problems.add("key-repeated", statement.place, message)
    if key not in SECTION_OF_LINE:
        settings[key] = statement


def _number(pairs: dict[str, str], key: str) -> int:
    return (number_of(key, pairs[key]) or 0) if key in pairs else 0


def _spec(pairs: dict[str, str]) -> NodeSpec:
    cloud = "cloud" in pairs.get("state", "").lower()
    return NodeSpec(
        line_topology([_number(pairs, key) for key in COUNT_KEYS]),
        gres_requests(pairs.get("gres", "")),
        cloud,
        pairs.get("parameters", "").lower(),
        _number(pairs, "restrictedcorespergpu"),
        pairs,
    )
