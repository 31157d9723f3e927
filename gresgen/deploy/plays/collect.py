"""The collect playbook's one step for the whole fleet. It writes on the controller alone."""

import contextlib
import os
from typing import Any

from gresgen.deploy.hosts.run_state import RunState
from gresgen.deploy.options import consent_from
from gresgen.deploy.read_fleet import read_fleet
from gresgen.deploy.records import approved_lines
from gresgen.errors import GresgenError
from gresgen.facts import accepted, store
from gresgen.plan.install.fleet import judge_facts
from gresgen.plan.state.host import PlayHosts
from gresgen.plan.wording import describe_refusals
from gresgen.util.hostlist import fold


def store_facts(state: RunState, options: dict[str, Any], play: PlayHosts, check: bool) -> dict[str, Any]:
    """Return the result of gresgen.gpu.collect. A node that has lost hardware keeps its stored facts."""
    facts_dir, reports = os.path.abspath(options["facts_dir"]), state.reports()
    answered = [report for report in reports if report.observation]
    if not answered:
        raise GresgenError("no host answered, so nothing was stored. Mend the hosts' errors above, and run again")
    with contextlib.nullcontext() if check else store.locked(facts_dir):
        known = read_fleet(state, answered, play, options["settings"], facts_dir)
        fresh, holds, warnings = judge_facts(known, consent_from(options), take_fresh_facts=True)
        new = {name: facts for name, facts in fresh.items() if known.baselines.folder.facts.get(name) != facts}
        if not check:
            approved_lines.start_from_installed(known)
        for name, facts in () if check else new.items():
            accepted.remember(facts_dir, known.baseline_of(name), facts)
            store.write(facts_dir, facts)
    return {
        "changed": bool(new),
        "stored": fold(new),
        "held": fold(holds),
        "refusals": describe_refusals(holds),
        "warnings": [*known.warnings, *warnings],
    }
