"""The remove playbook's one step for the whole fleet."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from gresgen.deploy.hosts.remove import HostRemoval
from gresgen.deploy.hosts.run_state import RunState
from gresgen.deploy.options import consent_from
from gresgen.deploy.read_fleet import read_fleet
from gresgen.holds import Hold, HoldError
from gresgen.plan.remove.fleet import RemovalPlan, plan_removal
from gresgen.plan.state import record
from gresgen.plan.state.host import PlayHosts
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.wording import (
    ADVICE,
    describe_changes,
    describe_danger,
    describe_refusals,
    once_for_all_nodes,
    point_to_refusals,
)

_MISBOUND = "the earlier files may bind jobs wrongly. After the removal, gresgen.gpu.audit tells whether they do"


def prepare_removal(state: RunState, options: dict[str, Any], play: PlayHosts, check: bool) -> dict[str, Any]:
    """Approve the removal on all hosts, or raise HoldError with each line that stands against it."""
    reports = [report for report in state.reports() if report.observation and report.inspection]
    known = read_fleet(state, reports, play, options["settings"], options["facts_dir"])
    removals = {name: each for name, host in known.hosts.items() if (each := state.get(HostRemoval, host.name))}
    plan = plan_removal(known, {name: each.survey for name, each in removals.items()}, consent_from(options))
    if plan.holds:
        raise refusal(plan)
    controllers = [host.name for host in known.controllers if host.node in plan.hosts]
    return approve_removal(state, known, plan, options, check, controllers)


def approve_removal(
    state: RunState, known: KnownFleet, plan: RemovalPlan, options: dict[str, Any], check: bool, controllers: list[str]
) -> dict[str, Any]:
    """The removal must have worked on the `controllers` before it begins on another host."""
    for name, host_plan in plan.hosts.items():
        host = known.hosts[name].name
        approved = HostRemoval(
            host_plan.removal,
            approved=True,
            waits_for=[] if host in controllers else controllers,
            refusal_if_busy=host_plan.refusal_if_busy,
            error=point_to_refusals(name, host_plan.holds) if host_plan.holds else None,
        )
        state.put(host, approved)
    has_work = any(each.removal.edits and not each.holds for each in plan.hosts.values())
    return {
        "changed": has_work and not plan.is_partial and _forget_install([options["facts_dir"], options["dest"]], check),
        "first": controllers,
        "plan": describe_changes(plan.changes),
        "refusals": describe_refusals({name: each.holds for name, each in plan.hosts.items()}),
        "warnings": once_for_all_nodes(_advice(plan)),
        "dangers": [describe_danger(plan.nodes_to_drain, ADVICE["drain"])] if plan.nodes_to_drain else [],
    }


def refusal(plan: RemovalPlan) -> HoldError:
    holds: defaultdict[str, list[Hold]] = defaultdict(list)
    for name, hold in plan.holds:
        holds[name].append(hold)
    for name, host_plan in plan.hosts.items():
        holds[name] += host_plan.holds
    said = describe_refusals(holds, "In the way")
    return HoldError([hold for _, hold in plan.holds], f"Nothing was removed, on any host.\n{said}")


def _advice(plan: RemovalPlan) -> Iterator[tuple[str, str]]:
    yield from ((name, _MISBOUND) for name in plan.misbound)
    yield from ((name, text) for name, each in plan.hosts.items() if not each.holds for text in each.advice)


def _forget_install(folders: list[str | None], check: bool) -> bool:
    """Delete the copies of the record, and return whether there was one."""
    paths = [path for folder in folders if folder and os.path.exists(path := os.path.join(folder, record.COPY_NAME))]
    if not check:
        for path in paths:
            os.unlink(path)
    return bool(paths)
