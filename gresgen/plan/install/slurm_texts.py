"""The gres.conf and nodes.conf that a play installs: our lines, fitted to what the cluster already has."""

import functools
from collections.abc import Callable, Collection, Set

from msgspec import Struct

from gresgen.plan.install import other_tool
from gresgen.plan.install.kept_lines import kept_gres_lines, kept_node_lines
from gresgen.plan.install.missing_nodes import with_missing_nodes
from gresgen.plan.install.task_prolog import line_to_keep
from gresgen.plan.state.host import Host
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.plan.state.slurm_data import SlurmLines
from gresgen.targets import slurm
from gresgen.targets.rendering import Rendering


class SlurmTexts(Struct, frozen=True):
    # The nodes that get their lines from us.
    managed: Set[str]
    # Gives the gres.conf that replaces a copy's.
    gres_conf: Callable[[SlurmCopy], str]
    # Gives nodes.conf with this TaskProlog, or with none.
    nodes_conf: Callable[[str | None], str]
    # Gives the TaskProlog that a copy's nodes.conf keeps.
    task_prolog: Callable[[SlurmCopy], str | None]
    # Tells whether a copy gets these texts at all.
    replaces: Callable[[SlurmCopy], bool]
    # The same lines for the site's own tool, if that writes the files.
    for_tool: SlurmLines | None = None

    def applied_to(self, copy: SlurmCopy) -> SlurmCopy:
        if self.for_tool:
            return other_tool.as_tool_writes(copy, self.for_tool.data)
        texts = {copy.gres_path: self.gres_conf(copy)}
        if copy.nodes_path:
            texts[copy.nodes_path] = self.nodes_conf(self.task_prolog(copy))
        return copy.with_texts(texts) if self.replaces(copy) else copy


def fit_texts(
    rendering: Rendering, known: KnownFleet, left_out: Collection[str], removed: Collection[str]
) -> SlurmTexts:
    """Nodes in `left_out` get no lines from us. All that we do not write for keep theirs, except the `removed` ones."""
    classes = slurm.slurm_classes(rendering.fleet, left_out)
    managed = {name for names in classes.values() for name in names}
    if known.site.has_other_tool:
        return _texts_for_tool(managed, other_tool.lines_for_tool(rendering, known, left_out, removed))
    completed = with_missing_nodes(known)
    reference = completed(known.reference)
    replaced, our_lines = managed.union(removed), slurm.gres_conf(rendering, classes)
    # A second line for a node would make the daemons exit.
    defined_elsewhere = reference.site_nodes if reference.includes_nodes_conf else set()

    @functools.cache
    def gres_conf(copy: SlurmCopy) -> str:
        # Each copy keeps its own lines for other nodes, since a site may have another gres.conf on each host.
        source = completed(copy) if copy.gres_path in copy.texts else reference
        return our_lines + kept_gres_lines(source.parsed, replaced)

    @functools.cache
    def nodes_conf(task_prolog: str | None) -> str:
        ours = slurm.nodes_conf(
            rendering,
            slurm.slurm_classes(rendering.fleet, defined_elsewhere.union(left_out)),
            more_gres_types=_gres_types_of_others(reference, replaced - defined_elsewhere),
            task_prolog=task_prolog,
            site_sets_memory="realmemory" in reference.inherited_parameters,
        )
        with_sites_line = (names for kind, names in classes.items() if kind.settings.slurm.node_lines == "site")
        rewritten = replaced.difference(*with_sites_line) | defined_elsewhere
        return ours + kept_node_lines(reference.nodes_conf_lines, rewritten)

    @functools.cache
    def replaces(copy: SlurmCopy) -> bool:
        """The site's files stay where ours would only repeat them."""
        if copy.is_ours or (copy.nodes_path and not any(map(copy.is_foreign, (copy.gres_path, copy.nodes_path)))):
            return True
        if copy.nodes_path or copy not in known.hosts_by_copy:
            return bool(managed)
        hosts = known.hosts_by_copy[copy]
        if managed and any(host.slurm.is_controller or _is_left_behind(known, host) for host in hosts):
            return True
        return any(host.node in managed for host in hosts)

    return SlurmTexts(managed, gres_conf, nodes_conf, functools.partial(line_to_keep, known), replaces)


def _texts_for_tool(managed: Set[str], lines: SlurmLines) -> SlurmTexts:
    """Such a tool gives every host the same files."""
    gres_conf, nodes_conf = other_tool.marked(lines.gres_conf), other_tool.marked(lines.nodes_conf)
    return SlurmTexts(managed, lambda _: gres_conf, lambda _: nodes_conf, lambda _: None, lambda _: True, lines)


def _is_left_behind(known: KnownFleet, host: Host) -> bool:
    """Whether a host of a live cluster still has the adopted gres.conf for all nodes, which the others have replaced.

    A node with right lines gets ours along with those that have the same file. In a rollout, they go one by one.
    """
    copy = host.slurm.own_copy
    if not (copy and host.service and known.reference.is_ours and copy.gres_path in host.before.files):
        return False
    return known.site.is_adopted(host.before.files[copy.gres_path].digest) and not copy.parsed.gres_conf.common


def _gres_types_of_others(reference: SlurmCopy, ours: set[str]) -> set[str]:
    """The GRES in use on lines that are not ours. Our GresTypes= may replace the site's, and must cover them."""
    lines = (line for line in reference.slurm_conf.node_lines if not ours.issuperset(line.names))
    return {request.name for line in lines for request in line.spec.requests}.intersection(reference.parsed.gres_types)
