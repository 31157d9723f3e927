"""Work out the Slurm files that each host would get, and compare them with those that it has."""

import functools
from collections.abc import Mapping, Set

from msgspec import Struct

from gresgen.cluster.partitions import partitions_of
from gresgen.normalize.model import Fleet
from gresgen.plan.compare import Changes
from gresgen.plan.install.attempt import Attempt
from gresgen.plan.install.mixed_nodes import MixedNodes, find_mixed_nodes
from gresgen.plan.install.review import SlurmReview, review_copies
from gresgen.plan.install.right_lines import nodes_with_right_lines
from gresgen.plan.install.slurm_texts import SlurmTexts, fit_texts
from gresgen.plan.install.topology import TopologyPlan, plan_topology
from gresgen.plan.state.host import Host
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.targets import slurm
from gresgen.targets.rendering import File, Rendering
from gresgen.targets.table import TARGETS


class SlurmPlan(Struct, frozen=True, kw_only=True):
    attempt: Attempt
    # The login hosts and controllers that have GPUs and get no lines, and the nodes whose lines go.
    not_nodes: Set[str]
    removed: Set[str]
    # The nodes that keep the site's lines because those are right.
    with_right_lines: Set[str]
    texts: SlurmTexts
    mixed: MixedNodes
    # The gres.conf and nodes.conf of each host that gets any, from us or from its controller.
    files: Mapping[str, list[File]]
    review: SlurmReview
    changes: Changes
    topology: TopologyPlan

    @property
    def with_other_lines(self) -> set[str]:
        """The nodes whose new lines must not stand in for their installed ones."""
        return self.changes.keys() | self.mixed.awaiting_prolog

    def files_to_install(self, host: Host) -> list[File]:
        """None for a configless node, unless it has a slurm.conf of its own for Slurm's commands."""
        has_slurm_conf = f"{host.paths.slurm_folder}/slurm.conf" in host.now.files
        # A host that has no files in a cluster that has some may get its slurm.conf later, from another role.
        awaits_slurm_conf = self.attempt.known.slurm.has_slurm_conf and not host.slurm.next_read
        if not (host.slurm.own_copy or has_slurm_conf or awaits_slurm_conf):
            return []
        files = self.files.get(host.node, [])
        gets_topology = files or "slurm" in self.attempt.fleet.site.for_node(host.node).targets
        files = [] if self.texts.for_tool else files
        return [*files, self.topology.file] if gets_topology and self.topology.file else files

    def awaits_tool(self, host: Host) -> bool:
        """Whether the site's own tool has yet to write the files that this host has."""
        has_files = host.slurm.own_copy is not None and host.node in self.files
        return bool(self.texts.for_tool) and has_files and not self.review.read_by(host.node).is_unchanged

    def needs_restart_for_gres_conf(self, host: Host) -> bool:
        """Whether a new gres.conf tells this host's daemons anything new. slurmd reads only its own node's lines."""
        if host.slurm.is_controller and self.changes:
            return True
        comparison = self.review.read_by(host.node)
        before, after = (copy.gres_lines_of(host.node) for copy in (comparison.before, comparison.after))
        return host.node in self.removed or (host.node in self.texts.managed and before != after)

    def needs_controller(self, name: str) -> bool:
        """Whether a node's change is right only if the controller gets its new files too."""
        comparison = self.review.of_controller(name)
        # Only the controller's files tell which lines the site's tool must keep for the other nodes.
        if self.texts.for_tool or comparison.changes_registration(name):
            return True
        is_sent_gres_conf = name in comparison.offers_before and not self.attempt.known.reads_own_files(name)
        return is_sent_gres_conf and any(change.in_gres_conf for change in comparison.changes(name))

    def waits_for(self, name: str) -> tuple[str, ...]:
        """The hosts whose install must have worked before this node's."""
        known = self.attempt.known
        if self.needs_controller(name) or (name in self.changes and not known.reads_own_files(name)):
            return tuple(host.name for host in known.controllers if host.node != name)
        return ()

    def changes_under(self, fleet: Fleet) -> Changes:
        """What would change for some of the nodes under other settings."""
        known = self.attempt.known
        removed = (self.removed & fleet.nodes.keys()) - _laid_out_nodes(fleet)
        texts = fit_texts(Rendering(fleet, TARGETS, "slurm"), known, (), removed)
        getting_files = self.files.keys() & fleet.nodes.keys()
        return review_copies(known, fleet, texts, getting_files, fleet.nodes).changes()


def plan_slurm(attempt: Attempt) -> SlurmPlan:
    known, fleet = attempt.known, attempt.fleet
    not_nodes, removed = _hosts_that_run_no_jobs(attempt), _removed_nodes(attempt)
    with_right_lines = nodes_with_right_lines(attempt)
    texts = fit_texts(attempt.rendering, known, not_nodes | attempt.kept | with_right_lines, removed)
    files = _files_by_host(attempt, texts)
    review = review_copies(known, fleet, texts, files.keys())
    changes = review.changes()
    return SlurmPlan(
        attempt=attempt,
        not_nodes=not_nodes,
        removed=removed,
        texts=texts,
        with_right_lines=with_right_lines,
        mixed=find_mixed_nodes(attempt, review, changes, texts.managed),
        files=files,
        review=review,
        changes=changes,
        topology=plan_topology(attempt, review.reference, texts.managed - attempt.held, removed),
    )


def _hosts_that_run_no_jobs(attempt: Attempt) -> set[str]:
    """The login hosts and controllers with GPUs that neither Slurm's files nor the settings call nodes."""
    known, fleet, conf = attempt.known, attempt.fleet, attempt.known.reference.slurm_conf
    recorded = {name for name, entry in known.baselines.entries.items() if entry.role.is_not_a_node}
    recorded = recorded.difference(conf.line_of, known.hosts if known.slurm.has_slurm_conf else ())
    if not known.reference.has_slurm_conf:
        return recorded
    with_gpus = {name for hardware, names in fleet.classes.items() if hardware.is_gpu_node for name in names}
    found = set()
    for name in with_gpus.intersection(known.inspected).difference(conf.line_of):
        host = known.hosts[name]
        is_login_host = host.before.has_slurm_client and not host.before.has_slurmd
        only_controls = host.slurm.is_controller and not host.before.runs_slurmd and len(with_gpus) > 1
        if (is_login_host or only_controls) and not fleet.site.is_overridden(name, "targets"):
            found.add(name)
    if found:
        found.difference_update(*(partition.listed for partition in partitions_of(conf)))
    return recorded | found


def _removed_nodes(attempt: Attempt) -> set[str]:
    """The nodes whose lines go: retired ones, and those that we wrote for and that the settings now leave out."""
    known, nodes = attempt.known, attempt.fleet.nodes.keys()
    no_longer_borrowing = set(attempt.installed_lenders).difference(nodes, known.site.lender_of, attempt.held)
    left_out_by_settings = (nodes & known.record.made_with.keys()) - _laid_out_nodes(attempt.fleet)
    return ((attempt.gone - nodes) | no_longer_borrowing | left_out_by_settings) - attempt.kept


def _laid_out_nodes(fleet: Fleet) -> set[str]:
    """The nodes that get Slurm lines under the fleet's settings."""
    return {name for names in slurm.slurm_classes(fleet).values() for name in names}


def _files_by_host(attempt: Attempt, texts: SlurmTexts) -> dict[str, list[File]]:
    site = attempt.fleet.site

    @functools.cache
    def files_for(copy: SlurmCopy, is_target: bool, is_own: bool) -> list[File]:
        files = {copy.gres_path: File("slurm/gres.conf", texts.gres_conf(copy), slurm.GRES_CONF)}
        if site.has_nodes_conf:
            nodes_conf = texts.nodes_conf(texts.task_prolog(copy))
            files[copy.nodes_path or ""] = File("slurm/nodes.conf", nodes_conf, slurm.NODES_CONF)
        if not texts.replaces(copy):
            return []
        if is_target:
            return list(files.values())
        # Whatever its targets, a host's slurm.conf needs the file that it includes, and ours must not go stale.
        if is_own and (copy.includes_nodes_conf or copy.is_ours):
            return [file for path, file in files.items() if not copy.is_foreign(path)]
        return []

    by_host = {}
    for name, host in attempt.active.items():
        own, is_target = host.slurm.own_copy, host.slurm.is_controller or "slurm" in site.for_node(name).targets
        if files := files_for(own or attempt.known.reference, is_target, own is not None):
            by_host[name] = files
    return by_host
