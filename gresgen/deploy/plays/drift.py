"""The drift playbook's one step for the whole fleet."""

import contextlib
import dataclasses
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from msgspec.structs import replace

from gresgen.common import atomic
from gresgen.deploy.hosts.run_state import HostReport, RunState
from gresgen.deploy.read_fleet import read_fleet
from gresgen.drift import on_hosts
from gresgen.drift.compare import compare
from gresgen.drift.formats import FORMATS
from gresgen.drift.outcomes import NodeDrift
from gresgen.drift.report import FindingDetail
from gresgen.errors import GresgenError
from gresgen.facts import accepted
from gresgen.facts.cuda_order import with_order_as_known_in
from gresgen.facts.schema import Facts
from gresgen.plan.consent import Consent, check_settings_are_given
from gresgen.plan.install.advice import describe_plan
from gresgen.plan.install.fleet import plan_fleet
from gresgen.plan.kinds import ChangeKind
from gresgen.plan.state.host import PlayHosts
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.present.reports import report_format
from gresgen.util.hostlist import fold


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
        on_hosts=[(name, found) for name, found in _on_hosts(known) if name in stored and name in live],
        accept_with="`-e gresgen_accept=NODE` in your next play",
    )
    drift = replace(
        drift, silent_gpu_nodes=_silent_gpu_nodes(known, reports, live), accepted_losses=_accepted_losses(known)
    )
    summary = FORMATS["text"](drift)
    if drift.findings:
        with contextlib.suppress(GresgenError):
            # What gresgen.gpu.site --check would print.
            summary += f"\n{describe_plan(plan_fleet(known, Consent(), assume_installed=True))}"
    if form:
        atomic.write(os.path.abspath(options["report"]), (summary if form == "text" else FORMATS[form](drift)).encode())
    return {
        "changed": False,
        "matters": drift.matters,
        "silent": fold(drift.silent_gpu_nodes),
        "summary": summary,
        "warnings": list(dict.fromkeys(warnings)),
    }


def _baseline(known: KnownFleet, name: str, live: Facts | None) -> Facts | None:
    """A node's baseline. A record does not tell the driver, so that is taken to be as it is now."""
    facts = known.baseline_of(name)
    return replace(facts, driver=live.driver) if facts and live and name in known.baselines.from_record else facts


def _unreached(known: KnownFleet, reports: list[HostReport]) -> set[str]:
    node_of = {entry.role.host: name for name, entry in known.baselines.entries.items()}
    return {node_of.get(report.host, report.node) for report in reports if not report.observation}


def _silent_gpu_nodes(known: KnownFleet, reports: list[HostReport], live: Collection[str]) -> tuple[str, ...]:
    """The nodes with GPUs for jobs that were asked, and gave no facts. One with a `like` may be down on purpose."""

    def must_answer(name: str) -> bool:
        facts, entry = known.baselines.facts.get(name), known.baselines.entries.get(name)
        gets_jobs = bool(known.site.for_node(name).targets) and not (entry and entry.role.is_not_a_node)
        return bool(facts and facts.gpus) and gets_jobs and known.site.lender_of.get(name, name) == name

    return tuple(sorted(filter(must_answer, {*_unreached(known, reports), *known.hosts}.difference(live))))


def _accepted_losses(known: KnownFleet) -> tuple[FindingDetail, ...]:
    nodes: defaultdict[str, list[str]] = defaultdict(list)
    for name, text in accepted.losses(known.baselines.folder.path, known.baselines.facts):
        nodes[text].append(name)
    return tuple(FindingDetail(text, tuple(names)) for text, names in nodes.items())


def _on_hosts(known: KnownFleet) -> Iterator[tuple[str, NodeDrift]]:
    """Compare the hosts' files with what the baselines give, and with what their slurmds have loaded."""
    # An order of CUDA's that only the folder or only the record knows makes no file stale.
    installed = {name: entry.facts for name, entry in known.baselines.entries.items()}
    facts = {name: with_order_as_known_in(installed.get(name), each) for name, each in known.baselines.facts.items()}
    known = dataclasses.replace(known, baselines=replace(known.baselines, facts=facts))
    plan = plan_fleet(known, Consent(allowed=frozenset(ChangeKind), replace_foreign=True), take_fresh_facts=False)
    yield from on_hosts.stale_files(plan)
    yield from on_hosts.older_trees(plan)
    yield from on_hosts.not_loaded(known.hosts)
