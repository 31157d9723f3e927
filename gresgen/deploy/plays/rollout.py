"""A rollout's steps for the whole fleet.

It goes in rounds. In each, every node with a slurmd keeps its numbers, except those whose turn it is. A turn visits
only those nodes and the controllers. A round for all hosts comes after the turns, and for an install also before.
"""

import os
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct, field
from msgspec.structs import replace

from gresgen.common.content import digest
from gresgen.common.drain_reasons import for_rollout
from gresgen.deploy.hosts.remote import Transport
from gresgen.deploy.hosts.rollout import HostTurn, call_rollout
from gresgen.deploy.hosts.run_state import Inspection, RunState
from gresgen.deploy.plays.rollout_change import Change, Review
from gresgen.deploy.plays.rollout_install import Install
from gresgen.deploy.plays.rollout_removal import Removal
from gresgen.deploy.plays.rollout_report import describe_upgrade
from gresgen.deploy.read_fleet import read_fleet
from gresgen.errors import GresgenError, printable
from gresgen.facts import store
from gresgen.facts.schema import Facts
from gresgen.plan.in_service import InService
from gresgen.plan.state.host import Host, PlayHosts
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.record import settings_key
from gresgen.plan.wording import describe_refusals
from gresgen.protocol import NodeState
from gresgen.rollout import limits, turns, wording
from gresgen.rollout.controller_restart import check_partitions_outlast_restart
from gresgen.rollout.turns import Need
from gresgen.util.hostlist import fold

REGISTRATION_SECONDS = 120
# The pause between two looks at Slurm starts short and grows to this.
MAX_PAUSE_SECONDS = 30
# An install can need a second round to finish. After more, something else keeps changing the files.
MAX_ROUNDS_FOR_ALL = 4
States = Mapping[str, NodeState]


class Progress(Struct, kw_only=True):
    """What this run has done. It only spares the run repeats: a new run finds the same from Slurm and the hosts."""

    # Those of the step `plan`.
    options: dict[str, Any]
    bound: int
    wait_left: float
    settings: str
    tasks_mark: str
    # The inventory's names of the controllers, and the folder of slurm.conf on the one that is asked.
    controllers: list[str]
    slurm_folder: str
    # What the plan has said of the nodes that are held back.
    refusals: str
    rounds: int = 0
    # The present round: the inventory's name of each of its hosts, by node, and the nodes whose turn it is.
    hosts: dict[str, str] = {}
    turn: dict[str, Need] = {}
    # Whether files have changed since the last round for all hosts began.
    has_news: bool = True
    rounds_since_turn: int = 0
    drained: set[str] = field(default_factory=set)
    done: set[str] = field(default_factory=set)
    failures: dict[str, str] = {}


class BeforeTasks(Struct):
    facts: Facts


def roll_out(
    transport: Transport, state: RunState, options: dict[str, Any], play: PlayHosts, say: Callable[[str], None]
) -> dict[str, Any]:
    """Do a step for the fleet, and return the result of gresgen.gpu.rollout. `transport` leads to a controller."""
    if options["step"] == "plan":
        return _begin(state, options, play)
    progress = state.get(Progress, "")
    if progress is None:
        raise GresgenError("there is no plan. Use the playbook gresgen.gpu.rollout, which runs the steps in order")
    change = _change(state, progress.options, progress.tasks_mark)
    run = _Run(transport, state, progress.options, play, say, progress, change)
    result = run.next_round() if options["step"] == "next" else run.hand_out()
    state.put("", progress)
    return result


def _read(state: RunState, options: dict[str, Any], play: PlayHosts) -> KnownFleet:
    """Each host as the rollout last saw it, with its installs so far taken as given."""
    reports = [
        replace(each, inspection=Inspection(each.inspection.paths, each.inspection.after or each.inspection.before))
        for each in state.reports()
        if each.observation and each.inspection
    ]
    facts_dir = os.path.abspath(options["facts_dir"])
    return read_fleet(state, reports, play, options["settings"], facts_dir, options["dest"] or None)


def _change(state: RunState, options: dict[str, Any], tasks_mark: str) -> Change:
    if options["remove"] and tasks_mark:
        raise GresgenError("gresgen_remove and gresgen_while_drained do not go together. Give one of them")
    return Removal(state, options) if options["remove"] else Install(state, options, tasks_mark)


def _begin(state: RunState, options: dict[str, Any], play: PlayHosts) -> dict[str, Any]:
    """Show the whole change, and refuse what a rollout cannot do. This changes nothing."""
    tasks_file = options["while_drained"] and os.path.abspath(options["while_drained"])
    known, tasks_mark = _read(state, options, play), _tasks_mark(tasks_file)
    service, controller = InService(known), _controller_to_ask(known)
    told, needs = _change(state, options, tasks_mark).begin(known, service)
    if needs:
        check_partitions_outlast_restart(known.reference.slurm_conf, service.partitions)
    gpu_nodes = service.states.keys() & known.hosts.keys() & set(known.reference.slurm_conf.gpu_nodes())
    progress = Progress(
        options=options,
        bound=limits.max_drained(options["max_drained"], len(gpu_nodes)),
        wait_left=limits.wait_seconds(options["wait"]),
        settings=settings_key(known.site.data),
        tasks_mark=tasks_mark,
        controllers=[host.name for host in known.controllers],
        slurm_folder=controller.paths.slurm_folder,
        refusals=told["refusals"],
    )
    state.put("", progress)
    steps = wording.describe_rollout(needs, progress.bound, options["while_drained"] or "", bool(told["refusals"]))
    return told | {
        "changed": False,
        "plan": f"{told['plan']}\n{steps}".strip(),
        "controller": controller.name,
        "tasks_file": tasks_file or "",
        "slurm_role": "" if options["remove"] else _role_to_include(options["slurm_role"]),
        "drain": fold(name for name, need in needs.items() if need.drain),
        "restart": fold(needs),
    }


def _role_to_include(name: str) -> str:
    """Ansible looks beside the playbook, which is gresgen's. The admin's own playbooks are in the current folder."""
    # It would take a role with an absolute path for one of this collection, and load none of that role's plugins.
    path = os.path.relpath(os.path.join("roles", name))
    return path if name and os.path.isdir(path) else name


def _controller_to_ask(known: KnownFleet) -> Host:
    """Raises GresgenError unless these hosts are a live Slurm cluster."""
    if others := [name for name in known.hosts if set(known.site.for_node(name).targets) - {"slurm"}]:
        raise GresgenError(
            f"{fold(others)}: a rollout serves only Slurm, and these hosts have another scheduler, so nothing was "
            "changed. Take them out of service yourself, and run gresgen.gpu.site"
        )
    if any(host.paths.prefix for host in known.hosts.values()):
        raise GresgenError("a rollout restarts daemons, and under gresgen_root none is touched. Run gresgen.gpu.site")
    running = [(host, host.service) for host in known.controllers if host.service and host.service.runs_slurmctld]
    if not running:
        raise GresgenError(
            "no host of this run has a running slurmctld, so nothing was changed. Run the rollout on the controller "
            "too. For a cluster that has yet to start, run gresgen.gpu.site"
        )
    if answering := [host for host, service in running if service.nodes]:
        return answering[0]
    raise GresgenError(printable(f"Slurm's controller cannot be asked, so nothing was changed: {running[0][1].error}"))


def _tasks_mark(path: str | None) -> str:
    """What a host notes once it has run the tasks of this file."""
    if not path:
        return ""
    try:
        content = Path(path).read_bytes()
        is_list = isinstance(yaml.compose(content, yaml.SafeLoader), yaml.SequenceNode)
    except (OSError, yaml.YAMLError) as error:
        raise GresgenError(printable(f"gresgen_while_drained: {' '.join(str(error).split())}")) from error
    if not is_list:
        raise GresgenError(f"gresgen_while_drained: {path} must be a list of Ansible tasks")
    return f"gresgen.gpu.rollout has run the tasks with this digest here: {digest(content)}\n"


@dataclass
class _Run:
    transport: Transport
    state: RunState
    options: dict[str, Any]
    play: PlayHosts
    say: Callable[[str], None]
    progress: Progress
    change: Change

    def next_round(self) -> dict[str, Any]:
        """End the last round, and wait until there is another. The rollout ends when there is none."""
        progress, known = self.progress, self._known()
        if not (progress.rounds or self.change.ends_on_all_hosts):
            return self._start_round(known, {})
        outcomes = self._outcomes()
        states, review = self._once_registered(outcomes), self.change.review(known)
        states = self._end_turn(review, outcomes, states)
        needs = review.needs(states, progress.drained)
        if any(states[name].is_awaited for name in needs):
            # For some seconds after its restart, the controller shows an idle node as one that does not respond.
            states = self._look_until(lambda now: not any(now[name].is_awaited for name in now.keys() & needs.keys()))
        states, turn = self._await_turn(states, needs)
        if turn or (progress.has_news and not (self.change.ends_on_all_hosts and (needs or progress.failures))):
            return self._start_round(known, turn)
        return self._summary(known, review, states, needs)

    def _known(self) -> KnownFleet:
        known = _read(self.state, self.options, self.play)
        if settings_key(known.site.data) != self.progress.settings:
            raise GresgenError("the settings changed while the rollout ran, so it stops. Run it again to go on")
        return known

    def _update(self, states: States, reasons: Mapping[str, str | None]) -> States:
        """Give these nodes a reason, or resume them, and look at Slurm again."""
        updates = [{"node": name, "seen_reason": states[name].reason, "reason": reasons[name]} for name in reasons]
        folder = self.progress.slurm_folder
        nodes = call_rollout(self.transport, "update_nodes", list[NodeState], slurm_folder=folder, updates=updates)
        return {node.name: node for node in nodes}

    def _host_turns(self) -> dict[str, HostTurn]:
        return {name: turn for name, host in self.progress.hosts.items() if (turn := self.state.get(HostTurn, host))}

    def _outcomes(self) -> dict[str, HostTurn]:
        """How the last round went on each of its hosts. Without its controllers, the rollout cannot go on."""
        outcomes = self._host_turns()
        for name, turn in outcomes.items():
            self.progress.has_news |= turn.changed_files
            if self.progress.hosts[name] in turn.controllers and not (turn.controller and turn.controller.has_ended):
                raise GresgenError(
                    f"the rollout has failed on the controller {name}: {turn.error or 'it did not answer'}. "
                    "The nodes that it has drained stay so. Mend that, and run it again"
                )
        return outcomes

    def _once_registered(self, outcomes: Mapping[str, HostTurn]) -> States:
        restarted = {name: turn for name, turn in outcomes.items() if turn.restarted_at and not turn.error}
        return self._look_until(lambda now: all(_has_registered(now.get(n), turn) for n, turn in restarted.items()))

    def _look_until(self, have_registered: Callable[[States], bool]) -> States:
        began = time.monotonic()
        while True:
            states, waited = self._update({}, {}), time.monotonic() - began
            if waited > REGISTRATION_SECONDS or have_registered(states):
                return states
            time.sleep(0.1 + waited / 10)

    def _end_turn(self, review: Review, outcomes: Mapping[str, HostTurn], states: States) -> States:
        """Resume each node that is right, if the reason is ours. One that failed gets the cause as its reason."""
        progress = self.progress
        reasons: dict[str, str | None] = {}
        for name, turn in outcomes.items():
            failure, state = _failure(review, name, turn, states.get(name)), states.get(name)
            if failure:
                progress.failures[name] = failure
                self.say(printable(f"{name} has failed: {failure}"))
            elif turn.need:
                progress.done.add(name)
            if turn.need and state and (turns.is_ours(state) or (failure and not state.reason)):
                reasons[name] = for_rollout(failure) if failure else None
        if resumed := [name for name, reason in reasons.items() if reason is None]:
            self.say(f"Resuming {fold(resumed)}")
        return self._update(states, reasons) if reasons else states

    def _await_turn(self, states: States, needs: Mapping[str, Need]) -> tuple[States, dict[str, Need]]:
        """Keep as many nodes drained as may be, until one is ready or the time to wait is used up."""
        progress, began, said = self.progress, time.monotonic(), ""
        lacks_controller = any(need.is_controller and name in progress.failures for name, need in needs.items())
        had_turn = {*progress.done, *progress.failures}
        needs = {name: need for name, need in needs.items() if name not in had_turn}
        while True:
            # A node that someone has resumed is left in service by this run.
            resumed = {name for name in progress.drained & states.keys() if not states[name].is_drained}
            wanted = {name: need for name, need in needs.items() if name not in resumed}
            choice = turns.choose(states, {} if lacks_controller else wanted, progress.bound, progress.failures.keys())
            waited, count = time.monotonic() - began, f"{len(progress.done)} of {len(progress.done) + len(needs)} done."
            if choice.drain:
                self.say(f"{count} Draining {fold(choice.drain)}")
                progress.drained.update(choice.drain)
                states = self._update(states, dict.fromkeys(choice.drain, for_rollout()))
            elif choice.take or not choice.awaited or waited >= progress.wait_left:
                progress.wait_left -= waited
                if choice.take:
                    self.say(f"{count} Changing {fold(choice.take)}")
                return states, {name: needs[name] for name in choice.take}
            else:
                if said != (said := f"{count} Waiting for the jobs on {fold(choice.awaited)}"):
                    self.say(said)
                time.sleep(min(1 + waited / 20, MAX_PAUSE_SECONDS, progress.wait_left - waited))
                states = self._update(states, {})

    def _start_round(self, known: KnownFleet, turn: dict[str, Need]) -> dict[str, Any]:
        """Without a turn, the round is for all hosts that have not failed."""
        progress = self.progress
        progress.rounds_since_turn = 0 if turn else progress.rounds_since_turn + 1
        if progress.rounds_since_turn > MAX_ROUNDS_FOR_ALL:
            raise GresgenError("the hosts' files change in every round, so the rollout stops. See what edits them")
        alive = {name for name, host in known.hosts.items() if host.name in self.play.batch}
        names = turn.keys() if turn else alive - progress.failures.keys()
        progress.hosts = {name: known.hosts[name].name for name in {*names, *(each.node for each in known.controllers)}}
        progress.turn, progress.has_news, progress.rounds = turn, bool(turn), progress.rounds + 1
        # A first round for all follows right on the play's own look at the hosts.
        is_fresh = progress.rounds == 1 and not turn
        for name, host in progress.hosts.items():
            its = HostTurn(turn.get(name), progress.tasks_mark, progress.controllers, self.options["remove"])
            self.state.put(host, replace(its, node=name, was_read=is_fresh))
            if progress.tasks_mark and name in turn and (facts := known.baseline_of(name)):
                self.state.put(name, BeforeTasks(facts))
        return {
            "changed": bool(turn),
            "done": False,
            "rounds": progress.rounds,
            "reads": not is_fresh,
            "for_all": not turn,
            # The hosts of a turn, or those that a round for all leaves out. Every host's task gets this list.
            "hosts": sorted(known.hosts[n].name for n in (progress.hosts if turn else alive - progress.hosts.keys())),
            "controllers": progress.controllers,
            "tasks": sorted(progress.hosts[name] for name, need in turn.items() if need.tasks),
        }

    def hand_out(self) -> dict[str, Any]:
        """Plan the round from what its hosts have just told, store the facts, and give each host its work."""
        progress = self.progress
        work = self._host_turns()
        with store.locked(os.path.abspath(self.options["facts_dir"])):
            known = self._known()
            service = InService(known)
            if progress.turn:
                check_partitions_outlast_restart(known.reference.slurm_conf, service.partitions)
            for name, turn in work.items():
                turn.error = turn.error or _why_not_ready(name, turn, service)
            ready = {name for name in progress.turn if not work[name].error}
            told, controller_work = self.change.hand_out(known, work, self._may_change(ready, service))
        for name, turn in work.items():
            if progress.hosts[name] in progress.controllers and name in known.hosts and service.states:
                turn.controller = controller_work
            self.state.put(progress.hosts[name], turn)
        return told | {"changed": False}

    def _may_change(self, ready: Collection[str], service: InService) -> Callable[[str], bool]:
        if not self.progress.turn:
            return lambda name: name not in self.progress.failures and service.is_stopped(name)
        return lambda name: name in ready and name not in service

    def _summary(self, known: KnownFleet, review: Review, states: States, needs: Mapping[str, Need]) -> dict[str, Any]:
        progress = self.progress
        left = wording.describe_left(needs, states, progress.failures, progress.bound)
        held = {name: holds for name, holds in review.refused.items() if name not in progress.failures}
        before = {name: each.facts for name in known.hosts if (each := self.state.get(BeforeTasks, name))}
        lines = [describe_upgrade(known, before, progress.done)] if before else []
        lines += [f"Done: {fold(progress.done)}"] if progress.done else []
        if still_out := [name for name in progress.done & states.keys() if states[name].is_out_of_service]:
            lines.append(f"Not resumed, since their reason is not the rollout's: {fold(still_out)}")
        if review.outside:
            lines.append(f"Not in this run, so they keep their lines: {fold(review.outside)}")
        lines += ["Left:", *(f"  {line}" for line in left)] if left else []
        refusals = describe_refusals(held)
        is_just_said = refusals == progress.refusals and not lines
        result = {
            "changed": False,
            "done": True,
            "summary": "\n".join(lines),
            "refusals": "" if is_just_said else refusals,
        }
        if left or held:
            names = fold({*needs, *progress.failures, *held})
            result |= {"failed": True, "msg": f"The rollout is not complete on {names}. Run it again to go on."}
        return result


def _has_registered(state: NodeState | None, turn: HostTurn) -> bool:
    return state is not None and state.responds and state.slurmd_started >= turn.restarted_at


def _why_not_ready(name: str, turn: HostTurn, service: InService) -> str:
    if not turn.was_read:
        return "it did not answer"
    if turn.need and turn.need.drain and name in service:
        return "it was resumed during its turn, or a job still has a process there"
    return ""


def _failure(review: Review, name: str, turn: HostTurn, state: NodeState | None) -> str:
    """Why a host's round failed."""
    if turn.error or not turn.has_ended:
        return turn.error or "it did not answer"
    if turn.need is None:
        return ""
    if state is None or not _has_registered(state, turn):
        return f"its slurmd has not registered within {REGISTRATION_SECONDS} s of its restart"
    if state.is_invalid:
        return "the controller finds its registration invalid. The log of slurmctld says why"
    return review.fault(name)
