"""Compare each host's files with what was rendered for it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import Struct

from gresgen.common import boot_conf
from gresgen.common.content import digest, to_bytes
from gresgen.common.file_modes import installed_mode
from gresgen.common.order_scripts import PROLOG_CONF, is_our_prolog
from gresgen.holds import Hold, HoldError
from gresgen.normalize.model import Node
from gresgen.plan.causes import InstallCause
from gresgen.plan.guards import Objections, ask_guards
from gresgen.plan.install.attempt import Attempt
from gresgen.plan.install.mixed_nodes import login_script_may_matter
from gresgen.plan.install.node_programs import NodePrograms
from gresgen.plan.install.slurm import SlurmPlan
from gresgen.plan.state import record
from gresgen.plan.state.host import Host
from gresgen.plan.wording import once_for_all_nodes
from gresgen.protocol import Edit, FileState, Survey
from gresgen.targets import boot, modprobe, modprobe_guard, slurm
from gresgen.targets.guards import HostChange
from gresgen.targets.merging import MergeError
from gresgen.targets.rendering import File, InstallLocation
from gresgen.targets.slurm import task_prolog
from gresgen.targets.table import NODE_PATHS, PROGRAMS, SCHEDULERS, TARGETS, is_program, with_placed
from gresgen.util.host_names import HostNames

# The files on a host that no scheduler's daemon reads, so that a change in them needs no restart.
_NOT_FOR_DAEMONS = {*NODE_PATHS, record.PATH}


def needs_restart(changed_paths: Iterable[str]) -> bool:
    """Whether a scheduler's daemon reads one of these files."""
    return any(path not in _NOT_FOR_DAEMONS and not is_program(path) for path in changed_paths)


class HostPlan(Struct, frozen=True, kw_only=True):
    """What to install on one host."""

    edits: tuple[Edit, ...] = ()
    # The boot program, if the install must run it.
    run_boot: str | None = None
    force_modes: bool = False
    # Whether the site's own tool has yet to write gres.conf, so that the boot program must not judge it.
    awaits_tool: bool = False
    reload_units: bool = False
    rebuild_initramfs: bool = False
    # Of drain, restart and reboot.
    needs: tuple[str, ...] = ()
    # The hosts, Slurm's controllers, on which the install must have worked first.
    waits_for: tuple[str, ...] = ()
    # The error for a host on which a job has started since the plan, if the edits need an idle host.
    refusal_if_busy: str | None = None

    @property
    def has_work(self) -> bool:
        return bool(self.edits or self.run_boot)


class HostPlans(Struct, frozen=True, kw_only=True):
    by_node: Mapping[str, HostPlan] = {}
    # The hosts that cannot get all of their files.
    holds: Collection[tuple[str, Hold]] = ()
    # The texts that the edits name by their digests.
    texts: Mapping[str, str] = {}
    # The fleet's files that change on some host.
    changed_files: Collection[File] = ()
    # The site's files to merge into that no host has, each with a path that was tried.
    missing_files: Mapping[InstallLocation, str] = {}
    warnings: Collection[str] = ()
    # For the programs that come although the settings do not ask for them: the nodes, the path and the reason.
    needed_programs: Collection[str] = ()
    # The same for the site's prologs that ours no longer runs.
    dropped_prologs: Collection[str] = ()


def plan_hosts(attempt: Attempt, slurm_plan: SlurmPlan | None) -> HostPlans:
    """Plan each host that is not held back."""
    editor, edits, holds = _Editor(attempt, NodePrograms(attempt, slurm_plan)), {}, []
    for name, host in attempt.known.inspected.items():
        try:
            if name not in attempt.held:
                edits[name] = list(editor.edits(host, slurm_plan.files_to_install(host) if slurm_plan else []))
        except HoldError as error:
            holds += [(name, hold) for hold in error.holds]
    idle = _idle_programs(editor, edits)
    edits = {name: [*each, *_removals(attempt.known.hosts[name], idle)] for name, each in edits.items()}
    changes = {
        name: HostChange(
            hardware=attempt.fleet.nodes[name].hardware if name in attempt.fleet.nodes else None,
            survey=host.now,
            folders=host.paths.paths,
            texts={edit.path: edit.new_digest and editor.texts[edit.new_digest] for edit in edits.get(name, ())},
            is_held=name in attempt.held,
            is_stateless=name in attempt.known.stateless,
            was_planned=host.was_planned,
        )
        for name, host in attempt.known.inspected.items()
    }
    objections = ask_guards((target.install_guard for target in TARGETS.values()), changes)
    return HostPlans(
        by_node={name: _host_plan(editor, slurm_plan, name, each, objections) for name, each in edits.items()},
        holds=[*holds, *objections.holds, *editor.programs.holds_outside_run()],
        texts=editor.texts,
        changed_files=editor.changed_files.values(),
        missing_files={place: path for place, path in editor.tried.items() if place not in editor.found},
        warnings=once_for_all_nodes(editor.warnings + objections.warnings),
        needed_programs=once_for_all_nodes(editor.needed_programs),
        dropped_prologs=once_for_all_nodes(_dropped_prologs(editor.programs, edits)),
    )


def _dropped_prologs(programs: NodePrograms, edits: Mapping[str, list[Edit]]) -> Iterator[tuple[str, str]]:
    for name, of_host in edits.items():
        changes_prolog = any(edit.path == PROLOG_CONF or is_our_prolog(edit.path) for edit in of_host)
        if changes_prolog and (path := programs.dropped_prolog(programs.attempt.known.hosts[name])):
            yield name, f"new jobs no longer run {path}, because slurm.task_prolog no longer names it"


def _idle_programs(editor: "_Editor", edits: Mapping[str, list[Edit]]) -> set[str]:
    """The programs that no host needs. Hosts may share their folder, so that is known only if every host is planned."""
    attempt = editor.attempt
    known = attempt.known
    if not (known.knows_every_host and edits.keys() >= attempt.fleet.nodes.keys() | known.hosts.keys()):
        return set()
    # A running slurmd may still name the prolog.
    needed = set(editor.programs.prolog_paths).union(attempt.rendering.image_files, *editor.own_files.values())
    may_fail = any(edits.values()) and not attempt.assume_installed
    if may_fail or any(map(editor.programs.still_needs_links, known.inspected.values())):
        # If an install fails, that host's lines may go on naming the links that this program makes.
        needed.update(with_placed(attempt.fleet.site, [boot_conf.PROGRAM]))
    return set(with_placed(attempt.fleet.site, PROGRAMS)) - needed


def _removals(host: Host, paths: set[str]) -> Iterator[Edit]:
    for path in sorted(paths.intersection(host.now.files).difference(host.now.programs_in_unfit_folders)):
        if host.now.files[path].ours:
            yield Edit(path, None, host.now.files[path].digest)


def _host_plan(
    editor: "_Editor", slurm_plan: SlurmPlan | None, name: str, edits: list[Edit], objections: Objections
) -> HostPlan:
    host, node = editor.attempt.known.hosts[name], editor.attempt.fleet.nodes[name]
    edits = [edit for edit in edits if (name, edit.path) not in objections.paths_to_keep]
    paths = {edit.path for edit in edits}
    needs = set(_needs_for_slurm(slurm_plan, host) if slurm_plan else ())
    gres_conf = paths & {host.paths.path(slurm.GRES_CONF)}
    if needs_restart(paths - gres_conf) or (gres_conf and slurm_plan and slurm_plan.needs_restart_for_gres_conf(host)):
        needs.add("restart")
    if node.lacks_its_layout or modprobe_guard.needs_reboot(
        node, host.now.files.get(modprobe.PATH), modprobe.PATH in paths
    ):
        needs.add("reboot")
    is_live = not host.paths.prefix
    has_boot_unit = is_live and boot_conf.PATH in editor.own_files[name]
    # The check would fail on cards that get their layout only at the next boot.
    must_run_boot = (
        has_boot_unit
        and not node.lacks_its_layout
        and (bool(paths & editor.own_files[name].keys()) or _gpus_need_preparing(node, host.now.links))
    )
    return HostPlan(
        edits=tuple(edits),
        run_boot=editor.attempt.fleet.site.placed(boot_conf.PROGRAM) if must_run_boot else None,
        force_modes=has_boot_unit and boot_conf.PATH in paths,
        awaits_tool=bool(slurm_plan and slurm_plan.awaits_tool(host)),
        reload_units=is_live and any(path.startswith(boot.UNITS) for path in paths),
        rebuild_initramfs=is_live and not paths.isdisjoint(modprobe.NODE_PATHS),
        needs=tuple(sorted(needs)),
        waits_for=slurm_plan.waits_for(name) if slurm_plan else (),
        refusal_if_busy=objections.refusal_if_busy.get(name),
    )


def _needs_for_slurm(plan: SlurmPlan, host: Host) -> Iterator[str]:
    """The drain and the restart that follow from Slurm's files as a whole, which a configless node does not have."""
    if host.node in plan.texts.managed and plan.review.needs_drain(host.node):
        yield from ("drain", "restart")
    elif host.node in plan.texts.managed and plan.review.changes_binding(host.node):
        yield "restart"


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


@dataclass
class _Editor:
    """Finds the hosts' edits. Most hosts have the same files, so each digest and each merge is made once."""

    attempt: Attempt
    programs: NodePrograms
    # Each planned host's own files, by path.
    own_files: dict[str, dict[str, File]] = field(default_factory=dict)
    needed_programs: list[tuple[str, str]] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)
    changed_files: dict[str, File] = field(default_factory=dict)
    warnings: list[tuple[str, str]] = field(default_factory=list)
    # The site's files to merge into, each with a path that was tried, and those that some host has.
    tried: dict[InstallLocation, str] = field(default_factory=dict)
    found: set[InstallLocation] = field(default_factory=set)
    _digests: dict[str, str] = field(default_factory=dict)
    _merged: dict[tuple[InstallLocation, str, str], str] = field(default_factory=dict)

    def edits(self, host: Host, slurm_files: list[File]) -> Iterator[Edit]:
        """The edits in the order in which they are made, so that even a killed run leaves a host that works.

        The prolog comes before the lines that need it, gres.conf before the map that vouches for it, and each
        file before the unit that needs it. Raises HoldError if the host cannot get all of its files.
        """
        # A node with `image` has its own files from there. So those that it has are known to outlive a boot.
        has_image = self.attempt.fleet.site.for_node(host.node).image
        installed = {} if has_image else host.now.files
        own = self.own_files[host.node] = {} if has_image else self.programs.files_of(host)
        first = [path for path in own if path == PROLOG_CONF or is_our_prolog(path)]
        for path in first:
            yield from self._edits_for_own_file(host, own[path])
        for file in (*slurm_files, *self._files_of_other_schedulers[host.node]):
            if edits := self._edits_for_fleet_file(host, file):
                self.changed_files[file.path] = file
                yield from edits
        for path, file in own.items():
            if path not in first and path not in self._untouched:
                yield from self._edits_for_own_file(host, file)
        keeps_boot = self.programs.still_needs_links(host)
        for path in reversed(NODE_PATHS):
            is_wanted = path in own or (keeps_boot and boot.is_its_file(path))
            is_unwanted = path in installed and installed[path].ours and not is_wanted
            if is_unwanted and path not in self._untouched and not is_program(path):
                yield Edit(path, None, installed[path].digest)

    @cached_property
    def _untouched(self) -> list[str]:
        """The node files that are neither installed nor removed."""
        return [task_prolog.PROFILE] if login_script_may_matter(self.attempt) else []

    def _edits_for_own_file(self, host: Host, file: File) -> list[Edit]:
        edits = list(self._replace(file.path, file, host.now.files.get(file.path)))
        if edits and file.path in host.now.programs_in_unfit_folders:
            if file.path.startswith(self.attempt.fleet.site.placed(".")):
                raise HoldError([InstallCause.PROGRAMS_FOLDER_UNFIT.hold(folder=self.attempt.fleet.site.placed("."))])
            # slurm.conf still names the prolog in its old folder, and that one goes on working.
            return []
        if file.path not in host.now.files and (why := self.programs.why_needed(host, file.path)):
            self.needed_programs.append((host.node, f"{file.path}, because {why}"))
        return edits

    @cached_property
    def _files_of_other_schedulers(self) -> defaultdict[str, list[File]]:
        by_node = defaultdict(list)
        for file in self.attempt.rendering.files:
            if file.place and file.place not in slurm.PLACES:
                for node in file.nodes:
                    by_node[node].append(file)
        return by_node

    @cached_property
    def _known_hosts(self) -> HostNames:
        return HostNames([*self.attempt.fleet.nodes, *self.attempt.gone])

    def _edits_for_fleet_file(self, host: Host, file: File) -> list[Edit]:
        path = file.place and host.paths.path(file.place)
        if not (file.place and path):
            return []
        if file.place.merge:
            return list(self._merge(path, file.place, file.text, host.now))
        return list(self._replace(path, file, host.now.files.get(path)))

    def _digest(self, text: str) -> str:
        if text not in self._digests:
            key = self._digests[text] = digest(to_bytes(text))
            self.texts[key] = text
        return self._digests[text]

    def _replace(self, path: str, file: File, installed: FileState | None) -> Iterator[Edit]:
        key, site = self._digest(file.text), self.attempt.fleet.site
        if installed is None:
            yield Edit(path, key, None, file.mode)
        elif installed.digest == key:
            if installed_mode(file.mode, installed.mode) != installed.mode:
                yield Edit(path, key, key, file.mode)
        elif installed.ours or self.attempt.consent.replace_foreign or site.is_adopted(installed.digest):
            yield Edit(path, key, installed.digest, file.mode, backup=not installed.ours)
        elif file.place not in (slurm.GRES_CONF, slurm.NODES_CONF):
            # Only Slurm's files can be adopted.
            raise HoldError([InstallCause.FOREIGN_FILE.hold(path=path)])
        elif site.settings.adopted_files:
            raise HoldError([InstallCause.EDITED_SINCE_ADOPT.hold(path=path)])
        else:
            raise HoldError([InstallCause.NOT_ADOPTED.hold(path=path)])

    def _merge(self, pattern: str, place: InstallLocation, ours: str, survey: Survey) -> Iterator[Edit]:
        paths = survey.merge_paths.get(pattern, [])
        if len(paths) > 1:
            raise HoldError([InstallCause.SEVERAL_LSF_CLUSTERS.hold(pattern=pattern, paths=" or ".join(paths))])
        self.tried.setdefault(place, pattern)
        for path in paths:
            theirs = self.attempt.known.installed_text(survey, path)
            if theirs is None and not place.create:
                continue
            self.found.add(place)
            key = place, theirs or "", ours
            try:
                if key not in self._merged:
                    self._merged[key] = self._merged_text(*key)
            except MergeError as error:
                raise HoldError([InstallCause.CANNOT_MERGE.hold(path=path, error=error)]) from error
            if self._merged[key] != (theirs or ""):
                yield Edit(path, self._digest(self._merged[key]), None if theirs is None else survey.files[path].digest)

    def _merged_text(self, place: InstallLocation, theirs: str, ours: str) -> str:
        if place.fit:
            ours, unlisted = place.fit(theirs, ours, self._known_hosts)
            file_name = place.name.partition(".{")[0]
            warning = (
                f"{file_name} does not list it, so it gets no values in that file. Add it to the "
                "hosts there, and run the play again"
            )
            self.warnings += ((name, warning) for name in unlisted)
        return place.merge(theirs, ours) if place.merge else ours
