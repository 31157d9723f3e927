"""Read one cluster's Slurm files, and say what Slurm makes of them for each class of equal nodes."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from gresgen.cluster.gres_conf import GresConf, GresLine
from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.slurm_conf import NodeLine, SlurmConf
from gresgen.common.order_scripts import has_mixed_models, is_our_prolog, sets_pci_order
from gresgen.common.slurm_releases import FleetReleases
from gresgen.errors import GresgenError
from gresgen.formats.lists import Expander
from gresgen.formats.openers import DiskOpener, Opener
from gresgen.formats.problems import Problems
from gresgen.formats.slurm import StatementReader
from gresgen.formats.sources import Source
from gresgen.util.host_names import pair_spellings

if TYPE_CHECKING:
    from gresgen.cluster.hardware import ActualHardware
    from gresgen.normalize.model import Fleet, Hardware

MAX_LINES_OF_CLASSES = 5_000_000


class SlurmFiles(NamedTuple):
    """One cluster's files. nodes.conf is read by itself only where there is no slurm.conf."""

    gres: Source | None = None
    slurm: Source | None = None
    cgroup: Source | None = None
    nodes: Source | None = None


class OrderSources(NamedTuple):
    """What only the hosts know of how jobs get CUDA_DEVICE_ORDER=PCI_BUS_ID."""

    # None if only some jobs inherit it, as from a script that only some hosts have.
    login_sets_order: bool | None
    # Given a node's name and a TaskProlog's path.
    prolog_sets_order: Callable[[str, str], bool]


class EqualNodes(NamedTuple):
    """Nodes with the same node line, lines in gres.conf, hardware, and order in their jobs."""

    names: list[str]
    line: NodeLine | None
    lines: list[GresLine]
    hardware: "Hardware | None"
    # As in JobEnvironment. It is None, too, where all cards are of one model, so that it does not matter.
    in_pci_order: bool | None

    def apart_from_minors(self) -> Hashable:
        """The hardware's family, and the lines with each GPU's index in place of its file. None without facts."""
        if self.hardware is None:
            return None
        index_of = {gpu.kernel_path: gpu.index for gpu in self.hardware.gpus}
        lines = [
            (for_all_nodes, entry.apart_from_files, *map(index_of.get, entry.paths, entry.paths))
            for _, entry, for_all_nodes in self.lines
        ]
        lacks_minors = None in index_of
        return self.hardware.family, lacks_minors, self.in_pci_order, self.line and id(self.line.spec), *lines


class ClusterView:
    """The parsed files, the `problems` of reading them, and node_classes().

    `slurm_version` overrides the fleet's versions. `assume_confined` holds where neither the files nor a node's
    settings say that jobs see only their own devices. `ignored` are the ids of problems to leave out. With
    `only`, node_classes() is about those nodes alone. Without `order_sources`, the TaskProlog is read like the files.
    """

    def __init__(
        self,
        files: SlurmFiles,
        fleet: "Fleet | None" = None,
        *,
        opener: Opener | None = None,
        slurm_version: str | None = None,
        assume_confined: bool | None = None,
        ignored: Collection[str] = (),
        only: Collection[str] | None = None,
        order_sources: OrderSources | None = None,
    ) -> None:
        self.files, self.fleet, self.opener = files, fleet, opener or DiskOpener()
        self.only, self.order_sources = only, order_sources
        # For a node whose facts go by its full or its short name, that name. See match_host_names().
        self.name_in_facts: dict[str, str] = {}
        self._forced_version, self._assume_confined = slurm_version, assume_confined
        self._releases = releases_to_judge(fleet, slurm_version)
        self.newest_release = self._releases.of_node(self._releases.newest)
        # Every daemon reads the files, so the oldest decides what they may hold.
        self.oldest_release = self._releases.of_node(self._releases.oldest)
        version = self.oldest_release.slurmd
        # Those of a gres.conf that no daemon reads are kept apart.
        self.problems, self.unread_problems = Problems(ignored), Problems(ignored)
        hosts = Expander("nodes", slurm_version=version)
        main, cgroup, gres = (StatementReader(self.problems, version, self.opener) for _ in range(3))
        self.slurm_conf = SlurmConf(self._releases)
        if source := files.slurm or files.nodes:
            self.slurm_conf.read(source, main, hosts)
        cgroup.cluster_name = gres.cluster_name = main.cluster_name
        if files.cgroup:
            self.slurm_conf.read_cgroup(files.cgroup, cgroup)
        # Without GresTypes, slurmd does not read gres.conf.
        self.reads_gres_conf = self.slurm_conf.gres_types() != []
        gres.problems = self.problems if self.reads_gres_conf else self.unread_problems
        self.gres_conf = GresConf(files.gres or Source("gres.conf", ""), gres, hosts)
        self.gres_types = self.slurm_conf.gres_types() or []
        # The files that were read, with those that they include.
        self.slurm_sources = main.sources
        self.sources = main.sources + cgroup.sources + (gres.sources if files.gres else [])

    def under_release(self, version: str, only: Collection[str]) -> "ClusterView":
        """The same files as another release of Slurm reads them, for some of the nodes."""
        return ClusterView(
            self.files,
            self.fleet,
            opener=self.opener,
            slurm_version=version,
            assume_confined=self._assume_confined,
            only=only,
            order_sources=self.order_sources,
        )

    def match_host_names(self) -> None:
        """Let the facts of g1 stand for a node g1.example.org, and the other way round."""
        if self.fleet:
            in_gres_conf = (names for names, _ in self.gres_conf.blocks.values())
            listed = [self.slurm_conf.line_of, *(() if self.slurm_conf.lists_all_nodes() else in_gres_conf)]
            self.name_in_facts = pair_spellings((name for names in listed for name in names), self.fleet.nodes)

    def node_classes(self) -> Iterator[tuple[list[str], SlurmNodeView, "ActualHardware | None"]]:
        """Yield each class's names, merged view and hardware, even where a daemon would exit; lint tells that."""
        for nodes in self._equal_nodes():
            node = self.merged(nodes)
            yield nodes.names, node, node.hardware

    def alike_but_for_minors(self) -> list[list[EqualNodes]]:
        """Group the classes that differ only in their GPUs' minors, and in the File= values that follow from them."""
        groups: defaultdict[Hashable, list[EqualNodes]] = defaultdict(list)
        for number, nodes in enumerate(self._equal_nodes()):
            groups[nodes.apart_from_minors() or number].append(nodes)
        return list(groups.values())

    def merged(self, nodes: EqualNodes) -> SlurmNodeView:
        """What slurmd and the controller make of one class."""
        _, line, lines, hardware, in_pci_order = nodes
        release, actual = self._releases.of_node(self._version_of(hardware)), None
        if hardware:
            # Imported late, since lint without facts must start fast.
            from gresgen.cluster.hardware import ActualHardware

            actual = ActualHardware(hardware, self.slurm_conf, line, release)
        confined = self.slurm_conf.confines_jobs()
        if confined is None:
            confined = True if hardware and hardware.settings.slurm.is_constrained else self._assume_confined
        return SlurmNodeView(self.gres_conf, self.slurm_conf, lines, line, release, actual, confined, in_pci_order)

    def _equal_nodes(self) -> Iterator[EqualNodes]:
        gres_conf, slurm_conf = self.gres_conf, self.slurm_conf
        budget = MAX_LINES_OF_CLASSES
        for names, position, blocks, hardware in self._group_nodes():
            numbers = sorted([*gres_conf.common, *(n for block in blocks for n in gres_conf.blocks[block][1])])
            budget -= len(numbers)
            if budget < 0:
                limit = f"{MAX_LINES_OF_CLASSES:,} lines in all classes of nodes"
                raise GresgenError(f"{gres_conf.start}: more than the limit of {limit}")
            lines = [gres_conf.lines[number] for number in numbers] if self.reads_gres_conf else []
            line = None if position is None else slurm_conf.node_lines[position]
            for in_pci_order, alike in self._by_order_in_jobs(names, hardware).items():
                yield EqualNodes(alike, line, lines, hardware, in_pci_order)

    def _by_order_in_jobs(self, names: list[str], hardware: "Hardware | None") -> dict[bool | None, list[str]]:
        """Group nodes by whether their jobs get CUDA_DEVICE_ORDER=PCI_BUS_ID."""
        prolog, sources = self.slurm_conf.value("taskprolog"), self.order_sources
        if hardware and not has_mixed_models(hardware.gpus):
            return {None: names}
        if not self.slurm_conf.is_main_config or (sources and sources.login_sets_order):
            return {True: names}
        if not sources:
            # A prolog that cannot be read gets the benefit of the doubt, as a slurm.conf that was not given does.
            return {self.prolog_sets_order is not False: names}
        if not (prolog and names):
            return {sources.login_sets_order: names}
        grouped: dict[bool | None, list[str]] = {}
        for name in names:
            grouped.setdefault(sources.prolog_sets_order(name, prolog) or sources.login_sets_order, []).append(name)
        return grouped

    @functools.cached_property
    def prolog_sets_order(self) -> bool | None:
        """Whether there is a TaskProlog that sets CUDA_DEVICE_ORDER=PCI_BUS_ID; None if it cannot be read."""
        prolog = self.slurm_conf.value("taskprolog")
        if not prolog or is_our_prolog(prolog):
            return bool(prolog)
        path = self.opener.locate(prolog, os.path.dirname(self.slurm_sources[0].path), set())
        try:
            return sets_pci_order(self.opener.read(path).text) if path else None
        except GresgenError:
            return None

    def _version_of(self, hardware: "Hardware | None") -> str | None:
        if self._forced_version or not self.fleet:
            return self._forced_version
        return hardware.slurm_version if hardware else self.fleet.site.settings.slurm.version

    def _group_nodes(self) -> Iterator[tuple[list[str], int | None, list[str], "Hardware | None"]]:
        """Group the nodes that share a node line (by position), NodeName= lists in gres.conf, and hardware."""
        # A number stands for each set of lists, so that a node in many lists costs no more than its mentions.
        chain_of: dict[str, int] = {}
        chains: dict[tuple[int, str], int] = {}
        for listed, (names, _) in self.gres_conf.blocks.items():
            for name in names if len(names) == 1 else dict.fromkeys(names):
                chain_of[name] = chains.setdefault((chain_of.get(name, 0), listed), len(chains) + 1)
        known, line_of = self.fleet.nodes if self.fleet else {}, self.slurm_conf.line_of
        everyone: dict[str, object] = dict(line_of)
        if not self.slurm_conf.lists_all_nodes():
            everyone |= chain_of
            if self.gres_conf.common or self.gres_conf.autodetect:
                paired = set(self.name_in_facts.values())
                everyone |= {name: None for name, node in known.items() if node.hardware.gpus and name not in paired}
        grouped: defaultdict[tuple[int | None, int, Hardware | None], list[str]] = defaultdict(list)
        for name in everyone if self.only is None else [name for name in self.only if name in everyone]:
            node = known.get(self.name_in_facts.get(name, name))
            grouped[line_of.get(name), chain_of.get(name, 0), node.hardware if node else None].append(name)
        steps = list(chains)
        for (position, chain, hardware), names in (grouped if everyone else {(None, 0, None): []}).items():
            yield names, position, list(_lists_in(chain, steps)), hardware


def _lists_in(chain: int, steps: list[tuple[int, str]]) -> Iterator[str]:
    while chain:
        chain, listed = steps[chain - 1]
        yield listed


def releases_to_judge(fleet: "Fleet | None", slurm_version: str | None) -> FleetReleases:
    """The releases to judge by: the one that is asked for, or else the fleet's."""
    return fleet.slurm_releases if fleet and not slurm_version else FleetReleases.among([slurm_version])
