"""The drift playbook's one step for the whole fleet."""

import contextlib
import os
from typing import Any

from msgspec.structs import replace

from gresgen.common import atomic
from gresgen.deploy.fleet_plan import FleetPlan
from gresgen.deploy.known_fleet import KnownFleet
from gresgen.deploy.new_record import check_settings_are_given
from gresgen.deploy.options import ALLOW_KINDS, Consent, PlayHosts
from gresgen.deploy.plan_text import describe_plan
from gresgen.deploy.run_state import RunState
from gresgen.drift.compare import compare
from gresgen.drift.formats import FORMATS
from gresgen.errors import GresgenError
from gresgen.facts.schema import Facts
from gresgen.present.reports import report_format


def check_drift(state: RunState, options: dict[str, Any], play: PlayHosts) -> dict[str, Any]:
    """Return the result of gresgen.gpu.drift."""
    form, reports = report_format(options["report"]), state.reports()
    known = KnownFleet(
        state, [report for report in reports if report.observation], options["settings"], options["facts_dir"]
    )
    if not known.baselines.facts:
        raise GresgenError(
            f"{options['facts_dir']}: holds no facts to compare with. Set gresgen_facts_dir to the folder that has "
            "them. If there is none yet, gresgen.gpu.adopt or gresgen.gpu.site makes it"
        )
    check_settings_are_given(known, None)
    live, warnings = {}, [*known.warnings, *known.baselines.folder.damaged.values()]
    for name, report in known.reports.items():
        try:
            live[name] = report.facts()
        except GresgenError as error:
            warnings.append(str(error))
    if not live:
        raise GresgenError("no host answered, so nothing was compared. Mend the hosts' errors above, and run again")
    stored = {
        name: facts for name in {*known.baselines.facts, *live} if (facts := _baseline(known, name, live.get(name)))
    }
    # With those outside --limit, or no longer in the inventory.
    named = {entry.role.host: name for name, entry in known.baselines.entries.items()}
    unreached = {named.get(report.host, report.node) for report in reports if not report.observation}
    unknown = {*stored, *known.reports, *unreached} - live.keys() - set(known.former_names.values())
    for former in known.former_names.values():
        stored.pop(former)
    as_stored = FleetPlan(
        known, Consent(allowed=frozenset(ALLOW_KINDS), replace_foreign=True), play, take_fresh_facts=False
    )
    stale_files, accept_with = _stale_files(as_stored, stored), "`gresgen.gpu.site -e gresgen_accept=NODE`"
    drift = compare(stored, live, known.site, unknown=unknown, stale_files=stale_files, accept_with=accept_with)
    summary = FORMATS["text"](drift)
    if drift.findings:
        with contextlib.suppress(GresgenError):
            # What gresgen.gpu.site --check would print.
            summary += f"\n{describe_plan(FleetPlan(known, Consent(), play, assume_installed=True))}"
    if form:
        atomic.write(os.path.abspath(options["report"]), (summary if form == "text" else FORMATS[form](drift)).encode())
    return {"changed": False, "matters": drift.matters, "summary": summary, "warnings": list(dict.fromkeys(warnings))}


def _baseline(known: KnownFleet, name: str, live: Facts | None) -> Facts | None:
    """A node's baseline. A record does not tell the driver, so that is taken to be as it is now."""
    facts = known.baseline_of(name)
    return replace(facts, driver=live.driver) if facts and live and name in known.baselines.from_record else facts


def _stale_files(plan: FleetPlan, stored: dict[str, Facts]) -> dict[str, list[str]]:
    """For each host, the files that differ from what the baselines give, or why it cannot get them."""
    stale = {name: [edit.path for edit in each.edits] for name, each in plan.host_plans.items()}
    stale |= {name: [cause] for name, cause in plan.held.items() if name in plan.known.reports}
    return {name: paths for name, paths in stale.items() if paths and name in stored}
