"""All that a run knows before it plans: its hosts under their node names, their Slurm files, records and baselines."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from gresgen.cluster.view import OrderSources
from gresgen.common import gpu_map
from gresgen.common.order_scripts import is_our_prolog
from gresgen.facts import baseline
from gresgen.facts.network import with_nics_up
from gresgen.facts.schema import Facts, GpuFacts, empty_facts
from gresgen.normalize.mig_layouts import unmet_layouts
from gresgen.plan.state import known_records
from gresgen.plan.state.baselines import Baselines
from gresgen.plan.state.host import Host, PlayHosts, SlurmCluster
from gresgen.plan.state.record import InstallRecord
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.plan.state.slurm_data import SlurmLines
from gresgen.protocol import Survey
from gresgen.settings.site import Site


@dataclass(frozen=True, kw_only=True)
class KnownFleet:
    site: Site
    play: PlayHosts
    # The hosts that answered, by node name.
    hosts: Mapping[str, Host]
    slurm: SlurmCluster
    baselines: Baselines
    # The record of the Slurm files that speak for the cluster, and those with the latest settings.
    record: InstallRecord
    last_runs: Sequence[InstallRecord] = ()
    # Whether the nodes outside the run may have newer lines than it knows of. They then keep them.
    is_partial: bool = False
    # The folder from which another role may install the files, and the record in it.
    output_folder: str | None
    output_record: InstallRecord
    # The lines that the last play gave to the site's own tool.
    approved: SlurmLines | None = None
    # Finds the text of a surveyed file by its digest.
    text_of: Callable[[str], str]
    warnings: tuple[str, ...]

    @cached_property
    def inspected(self) -> dict[str, Host]:
        return {name: host for name, host in self.hosts.items() if host.is_inspected}

    @cached_property
    def stateless(self) -> set[str]:
        """The hosts on which nothing outlives a boot. The setting `image` has the last word."""
        said = ((name, host, self.site.for_node(name).image) for name, host in self.inspected.items())
        return {name for name, host, image in said if (host.before.volatile_root if image is None else image)}

    @cached_property
    def controllers(self) -> list[Host]:
        by_name = {host.name: host for host in self.hosts.values() if host.slurm.is_controller}
        return [by_name[name] for name in self.slurm.controllers]

    @cached_property
    def hosts_by_copy(self) -> dict[SlurmCopy, list[Host]]:
        """The hosts that have each copy as their own."""
        hosts: defaultdict[SlurmCopy, list[Host]] = defaultdict(list)
        for host in self.hosts.values():
            if host.slurm.own_copy:
                hosts[host.slurm.own_copy].append(host)
        return dict(hosts)

    @property
    def reference(self) -> SlurmCopy:
        return self.slurm.reference

    @cached_property
    def recorded_controllers(self) -> list[str]:
        entries = self.baselines.entries
        in_parts = {name for host in self.hosts.values() for name in host.record.controllers if name not in entries}
        return sorted(
            in_parts.union(name for name in entries if entries[name].role.is_controller and entries[name].facts)
        )

    @cached_property
    def has_whole_inventory(self) -> bool:
        return self.play.inventory <= {host.name for host in self.hosts.values()}

    @cached_property
    def knows_every_host(self) -> bool:
        """Whether the run has the whole inventory, or the fleet's record from one of its hosts."""
        has_record = any(host.record.nodes and not host.record.part_of for host in self.hosts.values())
        return has_record or self.has_whole_inventory

    @cached_property
    def unvouched(self) -> set[str]:
        """The nodes that keep their installed lines, because what the run knows of them may be older."""
        if not self.is_partial:
            return set()
        names = {*self.baselines.facts, *self.baselines.retired, *self.site.lender_of}
        return names.difference(self.hosts, self.former_names.values())

    @cached_property
    def spank_plugins(self) -> list[str]:
        return sorted({name for host in self.hosts.values() for name in host.before.spank_plugins})

    @cached_property
    def login_sets_order(self) -> bool:
        """Jobs inherit from the host that they are submitted on, which may be any of them."""
        return bool(self.inspected) and all(host.before.login_sets_order for host in self.inspected.values())

    @cached_property
    def _prologs_that_set_order(self) -> set[str]:
        return {path for host in self.hosts.values() for path in host.before.prologs_that_set_order}

    def prolog_sets_order(self, node: str | None, path: str) -> bool:
        """Whether this TaskProlog sets CUDA_DEVICE_ORDER on a node. If that node cannot tell, the others do."""
        host = self.hosts.get(node or "")
        if host and host.slurm.last_read:
            return is_our_prolog(path) or path in host.before.prologs_that_set_order
        return is_our_prolog(path) or path in self._prologs_that_set_order

    @property
    def order_sources(self) -> OrderSources:
        on_some_host = any(host.before.login_sets_order for host in self.inspected.values())
        return OrderSources(self.login_sets_order or (None if on_some_host else False), self.prolog_sets_order)

    def copy_of(self, name: str) -> SlurmCopy:
        """The node's own Slurm files, or the cluster's if this run sees none on it."""
        return (self.hosts[name].slurm.own_copy if name in self.hosts else None) or self.reference

    def reads_own_files(self, name: str) -> bool:
        """Whether a node's slurmd reads a gres.conf on its own host. A guess for one that no play has visited."""
        host, entry = self.hosts.get(name), self.baselines.entries.get(name)
        if host is None:
            return (
                entry.role.has_own_files if entry else name in self.play.inventory and not self.reference.is_configless
            )
        if entry and self.recorded_controllers and not self.slurm.has_slurm_conf:
            return entry.role.has_own_files
        return host.slurm.own_copy is not None

    @cached_property
    def former_names(self) -> dict[str, str]:
        """For a node whose facts are stored under another name, that name."""
        names = {name: self._former_name(host) for name, host in self.hosts.items()}
        return {name: was for name, was in names.items() if was not in self.hosts and was in self.baselines.facts}

    def _former_name(self, host: Host) -> str:
        """The name under which a host was installed. A disk that was copied from another node tells that node's."""
        was = host.record.part_of
        if was in ("", host.node):
            return was or ("" if host.node_is_explicit else host.name)
        entry = self.baselines.entries.get(was)
        in_inventory = (entry and entry.role.host) or was
        if in_inventory in self.play.inventory:
            return was if in_inventory == host.name else ""
        uuids = {gpu.uuid for gpu in host.facts.gpus} if isinstance(host.facts, Facts) else set()
        return was if any(row["uuid"] in uuids for row in self.map_rows(host)) else ""

    def names_given_up(self, held: Collection[str]) -> set[str]:
        """The former names that this run drops. A node that is held back keeps the lines under its former name."""
        return {former for name, former in self.former_names.items() if name not in held}

    def made_from(self, name: str) -> tuple[InstallRecord, Facts | None]:
        """The record that tells of a node's installed lines, and the facts that made them."""
        host = self.hosts.get(name)
        # A stateless host loses its part at each boot.
        record = host.record if host and (host.record.nodes or name not in self.stateless) else self.record
        if record.part_of and known_records.agrees(self.record, self._recorded_sites, record):
            # The fleet's settings also have the lists with a value for each node.
            record = self.record
        entry = record.nodes.get(name)
        return record, entry.facts if entry else self.baselines.facts.get(name)

    @cached_property
    def _recorded_sites(self) -> dict[str, Site]:
        return self.record.sites()

    def has_our_lines(self, name: str, copy: SlurmCopy) -> bool:
        """Whether gresgen made these files, or gave this node's lines to the tool that did."""
        return copy.is_ours or (self.site.has_other_tool and name in self.record.made_with)

    def installed_text(self, survey: Survey, path: str) -> str | None:
        """The text of a host's file; None if there is no such file."""
        return self.text_of(survey.files[path].digest) if path in survey.files else None

    def judge_facts(self, host: Host, facts: Facts, is_accepted: bool = False) -> baseline.BaselineDecision:
        """Compare facts with the node's baseline. A node without one must still have the GPUs in its map."""
        if not self.site.for_node(host.node).targets:
            # No scheduler's file rests on this host's GPUs.
            return baseline.evaluate(None, replace(facts, faults=(), undescribed_gpus=0))
        # Instances that the settings declare are made again, so their loss must not hold the node back.
        remade = [card.pci for card, _ in unmet_layouts(facts, self.site.for_node(host.node))]
        return baseline.evaluate(self.baseline_of(host.node) or self._facts_in_map(host), facts, is_accepted, remade)

    def baseline_of(self, name: str) -> Facts | None:
        """The facts that a node's fresh ones must not fall below."""
        stored_as = name if name in self.baselines.facts else self.former_names.get(name, name)
        host = self.inspected.get(name)
        if host is None or stored_as not in self.baselines.from_record:
            return self.baselines.to_compare_with(stored_as, name, {})
        # A record has no NICs and few UUIDs. The map has those, and the NICs in it were up when it was made.
        rows = self.map_rows(host)
        uuids = {row["pci"]: row["uuid"] for row in rows if row["uuid"] != gpu_map.UNKNOWN}
        nics = {address for row in rows for address in row["nics"].split(",")} - {gpu_map.UNKNOWN}
        network = with_nics_up(host.facts.network, nics) if nics and isinstance(host.facts, Facts) else None
        facts = self.baselines.to_compare_with(stored_as, name, uuids)
        return facts and replace(facts, network=network)

    def _facts_in_map(self, host: Host) -> Facts | None:
        gpus = tuple(GpuFacts(pci=row["pci"], vendor=row["vendor"], uuid=row["uuid"]) for row in self.map_rows(host))
        return replace(empty_facts(host.node), gpus=gpus) if gpus else None

    def map_rows(self, host: Host) -> list[dict[str, str]]:
        try:
            return gpu_map.parse(self.installed_text(host.before, gpu_map.PATH) or "")
        except ValueError:
            return []
