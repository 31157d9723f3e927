"""Compare one host's files with what was rendered for it."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from gresgen.common import boot_conf
from gresgen.common.file_modes import installed_mode
from gresgen.deploy import module_options, record, torque_jobs
from gresgen.deploy.protocol import Edit, FileState, Survey
from gresgen.deploy.run_state import HostPlan, Inspection, RunState
from gresgen.errors import GresgenError
from gresgen.normalize.model import Node
from gresgen.targets import boot, modprobe, slurm, torque
from gresgen.targets.merging import MergeError
from gresgen.targets.rendering import File, InstallLocation, Rendering
from gresgen.targets.slurm import task_prolog
from gresgen.targets.table import NODE_PATHS, SCHEDULERS
from gresgen.util.host_names import HostNames

# The files on a host that no scheduler's daemon reads, so that a change in them needs no restart.
_NOT_FOR_DAEMONS = {*NODE_PATHS, task_prolog.PROLOG, record.PATH}


def needs_restart(changed_paths: Iterable[str]) -> bool:
    """Whether a scheduler's daemon reads one of these files."""
    return not _NOT_FOR_DAEMONS.issuperset(changed_paths)


class HostPlanner:
    def __init__(
        self,
        rendering: Rendering,
        state: RunState,
        replace_foreign: bool,
        gone: Iterable[str],
        untouched: Collection[str],
    ) -> None:
        """`gone` are the names that no node has any more: those of retired nodes, and former names.

        The node files at the `untouched` paths are neither installed nor removed.
        """
        self._untouched = untouched
        self._rendering, self._state, self._replace_foreign = rendering, state, replace_foreign
        # Slurm's files come from the caller, fitted to each host.
        self._fleet_files: defaultdict[str, list[File]] = defaultdict(list)
        for file in rendering.files:
            if file.place and file.place not in slurm.PLACES:
                for node in file.nodes:
                    self._fleet_files[node].append(file)
        # Most hosts have the same files, so each merge is made once.
        self._merged = functools.cache(self._merged_text)
        self._known_hosts = HostNames([*rendering.fleet.nodes, *gone])
        # The site's files to merge into, each with a path that was tried, and those that some host has.
        self.merge_paths_tried: dict[InstallLocation, str] = {}
        self.merge_paths_found: set[InstallLocation] = set()
        # The hosts that share a file which changes on some host, by the file's path under OUT.
        self.changed_files: dict[str, File] = {}

    def plan(self, name: str, inspection: Inspection, slurm_files: list[File]) -> HostPlan:
        """Raises GresgenError if the host cannot get all of its files."""
        node, survey = self._rendering.fleet.nodes[name], inspection.now
        plan = HostPlan(name, edits=list(self._edits(node, inspection, slurm_files)))
        module_options.check_conflicts(node, survey.modprobe, self._rendering)
        self._spare_torque_jobs(node, inspection, plan)
        paths = {edit.path for edit in plan.edits}
        if not inspection.paths.prefix:
            plan.rebuild_initramfs = not paths.isdisjoint(modprobe.NODE_PATHS)
            plan.reload_units = any(path.startswith(boot.UNITS) for path in paths)
            if node.hardware.gpus and node.hardware.settings.boot_unit:
                plan.force_modes = boot_conf.PATH in paths
                plan.run_boot = not paths.isdisjoint(NODE_PATHS) or _gpus_need_preparing(node, survey.links)
        if needs_restart(paths):
            plan.needs.append("restart")
        if module_options.needs_reboot(node, survey.files.get(modprobe.PATH), modprobe.PATH in paths):
            plan.needs.append("reboot")
        return plan

    def _spare_torque_jobs(self, node: Node, inspection: Inspection, plan: HostPlan) -> None:
        """Refuse to renumber the GPUs under running jobs, and leave those jobs their wrapper of pbsdsh."""
        survey, paths = inspection.now.torque, inspection.paths
        if survey is None or not plan.edits:
            return
        edits = [edit for edit in plan.edits if edit.path in paths.torque_numbering_paths]
        changed = {edit.path: edit.new_digest and self._state.text(edit.new_digest) for edit in edits}
        change = torque_jobs.JobFilesChange(node.hardware, paths, survey, changed)
        if change.renumbers():
            if survey.has_jobs:
                raise GresgenError(torque_jobs.BUSY)
            plan.refusal_if_busy = torque_jobs.BUSY
        if change.renumbers_at_restart():
            self._rendering.warn([node.name], torque_jobs.RESTART_WHILE_IDLE)
        kept = [edit for edit in plan.edits if edit.path != torque.PBSDSH or edit.new_digest]
        if survey.has_jobs and kept != plan.edits:
            plan.edits = kept
            self._rendering.warn([node.name], torque_jobs.WRAPPER_STAYS)

    def record_edit(self, survey: Survey, text: str) -> list[Edit]:
        """The edit that brings a host's record up to date. A damaged record is replaced too."""
        installed, key = survey.files.get(record.PATH), self._state.keep_text(text)
        return (
            []
            if installed and installed.digest == key
            else [Edit(record.PATH, key, installed.digest if installed else None, 0o644)]
        )

    def _edits(self, node: Node, inspection: Inspection, slurm_files: list[File]) -> Iterator[Edit]:
        """The edits in the order in which they are made, so that even a killed run leaves a host that works.

        The prolog comes before the nodes.conf that names it, gres.conf before the map that vouches for it, and each
        file before the unit that needs it.
        """
        survey = inspection.now
        own = {file.path: file for file in self._rendering.node_files.get(node.name, ())}
        if prolog := own.pop(task_prolog.PROLOG, None):
            yield from self._replace(prolog.path, prolog, survey.files.get(prolog.path))
        for file in (*slurm_files, *self._fleet_files[node.name]):
            if file.place and (path := inspection.paths.path(file.place)):
                if file.place.merge:
                    edits = list(self._merge(path, file.place, file.text, survey))
                else:
                    edits = list(self._replace(path, file, survey.files.get(path)))
                if edits:
                    self.changed_files[file.path] = file
                yield from edits
        for path, file in own.items():
            if path not in self._untouched:
                yield from self._replace(path, file, survey.files.get(path))
        for path in reversed(NODE_PATHS):
            if (
                path not in own
                and path not in self._untouched
                and (installed := survey.files.get(path))
                and installed.ours
            ):
                yield Edit(path, None, installed.digest)

    def _replace(self, path: str, file: File, installed: FileState | None) -> Iterator[Edit]:
        key = self._state.keep_text(file.text)
        if installed is None:
            yield Edit(path, key, None, file.mode)
        elif installed.digest == key:
            if installed_mode(file.mode, installed.mode) != installed.mode:
                yield Edit(path, key, key, file.mode)
        elif installed.ours or self._replace_foreign or self._rendering.fleet.site.is_adopted(installed.digest):
            yield Edit(path, key, installed.digest, file.mode, backup=not installed.ours)
        else:
            raise GresgenError(f"{path}: {self._why_not_replaced(file)}")

    def _why_not_replaced(self, file: File) -> str:
        """Why a file of the site's stays, and the next step. Only Slurm's files can be adopted."""
        foreign = "gresgen did not write this file, so nothing was installed on this host."
        replace = "replace it and keep a backup, run again with -e gresgen_replace_foreign=true"
        if file.place not in (slurm.GRES_CONF, slurm.NODES_CONF):
            return f"{foreign} Check that jobs need nothing that it says. To {replace}"
        if self._rendering.fleet.site.settings.adopted_files:
            return (
                "this is not one of the files that were adopted, so nothing was installed on this host. It was edited "
                "since, or this host was not in that run. Run gresgen.gpu.adopt again, which says what to add to the "
                "settings"
            )
        return (
            f"{foreign} Run gresgen.gpu.adopt first, which works out the settings that keep what the file says. Or, "
            f"to {replace}. The play then still refuses to take anything from users"
        )

    def _merge(self, pattern: str, place: InstallLocation, ours: str, survey: Survey) -> Iterator[Edit]:
        paths = survey.merge_paths.get(pattern, [])
        if len(paths) > 1:
            raise GresgenError(
                f"{pattern} could be {' or '.join(paths)}, so nothing was installed on this host. Set "
                "gresgen_lsf_cluster to your cluster's name"
            )
        self.merge_paths_tried.setdefault(place, pattern)
        for path in paths:
            theirs = self._state.installed_text(survey, path)
            if theirs is None and not place.create:
                continue
            self.merge_paths_found.add(place)
            try:
                merged = self._merged(place, theirs or "", ours)
            except MergeError as error:
                raise GresgenError(f"{path}: {error}. So nothing was installed on this host") from error
            if merged != (theirs or ""):
                yield Edit(path, self._state.keep_text(merged), None if theirs is None else survey.files[path].digest)

    def _merged_text(self, place: InstallLocation, theirs: str, ours: str) -> str:
        if place.fit:
            ours, unlisted = place.fit(theirs, ours, self._known_hosts)
            if unlisted:
                advice = "Add it to the hosts there, and run the play again"
                name = place.name.partition(".{")[0]
                self._rendering.warn(unlisted, f"{name} does not list it, so it gets no values in that file. {advice}")
        return place.merge(theirs, ours) if place.merge else ours


def _gpus_need_preparing(node: Node, links: dict[str, str]) -> bool:
    """Whether a stable link or a mode is not as the boot unit would make it."""
    gpus, settings = node.hardware.gpus, node.hardware.settings
    if links != {gpu.stable_path: gpu.kernel_path for gpu in gpus if gpu.kernel_path}:
        return True
    if any(SCHEDULERS[name].sets_modes_per_job for name in settings.targets):
        # The modes that they have now are their jobs'.
        return False
    return any(
        gpu.wanted_mode not in (None, facts.compute_mode)
        or settings.persistence_mode not in (None, facts.persistence_mode)
        for gpu, facts in zip(node.hardware.nvidia_gpus, node.gpu_facts, strict=False)
    )
