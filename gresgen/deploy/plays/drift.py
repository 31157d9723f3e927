"""The drift playbook's one step for the whole fleet."""

import contextlib
import dataclasses
import os
from typing import Any

from msgspec.structs import replace

from gresgen.common import atomic
from gresgen.deploy.hosts.run_state import HostReport, RunState
from gresgen.deploy.read_fleet import read_fleet
from gresgen.drift.compare import compare
from gresgen.drift.formats import FORMATS
from gresgen.errors import GresgenError
from gresgen.facts.cuda_order import with_order_as_known_in
from gresgen.facts.schema import Facts
from gresgen.plan.consent import Consent, check_settings_are_given
from gresgen.plan.install.advice import describe_plan
from gresgen.plan.install.fleet import plan_fleet
from gresgen.plan.kinds import ChangeKind
from gresgen.plan.state.host import PlayHosts
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.wording import THESE_NODES, describe_holds
from gresgen.present.reports import report_format


def check_drift(state: RunState, options: dict[str, Any], play: PlayHosts) -> dict[str, Any]:
    """Return the result of gresgen.gpu.drift."""
    form, reports = report_format(options["report"]), state.reports()
    answered = [report for report in reports if report.observation]
    known = read_fleet(state, answered, play, options["settings"], options["facts_dir"])
    if not known.baselines.facts:
        raise GresgenError(
            f"{options['facts_dir']}: holds no facts to compare with. Set gresgen_facts_dir to the folder that has "
            "them. If there is none yet, gresgen.gpu.adopt or gresgen.gpu.site makes it"
        )
    check_settings_are_given(known, None)
    live = {name: host.facts for name, host in known.hosts.items() if isinstance(host.facts, Facts)}
    unreadable = [str(host.facts) for name, host in known.hosts.items() if name not in live]
    warnings = [*known.warnings, *known.baselines.folder.damaged.values(), *unreadable]
    if not live:
        raise GresgenError("no host answered, so nothing was compared. Mend the hosts' errors above, and run again")
    names = {*known.baselines.facts, *live}.difference(known.former_names.values())
    stored = {name: facts for name in names if (facts := _baseline(known, name, live.get(name)))}
    drift = compare(
        stored,
        live,
        known.site,
        unknown={*stored, *known.hosts, *_unreached(known, reports)}.difference(live, known.former_names.values()),
        stale_files={name: paths for name, paths in _stale_files(known).items() if paths and name in stored},
        accept_with="`gresgen.gpu.site -e gresgen_accept=NODE`",
    )
    summary = FORMATS["text"](drift)
    if drift.findings:
        with contextlib.suppress(GresgenError):
            # What gresgen.gpu.site --check would print.
            summary += f"\n{describe_plan(plan_fleet(known, Consent(), assume_installed=True))}"
    if form:
        atomic.write(os.path.abspath(options["report"]), (summary if form == "text" else FORMATS[form](drift)).encode())
    return {"changed": False, "matters": drift.matters, "summary": summary, "warnings": list(dict.fromkeys(warnings))}


def _baseline(known: KnownFleet, name: str, live: Facts | None) -> Facts | None:
    """A node's baseline. A record does not tell the driver, so that is taken to be as it is now."""
    facts = known.baseline_of(name)
    return replace(facts, driver=live.driver) if facts and live and name in known.baselines.from_record else facts


def _unreached(known: KnownFleet, reports: list[HostReport]) -> set[str]:
    node_of = {entry.role.host: name for name, entry in known.baselines.entries.items()}
    return {node_of.get(report.host, report.node) for report in reports if not report.observation}


def _stale_files(known: KnownFleet) -> dict[str, list[str]]:
    """For each host, the files that differ from what the baselines give, or why it cannot get them."""
    # An order of CUDA's that only the folder or only the record knows makes no file stale.
    installed = {name: entry.facts for name, entry in known.baselines.entries.items()}
    facts = {name: with_order_as_known_in(installed.get(name), each) for name, each in known.baselines.facts.items()}
    known = dataclasses.replace(known, baselines=replace(known.baselines, facts=facts))
    plan = plan_fleet(known, Consent(allowed=frozenset(ChangeKind), replace_foreign=True), take_fresh_facts=False)
    stale = {name: [edit.path for edit in each.edits] for name, each in plan.hosts.by_node.items()}
    held = {name: describe_holds(holds).replace(THESE_NODES, name) for name, holds in plan.holds.items()}
    return stale | {name: [text] for name, text in held.items() if name in known.hosts}
