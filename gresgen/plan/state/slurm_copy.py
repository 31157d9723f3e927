"""The Slurm files that the hosts have. Hosts with equal files share one copy, so each is judged once."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from gresgen.cluster.offer import Registration
from gresgen.cluster.slurm_conf import NodeLine, SlurmConf
from gresgen.cluster.topology import CONF, YAML
from gresgen.cluster.view import ClusterView, OrderSources, SlurmFiles
from gresgen.common.content import to_bytes
from gresgen.common.ownership import is_ours
from gresgen.formats.openers import MemoryOpener
from gresgen.formats.sources import Source
from gresgen.normalize.model import Fleet

# A node line that stands in for nodes.conf, to learn whether that is included and what it inherits there.
_PLACEHOLDER = "gresgen-placeholder"


@dataclass(frozen=True, eq=False)
class SlurmCopy:
    """One set of files, by path."""

    folder: str
    # None where the role does not install nodes.conf.
    nodes_path: str | None
    texts: Mapping[str, str]
    # For each other path that leads to gres.conf or nodes.conf, the path that it leads to.
    links: Mapping[str, str] = field(default_factory=dict)
    # A plan asks for the same variants several times, and each is read once.
    _variants: dict[object, "SlurmCopy"] = field(default_factory=dict)

    @property
    def gres_path(self) -> str:
        return f"{self.folder}/gres.conf"

    @property
    def topology_path(self) -> str | None:
        """The topology file that Slurm reads."""
        return next(filter(self.texts.__contains__, (f"{self.folder}/{name}" for name in (YAML, CONF))), None)

    @functools.cached_property
    def has_slurm_conf(self) -> bool:
        return f"{self.folder}/slurm.conf" in self.texts

    def is_foreign(self, path: str | None) -> bool:
        """Whether there is such a file, and gresgen did not write it."""
        return path in self.texts and not is_ours(to_bytes(self.texts[path or ""][:1024]))

    @functools.cached_property
    def is_ours(self) -> bool:
        return (
            self.gres_path in self.texts
            and not self.is_foreign(self.gres_path)
            and not self.is_foreign(self.nodes_path)
        )

    def with_texts(self, changed: Mapping[str, str | None]) -> "SlurmCopy":
        """These files with some of them changed, added or, where the text is None, gone. If none differs, this copy."""
        changed = {**changed, **{path: changed[target] for path, target in self.links.items() if target in changed}}
        key = frozenset((path, text) for path, text in changed.items() if self.texts.get(path) != text)
        if key and key not in self._variants:
            texts = {path: text for path, text in {**self.texts, **changed}.items() if text is not None}
            self._variants[key] = SlurmCopy(self.folder, self.nodes_path, texts, self.links)
        return self._variants[key] if key else self

    def view(
        self, fleet: Fleet | None, only: Collection[str] | None = None, order_sources: OrderSources | None = None
    ) -> ClusterView:
        """What Slurm makes of these files."""
        opener = MemoryOpener(dict(self.texts), is_complete=True)
        paths = (self.gres_path, f"{self.folder}/slurm.conf", f"{self.folder}/cgroup.conf", self.nodes_path)
        gres, main, cgroup, nodes = (opener.read(path) if path and path in self.texts else None for path in paths)
        if main:
            # Beside a slurm.conf, a missing file says that nothing is set.
            gres, cgroup = gres or Source(paths[0], ""), cgroup or Source(paths[2], "")
        files = SlurmFiles(gres, main, cgroup, nodes)
        return ClusterView(files, fleet, opener=opener, assume_confined=False, only=only, order_sources=order_sources)

    @functools.cached_property
    def parsed(self) -> ClusterView:
        """The view without facts."""
        return self.view(None)

    @property
    def slurm_conf(self) -> SlurmConf:
        return self.parsed.slurm_conf

    @property
    def task_prolog(self) -> str:
        return self.slurm_conf.value("taskprolog")

    @property
    def is_configless(self) -> bool:
        return "enable_configless" in self.slurm_conf.value("slurmctldparameters").lower()

    @property
    def cluster_name(self) -> str:
        return self.slurm_conf.value("clustername").lower()

    def gres_lines_of(self, node: str) -> list[dict[str, str]]:
        """The keys and values of the lines in gres.conf that this node reads."""
        return [line.entry.pairs for line in self.parsed.gres_conf.lines_for(node)]

    def has_stable_paths(self, node: str) -> bool:
        """Whether the node's lines name the links that only our boot program makes."""
        return any(line.entry.has_stable_paths for line in self.parsed.gres_conf.lines_for(node))

    def lines_of(self, node: str) -> object:
        """Equal for two copies if this node's slurmd makes the same of both."""
        return self.gres_lines_of(node), self.registration(node), self.task_prolog

    def registration(self, node: str) -> Registration | None:
        """What a node's line makes it register with; None if it has no line."""
        conf = self.slurm_conf
        return Registration.of(conf.node_lines[conf.line_of[node]]) if node in conf.line_of else None

    @functools.cached_property
    def nodes_conf_lines(self) -> list[NodeLine]:
        """The lines of nodes.conf itself, without the defaults that slurm.conf gives them."""
        if self.nodes_path not in self.texts:
            return []
        opener = MemoryOpener(dict(self.texts))
        return ClusterView(SlurmFiles(nodes=opener.read(self.nodes_path or "")), opener=opener).slurm_conf.node_lines

    @functools.cached_property
    def _without_nodes_conf(self) -> "SlurmCopy":
        return self.with_texts({self.nodes_path: f"NodeName={_PLACEHOLDER}\n"} if self.nodes_path else {})

    @property
    def includes_nodes_conf(self) -> bool:
        return self.has_slurm_conf and _PLACEHOLDER in self._without_nodes_conf.slurm_conf.line_of

    @property
    def inherited_parameters(self) -> dict[str, str]:
        """What slurm.conf's NodeName=DEFAULT lines give to the lines of nodes.conf."""
        conf = self._without_nodes_conf.slurm_conf
        return conf.node_lines[conf.line_of[_PLACEHOLDER]].spec.pairs if self.includes_nodes_conf else {}

    @functools.cached_property
    def site_nodes(self) -> set[str]:
        """The nodes whose lines stand outside nodes.conf."""
        return self._without_nodes_conf.slurm_conf.line_of.keys() - {_PLACEHOLDER}
