"""The play's one step for the whole fleet: take in the fresh facts, render, and plan each host."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from gresgen import output
from gresgen.common.content import to_text
from gresgen.deploy.intake import Intake, accepted_nodes
from gresgen.deploy.plan import Planner
from gresgen.deploy.spool import Plan, Report, Spool
from gresgen.deploy.visit import as_diff, settings_digest, site_from
from gresgen.errors import GresgenError
from gresgen.facts import store
from gresgen.util import hostlist

ADVICE = {
    "drain": "their GPU lines change. Drain them and wait until they are idle before the restart",
    "restart": "restart the scheduler's daemons when it suits; nothing was restarted",
    "reboot": "reboot, so that the driver loads with its new options",
    "stale": "their scheduler files are now stale. Run the play on them, unless its last batch brings them up to date",
}


class Batches(Struct, frozen=True):
    """With serial, the hosts that the play has been to, and those that it will come to."""

    earlier: frozenset[str]
    later: frozenset[str]

    @classmethod
    def around(cls, batch: Sequence[str], hosts: Sequence[str]) -> "Batches":
        first = hosts.index(batch[0])
        return cls(frozenset(hosts[:first]), frozenset(hosts[first:]).difference(batch))


def settle(spool: Spool, options: dict[str, Any], batches: Batches, check: bool, diff: bool) -> dict[str, Any]:
    """The result of gresgen.gpu.render."""
    site = site_from(options["settings"])
    facts_dir, dest = os.path.abspath(options["facts_dir"]), options["dest"]
    reports = answered(spool, options["settings"])
    fresh = [report for report in reports if not report.settled]
    served = bool(dest or batches.later) or any(r.places is None or r.places.paths["slurm"] for r in reports)
    # Held to the end, so that of two runs at once the later one renders the facts of both.
    with store.locked(facts_dir) if fresh and not check else contextlib.nullcontext():
        intake = Intake(store.read_all(facts_dir) if os.path.isdir(facts_dir) else {}, site, options["only"], served)
        if not intake.stored and not reports:
            raise GresgenError(f"{facts_dir}: holds no facts, and this run has collected none")
        # In check mode earlier batches stored nothing.
        intake.judge(reports if check else fresh, accepted_nodes(options["accept"]))
        rendering = intake.render()
        changes = output.compare(rendering, dest) if dest else []
        if not options["replace_foreign"]:
            output.check_replaceable(changes, dest, "replace_foreign")
        if not check:
            for facts in intake.taken.values():
                store.write(facts_dir, facts)
            output.apply(changes, dest or "")
    planner = Planner(rendering, spool, store.retired_nodes(facts_dir), options["replace_foreign"])
    # The last batch completes the fleet's files, and the hosts before it catch up once.
    behind = [report for report in reports if report.settled and report.host in batches.earlier and not batches.later]
    # A part of the rendering would make the rest look unwanted.
    plans = {} if options["only"] else _plan(planner, fresh + behind, intake.held, facts_dir)
    needs = {need: {node for node, plan in plans.items() if need in plan.needs} for need in ADVICE}
    needs["drain"] |= planner.to_drain | intake.changed_gres
    needs["stale"] = intake.outdated - plans.keys() - batches.later if plans else set()
    for report in fresh:
        report.settled = True
        spool.put(report.host, report)
    result = {
        "changed": bool(intake.taken or changes),
        "stored": hostlist.fold(intake.taken),
        "held": hostlist.fold(intake.held),
        "files": [change.path for change in changes],
        "catch_up": [r.host for r in behind if r.node in plans and (plans[r.node].has_work or plans[r.node].error)],
        **{need: hostlist.fold(nodes) for need, nodes in needs.items()},
        "warnings": [
            *rendering.warnings(),
            *(f"{hostlist.fold(nodes)}: {ADVICE[need]}" for need, nodes in needs.items() if nodes),
            *([] if batches.earlier or batches.later else _nowhere_to_merge(planner)),
            # With a plan, its host fails with the cause.
            *(cause for node, cause in intake.held.items() if node not in plans),
        ],
    }
    if diff:
        result["diff"] = [as_diff(c.path, to_text(c.before or b""), c.after.text if c.after else "") for c in changes]
    return result


def _nowhere_to_merge(planner: Planner) -> list[str]:
    paths = [path for place, path in planner.sought.items() if place not in planner.found]
    advice = "gresgen_torque_home, gresgen_lsf_conf_dir and gresgen_openpbs_home say where to look"
    return [f"no host of this run has {', '.join(paths)}, so nothing was merged there; {advice}"] if paths else []


def _plan(planner: Planner, reports: list[Report], held: dict[str, str], facts_dir: str) -> dict[str, Plan]:
    plans = {}
    for report in reports:
        node = report.node
        if report.places and report.survey:
            plans[node] = Plan(error=held[node]) if node in held else planner.plan(node, report.places, report.survey)
            plans[node].facts_dir = facts_dir
            planner.spool.put(report.host, plans[node])
    return plans


def answered(spool: Spool, settings: Any) -> list[Report]:
    reports = [report for report in spool.reports() if report.observation]
    fresh, ours = [report for report in reports if not report.settled], settings_digest(settings)
    if others := [report.host for report in fresh if report.settings_digest not in (None, ours)]:
        raise GresgenError(
            f"gresgen_settings differs on {hostlist.fold(others)}. One gres.conf serves all hosts, so set it once for "
            "all of them, and put what differs under `overrides`"
        )
    for node, count in Counter(report.node for report in fresh).items():
        if count > 1:
            hosts = hostlist.fold(report.host for report in fresh if report.node == node)
            raise GresgenError(f"the hosts {hosts} all have the node name {node}; check gresgen_node_name")
    return reports
