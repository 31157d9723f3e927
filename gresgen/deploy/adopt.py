"""The adopt playbook's one step for the whole fleet. It writes on the controller alone."""

import functools
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from gresgen.adopt.adoption import Adoption
from gresgen.adopt.report import about_existing_settings
from gresgen.adopt.site_files import SiteFiles
from gresgen.cluster.view import ClusterView
from gresgen.common import atomic
from gresgen.common.content import digest, to_bytes
from gresgen.deploy.fleet_plan import FleetPlan
from gresgen.deploy.known_fleet import KnownFleet
from gresgen.deploy.options import Consent, PlayHosts, site_from
from gresgen.deploy.plan_text import by_cause, describe_plan
from gresgen.deploy.run_state import RunState
from gresgen.deploy.slurm_copies import SlurmCopy
from gresgen.errors import GresgenError, printable
from gresgen.facts import baseline, store
from gresgen.facts.schema import Facts
from gresgen.normalize.model import Fleet
from gresgen.settings.default_file import DEFAULT_FILE
from gresgen.settings.site import Site
from gresgen.util.hostlist import fold


def adopt_site(state: RunState, options: dict[str, Any], play: PlayHosts, check: bool) -> dict[str, Any]:
    """Return the result of gresgen.gpu.adopt."""
    given, facts_dir = options["settings"], os.path.abspath(options["facts_dir"])
    path = None if given and not isinstance(given, str) else given or DEFAULT_FILE
    existing = site_from(given) if path is None or os.path.lexists(path) else None
    known = _known_fleet(state, existing or Site({"targets": ["slurm"]}), facts_dir)
    if not known.reports:
        raise GresgenError("no host answered, so nothing was written. Mend the hosts' errors above, and run again")
    if not known.slurm.reference.has_slurm_conf:
        hosts = fold(report.host for report in known.reports.values())
        raise GresgenError(
            printable(f"{hosts}: no slurm.conf was found, so nothing was written. Set gresgen_slurm_dir to its folder")
        )
    fresh, unusable = _fresh_facts(known)
    facts = {name: each for name, each in (known.baselines.facts | fresh).items() if name not in unusable}
    installed = known.reference_record.made_with.keys() if existing else set()
    adoption = Adoption(
        list(_site_files(known, facts.keys() - installed)),
        facts.values(),
        existing,
        slurm_version=options["slurm_version"] or None,
        move_node_lines=options["move_node_lines"],
    )
    # A node that has been installed keeps its baseline, so that drift still sees what changed.
    stored = [each for name, each in fresh.items() if name not in known.baselines.entries]
    stored = [each for each in stored if known.baselines.folder.facts.get(each.node) != each]
    plan = FleetPlan(_known_fleet(state, adoption.settings, facts_dir), Consent(), play, assume_installed=True)
    if not check:
        _write(facts_dir, stored, None if existing else path, adoption.text)
    # The prolog would not free a node that adopt holds for another cause, and jobs there would fail for lack of it.
    awaiting = {name: cause for name, cause in plan.awaiting_prolog.items() if name not in adoption.would_lose}
    on_prolog = "\n".join(f"{cause}." for cause in by_cause(awaiting))
    if awaiting and (harmed := plan.awaiting_prolog.keys() - awaiting.keys()):
        cause = "It keeps your lines, and the variable could give its jobs another model than they ask for"
        on_prolog += f"\nDo none of that while {fold(harmed)} is held back. {cause}."
    said = [_about_settings(adoption, existing, path, check), adoption.advice(on_prolog), *_describe(plan, adoption)]
    return {
        "changed": bool(stored) or not existing,
        "settings": adoption.text,
        "stored": fold(each.node for each in stored),
        "held": fold(plan.held),
        "summary": "\n\n".join(filter(None, said)),
        "warnings": [*known.warnings, *_warnings(known)],
    }


def _known_fleet(state: RunState, site: Site, facts_dir: str) -> KnownFleet:
    reports = [report for report in state.reports() if report.observation]
    for report in reports:
        # The hosts were visited before there were settings.
        report.settings_digest = None
    templates = {"templates": os.path.abspath(site.templates)} if site.templates else {}
    return KnownFleet(state, reports, site.data | templates, facts_dir)


def _fresh_facts(known: KnownFleet) -> tuple[dict[str, Facts], set[str]]:
    """The facts of this run that show no fault, and the nodes whose facts do. The plan says why."""
    if damaged := known.baselines.folder.damaged:
        raise GresgenError(f"{next(iter(damaged.values()))}. Nothing was written. Restore that file, or delete it")
    fresh, unusable = {}, set()
    for name, report in known.reports.items():
        decision = baseline.evaluate(known.baseline_of(name), report.facts())
        if decision.faults or decision.facts is None:
            unusable.add(name)
        else:
            fresh[name] = decision.facts
    return fresh, unusable


def _site_files(known: KnownFleet, nodes: Collection[str]) -> Iterator[SiteFiles]:
    """Each copy with the nodes that read it, the one that speaks for the cluster first."""
    site = known.slurm
    nodes_of: dict[SlurmCopy, list[str]] = {copy: [] for copy in (site.reference, *site.own_copy.values())}
    for name in sorted(nodes):
        host = known.reports[name].host if name in known.reports else ""
        nodes_of[site.own_copy.get(host, site.reference)].append(name)
    for copy, names in nodes_of.items():
        nodes_path = copy.nodes_path or f"{copy.folder}/nodes.conf"
        foreign = filter(copy.is_foreign, (copy.gres_path, nodes_path))
        digests = {path: digest(to_bytes(copy.texts[path])) for path in foreign}
        hosts = fold(report.host for report in copy.hosts or known.reports.values())
        yield SiteFiles(hosts, copy.folder, nodes_path, functools.partial(_view, copy), names, digests)


def _view(copy: SlurmCopy, fleet: Fleet, only: Collection[str]) -> ClusterView:
    return copy.view(fleet, None, only)


def _write(facts_dir: str, stored: list[Facts], path: str | None, text: str) -> None:
    if path and not os.path.isdir(os.path.dirname(os.path.abspath(path))):
        raise GresgenError(f"{path}: its folder does not exist, so nothing was written. Make the folder first")
    with store.locked(facts_dir):
        for facts in stored:
            store.write(facts_dir, facts)
        if path:
            atomic.write(os.path.abspath(path), text.encode())


def _about_settings(adoption: Adoption, existing: Site | None, path: str | None, check: bool) -> str:
    if existing is None:
        return f"{path} {'would get' if check else 'now has'} these settings:\n\n{adoption.text.rstrip()}"
    return "\n\n".join(filter(None, [about_existing_settings(existing.source, adoption.text), adoption.text.rstrip()]))


def _describe(plan: FleetPlan, adoption: Adoption) -> Iterator[str]:
    """What gresgen.gpu.site does with these settings. The advice has said why it holds some of the nodes."""
    untold = {name: cause for name, cause in plan.held.items() if cause != plan.awaiting_prolog.get(name)}
    yield "\n".join(by_cause({name: cause for name, cause in untold.items() if name not in adoption.held}))
    nodes_of: defaultdict[str, list[str]] = defaultdict(list)
    for name, host_plan in plan.host_plans.items():
        for edit in host_plan.edits:
            nodes_of[f"{edit.path}{' (yours is backed up)' if edit.backup else ''}"].append(name)
    paths_of: defaultdict[str, list[str]] = defaultdict(list)
    for path, names in sorted(nodes_of.items()):
        paths_of[fold(names)].append(path)
    lines = [line for nodes, paths in paths_of.items() for line in (f"  {nodes}", *(f"    {path}" for path in paths))]
    yield "\n".join(map(printable, ["gresgen.gpu.site will write:", *lines])) if lines else ""
    yield f"It will hold back {fold(plan.held)}." if plan.held else ""
    yield describe_plan(plan, leave_out=adoption.held) or "Nothing changes for Slurm's users."


def _warnings(known: KnownFleet) -> Iterator[str]:
    if silent := [report.host for report in known.state.reports() if not report.observation]:
        yield f"{fold(silent)}: no answer, so it was not adopted, and stays as it is. Run this play again once it is up"
    if not known.slurm.controllers:
        yield "Slurm's controller is not in this run, so its gres.conf was not adopted. Run this play on it too"
