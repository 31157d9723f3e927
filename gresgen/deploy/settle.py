"""The play's one step for the whole fleet: take in the fresh facts, render, and plan each host."""

import contextlib
import os
from collections import Counter
from collections.abc import Collection
from typing import Any

from gresgen import hostlist, output
from gresgen.deploy.plan import Planner
from gresgen.deploy.spool import Plan, Report, Spool
from gresgen.deploy.visit import as_diff, settings_digest, site_from
from gresgen.errors import GresgenError
from gresgen.facts import baseline, codec, store
from gresgen.facts.schema import Facts
from gresgen.node.installed import to_text
from gresgen.render import render
from gresgen.targets.rendering import Rendering

ADVICE = {
    "drain": "their GPU lines change. Drain them and wait until they are idle before the restart",
    "restart": "restart the scheduler's daemons when it suits; nothing was restarted",
    "reboot": "reboot, so that the driver loads with its new options",
}


def settle(spool: Spool, options: dict[str, Any], earlier: Collection[str], check: bool, diff: bool) -> dict[str, Any]:
    """The result of gresgen.gpu.render. `earlier` are hosts of earlier batches, which must catch up with this one."""
    site = site_from(options["settings"])
    facts_dir = os.path.abspath(options["facts_dir"])
    reports = answered(spool, options["settings"])
    fresh = [report for report in reports if not report.settled]
    # Held to the end, so that of two runs at once the later one renders the facts of both.
    with store.locked(facts_dir) if fresh and not check else contextlib.nullcontext():
        stored = store.read_all(facts_dir) if os.path.isdir(facts_dir) else {}
        # In check mode earlier batches stored nothing.
        taken, held = _judge(reports if check else fresh, stored, _accepted(options["accept"]))
        if not stored and not reports:
            raise GresgenError(f"{facts_dir}: holds no facts, and this run has collected none")
        rendering = render((stored | taken).values(), site, options["only"])
        changes = output.compare(rendering, options["dest"], options["only"]) if options["dest"] else []
        if not options["replace_foreign"]:
            output.check_replaceable(changes, options["dest"], "replace_foreign")
        if not check:
            for facts in taken.values():
                store.write(facts_dir, facts)
            output.apply(changes, options["dest"] or "")
    planner = Planner(rendering, spool, store.retired_nodes(facts_dir), options["replace_foreign"])
    plans = {}
    # A part of the rendering would make the rest look unwanted.
    for report in () if options["only"] else reports:
        if report.places and report.survey and (not report.settled or report.host in earlier):
            plan = Plan(error=held[report.node]) if report.node in held else None
            plans[report.host] = plan or planner.plan(report.node, report.places, report.survey)
            plans[report.host].facts_dir = facts_dir
            spool.put(report.host, plans[report.host])
    needs = {need: {r.node for r in reports if r.host in plans and need in plans[r.host].needs} for need in ADVICE}
    needs["drain"] |= planner.to_drain
    unplanned = [held[report.node] for report in fresh if report.node in held and report.host not in plans]
    for report in fresh:
        report.settled = True
        spool.put(report.host, report)
    result = {
        "changed": bool(taken or changes),
        "stored": hostlist.fold(taken),
        "held": hostlist.fold(held),
        "files": [change.path for change in changes],
        "catch_up": [host for host in earlier if host in plans and plans[host].has_work],
        **{need: hostlist.fold(nodes) for need, nodes in needs.items()},
        "warnings": _warnings(rendering, needs) + unplanned,
    }
    if diff:
        result["diff"] = [as_diff(c.path, to_text(c.before or b""), c.after.text if c.after else "") for c in changes]
    return result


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


def facts_in(report: Report) -> Facts:
    return codec.from_observation(report.node, report.observation or {}, f"the facts of {report.node}")


def _accepted(accept: Any) -> set[str]:
    listed = accept if isinstance(accept, list) else [accept or ""]
    if not all(isinstance(entry, str) for entry in listed):
        raise GresgenError("gresgen_accept: name the nodes whose change you accept, such as gpu[01-02]")
    try:
        return set(hostlist.expand(",".join(listed)))
    except hostlist.HostlistError as error:
        raise GresgenError(f"gresgen_accept: {error}") from error


def _judge(
    reports: list[Report], stored: dict[str, Facts], accepted: set[str]
) -> tuple[dict[str, Facts], dict[str, str]]:
    """(facts to store, why the others are held back)"""
    taken, held = {}, {}
    for report in reports:
        node = report.node
        try:
            verdict = baseline.judge(stored.get(node), facts_in(report), node in accepted)
        except GresgenError as error:
            held[node] = str(error)
            continue
        if verdict.faults:
            held[node] = verdict.report(node, f"-e gresgen_accept={node}")
        elif verdict.facts and verdict.changed:
            taken[node] = verdict.facts
    return taken, held


def _warnings(rendering: Rendering, needs: dict[str, set[str]]) -> list[str]:
    return rendering.warnings() + [f"{hostlist.fold(nodes)}: {ADVICE[need]}" for need, nodes in needs.items() if nodes]
