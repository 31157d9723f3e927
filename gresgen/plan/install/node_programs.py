"""Each host's own files: those that the settings ask for, and the programs that the cluster turns out to need."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from gresgen.common import boot_conf
from gresgen.common.order_scripts import PROLOG, is_our_prolog
from gresgen.holds import Hold, HoldError
from gresgen.plan.causes import InstallCause
from gresgen.plan.install.attempt import Attempt
from gresgen.plan.install.slurm import SlurmPlan
from gresgen.plan.state.host import Host
from gresgen.targets import boot
from gresgen.targets.rendering import File
from gresgen.targets.slurm import task_prolog
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.table import with_placed
from gresgen.util.hostlist import fold


def nodes_with_withheld_cards(plan: SlurmPlan) -> set[str]:
    """The nodes with our lines on which only the prolog keeps a card from jobs with --exclusive."""
    classes = plan.attempt.fleet.classes.items()
    names = (name for hardware, names in classes if task_prolog.withheld_values(hardware) for name in names)
    return set(filter(plan.texts.managed.__contains__, names))


@dataclass(frozen=True)
class NodePrograms:
    attempt: Attempt
    slurm: SlurmPlan | None

    def files_of(self, host: Host) -> dict[str, File]:
        """By path. Raises HoldError if a job on the host could not run the prolog that ours chains."""
        files = {file.path: file for file in self.attempt.rendering.node_files.get(host.node, ())}
        settings = self.attempt.fleet.nodes[host.node].hardware.settings
        if not (settings.asks_for("boot") or self._why_boot(host)):
            files = {path: file for path, file in files.items() if not boot.is_its_file(path)}
        chained = task_prolog.chained_prolog(settings)
        if chained in host.now.unusable_prologs:
            if self._runs_jobs(host):
                raise HoldError([InstallCause.PROLOG_UNUSABLE.hold(path=chained)])
            # Nodes may share this host's folder, and must not get a prolog from here that they were refused.
            return {path: file for path, file in files.items() if not is_our_prolog(path)}
        return {file.path: file for file in self._needed_prolog(host)} | files

    def holds_outside_run(self) -> Iterator[tuple[str, Hold]]:
        """Hold each node that would get its first stable paths, and not the boot program that makes them.

        A run on the whole inventory holds none, since no play can visit the nodes that it lacks.
        """
        known, nodes = self.attempt.known, self.attempt.fleet.nodes
        if not self.slurm or known.has_whole_inventory:
            return
        before, after = self.slurm.review.reference.before, self.slurm.review.reference.after
        for name in (self.slurm.changes.keys() & nodes.keys()) - known.hosts.keys():
            if (
                after.has_stable_paths(name)
                and not before.has_stable_paths(name)
                and not nodes[name].hardware.is_borrowed
            ):
                yield name, InstallCause.NODE_MISSING.hold()

    def still_needs_links(self, host: Host) -> bool:
        """Whether a host's lines name the stable paths until the site's own tool writes new ones."""
        if not (self.slurm and self.slurm.texts.for_tool):
            return False
        return self.slurm.review.read_by(host.node).before.has_stable_paths(host.node)

    def why_needed(self, host: Host, path: str) -> str | None:
        """Why a host gets a program that the settings do not ask for."""
        settings = self.attempt.fleet.nodes[host.node].hardware.settings
        if path == self.attempt.fleet.site.placed(boot_conf.PROGRAM) and not settings.asks_for("boot"):
            return self._why_boot(host)
        if path in self._named_prologs(host) and not settings.asks_for("task_prolog"):
            return "Slurm names it as its TaskProlog"
        if path in self.prolog_paths and not settings.asks_for("task_prolog"):
            return self._why_cluster_needs_prolog or "it runs the script that slurm.task_prolog names"
        return None

    def dropped_prolog(self, host: Host) -> str | None:
        """The site's own script that the host's jobs run today, and no longer would."""
        earlier = host.record.sites().get(host.record.last_settings) if self._named_prologs(host) else None
        had = task_prolog.chained_prolog(earlier.for_node(host.node)) if earlier else None
        return had if had != task_prolog.chained_prolog(self.attempt.fleet.site.for_node(host.node)) else None

    @cached_property
    def prolog_paths(self) -> list[str]:
        return with_placed(self.attempt.fleet.site, [PROLOG])

    def _why_boot(self, host: Host) -> str | None:
        hardware = self.attempt.fleet.nodes[host.node].hardware
        keeps_own_lines = self.slurm is not None and host.node in self.slurm.with_right_lines
        return boot.why_needed(hardware, None if keeps_own_lines else lay_out_fleet(self.attempt.fleet).get(hardware))

    def _runs_jobs(self, host: Host) -> bool:
        has_line = self.slurm is not None and host.node in self.slurm.review.read_by(host.node).after.slurm_conf.line_of
        return has_line or (self.slurm is not None and host.before.runs_slurmd)

    def _needed_prolog(self, host: Host) -> Iterator[File]:
        paths = self._named_prologs(host)
        if self._why_cluster_needs_prolog and not paths:
            paths = [self.attempt.fleet.site.placed(PROLOG)]
        if paths and self._runs_jobs(host):
            hardware = self.attempt.fleet.nodes[host.node].hardware
            yield from filter(None, [task_prolog.conf_file(self.attempt.rendering, hardware)])
            yield from (File(path, self._prolog_text, mode=0o755) for path in paths)

    def _named_prologs(self, host: Host) -> list[str]:
        """Those of our paths that the host's slurmd has as its TaskProlog, now or after its next start."""
        copies = (host.slurm.last_read, host.slurm.next_read, self.slurm and self.slurm.review.read_by(host.node).after)
        named = {copy.task_prolog for copy in copies if copy}
        # A path that only the host tells of is written only where a prolog of ours is already.
        ours = (path for path, file in host.now.files.items() if file.ours and is_our_prolog(path))
        return [path for path in dict.fromkeys([*self.prolog_paths, *ours]) if path in named]

    @cached_property
    def _prolog_text(self) -> str:
        return task_prolog.prolog_text(self.attempt.rendering)

    @cached_property
    def _why_cluster_needs_prolog(self) -> str | None:
        """One TaskProlog serves all nodes, so every node must have the script before slurm.conf can name it."""
        if not self.slurm:
            return None
        holds = self.attempt.holds.items()
        waiting = {name for name, each in holds if any(hold.cause is InstallCause.NEEDS_PROLOG for hold in each)}
        if mixed := waiting | self.slurm.mixed.unordered:
            return f"{fold(mixed)} mixes GPU models, and needs it as the TaskProlog"
        if not self.attempt.known.spank_plugins and (withholding := nodes_with_withheld_cards(self.slurm)):
            return f"as the TaskProlog, it hides the withheld cards of {fold(withholding)} from jobs with --exclusive"
        return None
