"""The drift playbook's one step for the whole fleet."""

import os
from typing import Any

from gresgen.common import atomic
from gresgen.deploy.plan import Planner
from gresgen.deploy.settle import answered
from gresgen.deploy.spool import Spool
from gresgen.deploy.visit import site_from
from gresgen.drift.compare import compare
from gresgen.drift.formats import FORMATS
from gresgen.errors import GresgenError
from gresgen.facts import store
from gresgen.render import render

ENDINGS = {".txt": "text", ".json": "json", ".md": "markdown", ".html": "html"}


def check(spool: Spool, options: dict[str, Any]) -> dict[str, Any]:
    """The result of gresgen.gpu.drift."""
    path = options["report"]
    form = ENDINGS.get(os.path.splitext(path)[1].lower()) if path else None
    if path and not form:
        raise GresgenError(f"{path}: a report's name must end in one of {', '.join(ENDINGS)}")
    site, facts_dir = site_from(options["settings"]), options["facts_dir"]
    stored = store.read_all(facts_dir) if os.path.isdir(facts_dir) else {}
    if not stored:
        raise GresgenError(f"{facts_dir}: holds no facts to compare with; run gresgen.gpu.site first")
    planner = Planner(render(stored.values(), site), spool, store.retired_nodes(facts_dir), replace_foreign=True)
    live, stale, warnings = {}, {}, []
    for report in answered(spool, options["settings"]):
        try:
            live[report.node] = report.facts()
        except GresgenError as error:
            warnings.append(str(error))
        if report.node in stored and report.places and report.survey:
            plan = planner.plan(report.node, report.places, report.survey)
            if plan.error or plan.edits:
                stale[report.node] = [plan.error] if plan.error else [edit.path for edit in plan.edits]
    if not live:
        raise GresgenError("no host answered, so nothing was compared")
    # With those outside --limit, or no longer in the inventory.
    unknown = {*stored, *(report.node for report in spool.reports())} - live.keys()
    drift = compare(stored, live, site, unknown=unknown, stale_files=stale)
    if form:
        atomic.write(os.path.abspath(path), FORMATS[form](drift).encode())
    return {"changed": False, "matters": drift.matters, "summary": FORMATS["text"](drift), "warnings": warnings}
