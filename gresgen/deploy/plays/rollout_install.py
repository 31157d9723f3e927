"""An install as a rollout's change. Each round is planned as gresgen.gpu.site is, with the other nodes held back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gresgen.deploy.hosts.rollout import ControllerWork, HostTurn
from gresgen.deploy.hosts.run_state import RunState
from gresgen.deploy.plays import site
from gresgen.deploy.plays.rollout_change import Review
from gresgen.deploy.records import output_folder
from gresgen.errors import GresgenError
from gresgen.plan.in_service import InService
from gresgen.plan.install import advice, new_record
from gresgen.plan.install.fleet import FleetPlan
from gresgen.plan.loaded import WORDING, owed_after
from gresgen.plan.state.host import Owed
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.wording import ADVICE, FOR_TOOL, REBOOT_TO_SPLIT, describe_holds, describe_refusals
from gresgen.rollout.controller_restart import check_controller_may_restart
from gresgen.rollout.needs import find_needs, refused
from gresgen.rollout.turns import Need

_DONE_BY_ROLLOUT = (ADVICE["restart"], FOR_TOOL["restart"], WORDING[Owed.RESTART], REBOOT_TO_SPLIT)


@dataclass
class Install:
    state: RunState
    options: dict[str, Any]
    tasks_mark: str
    ends_on_all_hosts = False

    def _plan(self, known: KnownFleet, may_change: Callable[[str], bool], check: bool = True) -> FleetPlan:
        return site.plan_install(known, self.options | {"only": None}, check, lambda name: not may_change(name))

    def begin(self, known: KnownFleet, service: InService) -> tuple[dict[str, Any], dict[str, Need]]:
        _check_role_is_named(known, self.options["slurm_role"])
        whole = self._plan(known, lambda name: True)
        if whole.slurm:
            check_controller_may_restart(whole.slurm.review.reference, service.states)
        needs = find_needs(self._plan(known, service.is_stopped), service.states, self.tasks_mark, ())
        # The first round installs what needs no drain. These nodes will then owe a restart.
        for name in whole.hosts.by_node.keys() & service.states.keys():
            if whole.slurm and known.hosts[name].before.slurmd and owed_after(whole.slurm.review.read_by(name), name):
                needs.setdefault(name, Need(drain=False))
        told = advice.advise(whole, new_record.record_of_fleet(whole), known.hosts.keys())
        warnings = [each for each in told.warnings if not each.endswith(_DONE_BY_ROLLOUT)]
        return {"plan": told.plan, "refusals": describe_refusals(refused(whole)), "warnings": warnings}, needs

    def review(self, known: KnownFleet) -> Review:
        plan = self._plan(known, lambda name: False)

        def fault(name: str) -> str:
            """The plan passes a node only if its installed lines bind jobs rightly."""
            if known.site.has_other_tool and plan.held_changes.get(name) and name not in refused(plan):
                return "gresgen_slurm_role has written other lines than lookup('gresgen.gpu.slurm') gives"
            if name in plan.holds:
                return describe_holds(plan.holds[name])
            return "its slurmd has not loaded the installed lines" if known.hosts[name].owes else ""

        return Review(
            needs=lambda states, drained: find_needs(plan, states, self.tasks_mark, drained),
            fault=fault,
            refused=refused(plan),
            outside=plan.holds.keys() - known.hosts.keys(),
        )

    def hand_out(
        self, known: KnownFleet, turns: Mapping[str, HostTurn], may_change: Callable[[str], bool]
    ) -> tuple[dict[str, Any], ControllerWork]:
        plan = self._plan(known, may_change, check=False)
        if plan.slurm:
            check_controller_may_restart(plan.slurm.review.reference, InService(known).states)
        installed = new_record.record_of_fleet(plan)
        site.store_plan(plan, output_folder.changes(plan), installed)
        installs = site.host_installs(self.state, plan, installed, finish=False)
        for name, turn in turns.items():
            if turn.need and name in plan.holds:
                turn.error = turn.error or describe_holds(plan.holds[name])
            turn.has_work = name in plan.hosts.by_node and not turn.error
            if turn.has_work:
                self.state.put(known.hosts[name].name, installs[name])
                turn.awaits_role, turn.is_loaded = installs[name].plan.awaits_tool, installs[name].is_loaded
                turn.stops_slurmd = bool(turn.need and turn.need.drain and _gets_new_lines(plan, name, turn.need))
        return {}, _controller_work(plan, {name: t.need for name, t in turns.items() if t.need and not t.error})


def _check_role_is_named(known: KnownFleet, role: str) -> None:
    if known.site.has_other_tool and not role:
        raise GresgenError(
            "under `slurm.gres_conf: site` your own role writes Slurm's files, so nothing was changed. Name it in "
            "gresgen_slurm_role"
        )
    if role and not known.site.has_other_tool:
        raise GresgenError(
            "gresgen_slurm_role and gresgen would both write gres.conf, so nothing was changed. Set "
            "`slurm.gres_conf: site`"
        )


def _gets_new_lines(plan: FleetPlan, name: str, need: Need) -> bool:
    """The admin's tasks may have changed that since the node was chosen."""
    return need.new_lines or bool(plan.known.hosts[name].owes or (plan.slurm and name in plan.slurm.changes))


def _controller_work(plan: FleetPlan, turn: Mapping[str, Need]) -> ControllerWork:
    """Before the slurmds restart, it must have what they fetch or register with. It learns their Cores= afterwards."""
    known = plan.known
    files = plan.slurm.review.reference.after if plan.slurm else known.reference
    is_sent = any(not known.reads_own_files(name) for name in turn)
    return ControllerWork(
        paths_before=[path for path in files.texts if is_sent or path != files.gres_path] if turn else [],
        paths_after=[path for path in files.texts if not files.is_foreign(path)],
        # The site's role may restart a slurmd outside its turn.
        owes_restart=bool(plan.slurm and plan.slurm.texts.for_tool and plan.slurm.changes)
        or any(_gets_new_lines(plan, name, need) for name, need in turn.items()),
    )
