"""What a rollout does on each host of a round. A step notes its error, and the next round judges the turn."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from gresgen.deploy.hosts.collect import collect_host
from gresgen.deploy.hosts.install import install_host
from gresgen.deploy.hosts.loaded_note import note_of_present_files
from gresgen.deploy.hosts.remote import Reply, Transport, call_agent
from gresgen.deploy.hosts.remove import remove_from_host, survey_removal
from gresgen.deploy.hosts.run_state import HostReport, Inspection, RunState
from gresgen.deploy.options import site_from
from gresgen.errors import GresgenError
from gresgen.normalize.mig_layouts import lacks_its_layout
from gresgen.present.describe import unmet_mig_layouts
from gresgen.render import render_unchecked
from gresgen.rollout.turns import Need
from gresgen.targets import mig


class ControllerWork(Struct):
    # A restart is needed if one of these files is newer than the daemon: before the slurmds restart, and after.
    paths_before: list[str]
    paths_after: list[str]
    # Whether a slurmd gets other lines in this round.
    owes_restart: bool
    is_ready: bool = False
    has_ended: bool = False


class HostTurn(Struct):
    """A host's part in the present round, and how far it has come."""

    # None for a host that only gets files.
    need: Need | None
    tasks_mark: str
    controllers: list[str]
    removes: bool
    node: str = ""
    has_work: bool = False
    stops_slurmd: bool = False
    # Whether the site's role must write its Slurm files, and whether its slurmd is known to have the present ones.
    awaits_role: bool = False
    is_loaded: bool = False
    controller: ControllerWork | None = None
    was_read: bool = False
    has_ended: bool = False
    changed_files: bool = False
    restarted_at: int = 0
    # Why its cards lack their mig_layout. It gets its files all the same, so that a boot makes it right.
    split_error: str = ""
    error: str = ""


def call_rollout(transport: Transport, step: str, reply_type: type[Reply], **arguments: object) -> Reply:
    return call_agent(transport, "rollout", {"step": step, "arguments": arguments}, reply_type)


def take_turn(transport: Transport, state: RunState, host: str, options: dict[str, Any]) -> dict[str, Any]:
    """Do one of a host's steps. Returns the result of gresgen.gpu.rollout."""
    turn = state.get(HostTurn, host)
    if turn is None:
        raise GresgenError(f"{host} has no turn. Use the playbook gresgen.gpu.rollout, which runs the steps in order")
    visit = _Visit(
        transport, state, host, options, turn, {"changed": False, "rebuild_initramfs": False, "runs_role": False}
    )
    steps: dict[str, Callable[[], None]] = {
        "read": visit.read,
        "stop": visit.stop,
        "before_role": visit.before_role,
        "role_failed": visit.role_failed,
        "controller_first": visit.controller_first,
        "install": visit.install,
        "controller_last": visit.controller_last,
    }
    try:
        steps[options["step"]]()
    except GresgenError as error:
        turn.error = turn.error or str(error)
    finally:
        state.put(host, turn)
    return visit.result


class _Visit(Struct):
    transport: Transport
    state: RunState
    host: str
    options: dict[str, Any]
    turn: HostTurn
    result: dict[str, Any]

    def read(self) -> None:
        """Read the host again, since the rollout may have waited for days, and the admin's tasks may have run."""
        self._collect()
        self.turn.was_read = True
        if self.turn.need and self.turn.need.tasks:
            if failed_task := self.options["failed_task"]:
                raise GresgenError(f"the task `{failed_task}` of gresgen_while_drained failed")
            call_rollout(self.transport, "mark_tasks", object, text=self.turn.tasks_mark)
        if self.turn.need and self.turn.need.may_split:
            self._split_cards()

    def _split_cards(self) -> None:
        """This comes before the round is planned, since a change of mode can change the minors and the links."""
        report, site, name = self._report()[0], site_from(self.options["settings"]), self.turn.node
        facts, states = report.facts(name), report.service.nodes if report.service else ()
        was_resumed = any(state.name == name and state.is_in_service for state in states)
        if was_resumed or not lacks_its_layout(facts, site.for_node(name)):
            return
        files = render_unchecked([facts], site, "mig", is_partial=True).node_files[name]
        config = next(file.text for file in files if file.path == mig.PATH)
        call_rollout(self.transport, "stop_slurmd", object)
        self.result["changed"] = True
        said = call_rollout(self.transport, "split_cards", str, config=config, timeout=report.request.timeout)
        self._collect()
        if unmet := unmet_mig_layouts(self._report()[0].facts(name), site.for_node(name)):
            self.turn.split_error = said or f"mig-parted has left its cards otherwise than declared: {unmet}"

    def stop(self) -> None:
        """A slurmd whose Types or counts are not the controller's is found invalid. Slurm then replaces the reason."""
        if self.turn.stops_slurmd:
            call_rollout(self.transport, "stop_slurmd", object)
            self.result["changed"] = True

    def before_role(self) -> None:
        """The role restarts daemons, so they must find gresgen's own files, and nodes a controller that is ready."""
        turn = self.turn
        if turn.awaits_role and not turn.error and (turn.controller or self._controllers_are_ready()):
            self._install_files()
            inspection = self._report()[1]
            if (inspection.after or inspection.before).slurmd and not turn.stops_slurmd:
                note = note_of_present_files(self.state, inspection, turn.is_loaded)
                call_rollout(self.transport, "note_loaded", object, root="", **note)
            self.result["runs_role"] = True

    def role_failed(self) -> None:
        raise GresgenError(f"the task `{self.options['failed_task']}` of gresgen_slurm_role failed")

    def controller_first(self) -> None:
        # In a controller's own turn as a node, no other node waits for its files.
        if (work := self.turn.controller) and (self.turn.need or not self.turn.error):
            self._install_files()
            self._restart_slurmctld(work.paths_before, owe_restart=work.owes_restart, settle=False)
            work.is_ready = True

    def install(self) -> None:
        turn = self.turn
        if turn.error or not self._controllers_are_ready():
            return
        self._install_files()
        if turn.split_error:
            raise GresgenError(turn.split_error)
        if turn.awaits_role:
            self._check_role_has_written()
        if turn.need:
            self._restart_slurmd(turn.need)
        elif turn.removes and turn.changed_files:
            self._collect()
        turn.has_ended = True

    def controller_last(self) -> None:
        if (work := self.turn.controller) and work.is_ready:
            self._restart_slurmctld(work.paths_after, owe_restart=False, settle=True)
            work.has_ended = True

    def _controllers_are_ready(self) -> bool:
        controllers = (self.state.get(HostTurn, host) for host in self.turn.controllers)
        return all(each and each.controller and each.controller.is_ready for each in controllers)

    def _check_role_has_written(self) -> None:
        surveys = self._report()[1].before, self._collect().before
        before, after = ({path: each.files.get(path) for path in each.slurm_paths} for each in surveys)
        if before == after:
            raise GresgenError(
                "gresgen_slurm_role has not changed Slurm's files. Make its variables from lookup('gresgen.gpu.slurm')"
            )
        self.turn.changed_files = True

    def _install_files(self) -> None:
        if self.turn.has_work and not self.turn.error:
            carry_out = remove_from_host if self.turn.removes else install_host
            done = carry_out(self.transport, self.state, self.host, False, False, self.options["rebuilds_initramfs"])
            self.turn.changed_files = bool(done["files"])
            self.result |= {key: done[key] for key in ("changed", "files", "rebuild_initramfs")}

    def _restart_slurmctld(self, paths: list[str], **flags: bool) -> None:
        how = {"slurm_folder": self._report()[1].paths.slurm_folder, "command": self.options["restart_slurmctld"]}
        if call_rollout(self.transport, "restart_slurmctld", bool, paths=paths, **how, **flags):
            self.result["changed"] = True

    def _restart_slurmd(self, need: Need) -> None:
        command, self.result["changed"] = self.options["restart_slurmd"], True
        self.turn.restarted_at = call_rollout(
            self.transport, "restart_slurmd", int, command=command, must_be_idle=need.drain
        )
        inspection = self._collect()
        if inspection.before.slurmd is None:
            raise GresgenError("slurmd has exited after its restart")
        if not self.turn.removes:
            # The next node's turn replaces files that hosts share, and this one would not know what it has read.
            note = note_of_present_files(self.state, inspection, is_loaded=False)
            call_rollout(self.transport, "note_loaded", object, root="", **note)

    def _report(self) -> tuple[HostReport, Inspection]:
        report = self.state.get(HostReport, self.host)
        if not (report and report.inspection):
            raise GresgenError("it did not answer")
        return report, report.inspection

    def _collect(self) -> Inspection:
        report, inspection = self._report()
        paths, request = inspection.paths, report.request
        options = {
            "name": report.node if report.name_is_explicit else None,
            "sysroot": request.sysroot,
            "timeout": request.timeout,
            "places": {"root": paths.root, "lsf_cluster": paths.lsf_cluster, **paths.paths},
            "settings": self.options["settings"],
        }
        collect_host(self.transport, self.state, self.host, options)
        if self.turn.removes:
            survey_removal(self.transport, self.state, self.host)
        return self._report()[1]
