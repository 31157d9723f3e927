"""The drift that only a play can find: installed files that are stale, and lines that slurmd has not loaded."""

import dataclasses
import fnmatch
import posixpath
from collections.abc import Iterator, Mapping

from gresgen.common import bind_conf, boot_conf, gpu_map, image_tree
from gresgen.common.order_scripts import is_our_prolog
from gresgen.drift.outcomes import NodeDrift
from gresgen.drift.report import FileChange
from gresgen.plan.compare import Comparison
from gresgen.plan.install import stateless_nodes
from gresgen.plan.install.fleet import FleetPlan
from gresgen.plan.state.host import Host, Owed
from gresgen.plan.wording import THESE_NODES, describe_holds
from gresgen.protocol import Edit
from gresgen.targets import boot

_STALE = "they differ from the files that the stored facts give"
_NOT_WRITTEN = "your tool has not written the lines that the stored facts give, so run it after the play"
_NOT_LOADED = {
    Owed.DRAIN: NodeDrift("not-loaded", "they give GPUs or cores other numbers", "drain", True),
    Owed.RESTART: NodeDrift("not-loaded", "running jobs can stay", "restart", True),
    Owed.UNKNOWN: NodeDrift("perhaps-not-loaded", "the files changed after slurmd last read them", "drain", False),
}
# Jobs fare the same under an older version of these. The boot check finds a card by its place, and not by the map.
_ANY_VERSION_SERVES = {
    *map(posixpath.basename, (gpu_map.PATH, bind_conf.PATH, bind_conf.PROGRAM, boot_conf.PROGRAM)),
    *(boot_conf.BOOT_UNIT, boot_conf.RECHECK_UNIT),
}


def not_loaded(hosts: Mapping[str, Host]) -> Iterator[tuple[str, NodeDrift]]:
    return ((name, _NOT_LOADED[host.owes]) for name, host in hosts.items() if host.owes)


def older_trees(plan: FleetPlan) -> Iterator[tuple[str, NodeDrift]]:
    """A node whose lines need today's tree is held back. So here jobs suffer only if they lack their prolog."""
    for name, paths in stateless_nodes.unlike_tree(plan.attempt).items():
        host = plan.known.hosts[name]
        prolog = host.slurm.next_read.task_prolog if host.slurm.next_read else None
        matters = is_our_prolog(prolog) and prolog in host.now.unusable_prologs
        detail = "the image had none" if image_tree.TABLE in paths else "the image had an older one"
        yield name, NodeDrift("older-tree", detail, "reboot", matters, tuple(map(FileChange, sorted(paths))))


def stale_files(plan: FleetPlan) -> Iterator[tuple[str, NodeDrift]]:
    """For each host, the files that this plan would change, or why it cannot get them."""
    judged: dict[Comparison, _StaleCopy] = {}
    for name, host in plan.known.hosts.items():
        if name in plan.holds:
            cause = describe_holds(plan.holds[name]).replace(THESE_NODES, "NODE")
            yield name, NodeDrift("held-back", cause, "repair", True, ())
        elif (host_plan := plan.hosts.by_node.get(name)) and (host_plan.edits or host_plan.awaits_tool):
            paths = [edit.path for edit in host_plan.edits]
            harmless = {edit.path for edit in host_plan.edits if _any_version_serves(edit)}
            if plan.slurm and (copy := host.slurm.own_copy):
                comparison = plan.slurm.review.read_by(name)
                paths += [copy.gres_path] if host_plan.awaits_tool else []
                if host.slurm.is_controller and comparison.only is not None:
                    # A backup controller reads the lines of all nodes too.
                    comparison = dataclasses.replace(comparison, only=None)
                if comparison not in judged:
                    judged[comparison] = _StaleCopy(comparison)
                if not judged[comparison].matters_on(host):
                    harmless.update(filter(None, (copy.gres_path, copy.nodes_path)))
            detail = _NOT_WRITTEN if host_plan.awaits_tool else _STALE
            files = tuple(map(FileChange, sorted(paths)))
            yield name, NodeDrift("stale-files", detail, "render", not harmless.issuperset(paths), files)


def _any_version_serves(edit: Edit) -> bool:
    """Whether the edit only replaces one version of such a file by another."""
    is_other_version = bool(edit.expected and edit.new_digest) and edit.expected != edit.new_digest and not edit.backup
    is_daemons_drop_in = fnmatch.fnmatchcase(edit.path, boot.drop_in_path("*.service"))
    return is_other_version and (is_daemons_drop_in or posixpath.basename(edit.path) in _ANY_VERSION_SERVES)


class _StaleCopy:
    """Says whether Slurm makes something else of a stale gres.conf and nodes.conf than of the right ones."""

    def __init__(self, comparison: Comparison) -> None:
        before, after = comparison.before, comparison.after
        self._comparison = comparison
        self._errors = dataclasses.replace(comparison, before=after, after=before).new_errors()
        self._matters_everywhere = (
            # Without a slurm.conf, nothing tells who reads the files.
            not before.has_slurm_conf
            or bool(self._errors.general or comparison.cluster_changes)
            or before.task_prolog != after.task_prolog
            # Daemons with different lists of nodes cannot pass on each other's messages.
            or before.slurm_conf.line_of.keys() != after.slurm_conf.line_of.keys()
        )

    def matters_on(self, host: Host) -> bool:
        """A slurmd goes by its own node's lines, and the controller by those of all nodes."""
        names = self._comparison.offers_after if host.slurm.is_controller else [host.node]
        return self._matters_everywhere or any(
            self._comparison.changes(name) or name in self._errors.by_node for name in names
        )
