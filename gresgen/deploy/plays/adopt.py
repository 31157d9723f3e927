"""The adopt playbook's one step for the whole fleet. It writes on the controller alone."""

import functools
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from gresgen.adopt.adoption import Adoption, adopt
from gresgen.adopt.other_tools import offer_variables
from gresgen.adopt.report import about_existing_settings
from gresgen.adopt.site_files import FilesToAdopt
from gresgen.common import atomic
from gresgen.common.content import digest, to_bytes
from gresgen.deploy.hosts.run_state import RunState
from gresgen.deploy.options import site_from
from gresgen.deploy.read_fleet import read_fleet
from gresgen.deploy.records import approved_lines
from gresgen.errors import GresgenError, printable
from gresgen.facts import store
from gresgen.facts.schema import Facts
from gresgen.plan.causes import InstallCause
from gresgen.plan.consent import Consent
from gresgen.plan.install.advice import describe_plan
from gresgen.plan.install.fleet import FleetPlan, plan_fleet
from gresgen.plan.state.host import PlayHosts
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.plan.wording import describe_holds, once_for_all_nodes
from gresgen.settings.default_file import DEFAULT_FILE
from gresgen.settings.site import Site
from gresgen.util.hostlist import fold


def adopt_site(state: RunState, options: dict[str, Any], play: PlayHosts, check: bool) -> dict[str, Any]:
    """Return the result of gresgen.gpu.adopt."""
    given, facts_dir = options["settings"], os.path.abspath(options["facts_dir"])
    path = None if given and not isinstance(given, str) else given or DEFAULT_FILE
    existing = site_from(given) if path is None or os.path.lexists(path) else None
    known = _read_fleet(state, play, existing or Site({"targets": ["slurm"]}), facts_dir)
    _check_can_be_adopted(known)
    fresh = _fresh_facts(known)
    facts = {name: each for name, each in known.baselines.facts.items() if name not in known.hosts} | fresh
    installed = known.record.made_with.keys() & known.record.nodes.keys() if existing else set()
    adoption = adopt(
        list(_files_to_adopt(known, facts.keys() - installed)),
        facts.values(),
        existing,
        slurm_version=options["slurm_version"] or None,
        move_node_lines=options["move_node_lines"],
    )
    stored = _facts_to_store(known, fresh)
    plan = plan_fleet(_read_fleet(state, play, adoption.settings, facts_dir), Consent(), assume_installed=True)
    if not check:
        _write(plan.known, stored, None if existing else path, adoption.text)
    advice = adoption.advice(_on_prolog(plan, adoption))
    variables = offer_variables(adoption.other_tool, None if existing or check else path)
    said = [_about_settings(adoption, existing, path, check), advice, variables, *_describe(plan, adoption)]
    return {
        "changed": bool(stored) or not existing,
        "settings": adoption.text,
        "stored": fold(each.node for each in stored),
        "held": fold(plan.holds),
        "summary": "\n\n".join(filter(None, said)),
        "warnings": [*known.warnings, *_warnings(state, known)],
    }


def _read_fleet(state: RunState, play: PlayHosts, site: Site, facts_dir: str) -> KnownFleet:
    reports = [report for report in state.reports() if report.observation]
    for report in reports:
        # The hosts were visited before there were settings.
        report.settings_digest = None
    templates = {"templates": os.path.abspath(site.templates)} if site.templates else {}
    return read_fleet(state, reports, play, site.data | templates, facts_dir)


def _check_can_be_adopted(known: KnownFleet) -> None:
    if not known.hosts:
        raise GresgenError("no host answered, so nothing was written. Mend the hosts' errors above, and run again")
    if not known.reference.has_slurm_conf:
        hosts = fold(host.name for host in known.hosts.values())
        raise GresgenError(
            printable(f"{hosts}: no slurm.conf was found, so nothing was written. Set gresgen_slurm_dir to its folder")
        )
    if damaged := known.baselines.folder.damaged:
        raise GresgenError(f"{next(iter(damaged.values()))}. Nothing was written. Restore that file, or delete it")


def _fresh_facts(known: KnownFleet) -> dict[str, Facts]:
    """The facts of this run that show no fault. The plan says what is wrong with the other nodes."""
    decisions = {name: known.judge_facts(host, host.live_facts()) for name, host in known.hosts.items()}
    return {name: each.facts for name, each in decisions.items() if each.facts and not each.faults}


def _facts_to_store(known: KnownFleet, fresh: dict[str, Facts]) -> list[Facts]:
    """A node that has been installed keeps its baseline, so that drift still sees what changed."""
    installed, stored = known.baselines.entries, known.baselines.folder.facts
    return [facts for name, facts in fresh.items() if name not in installed and stored.get(name) != facts]


def _files_to_adopt(known: KnownFleet, nodes: Collection[str]) -> Iterator[FilesToAdopt]:
    """Each copy with the nodes that read it, the one that speaks for the cluster first."""
    nodes_of: dict[SlurmCopy, list[str]] = {copy: [] for copy in (known.reference, *known.hosts_by_copy)}
    for name in sorted(nodes):
        nodes_of[known.copy_of(name)].append(name)
    for copy, names in nodes_of.items():
        nodes_path = copy.nodes_path or f"{copy.folder}/nodes.conf"
        foreign = filter(copy.is_foreign, (copy.gres_path, nodes_path))
        digests = {path: digest(to_bytes(copy.texts[path])) for path in foreign}
        hosts = fold(host.name for host in known.hosts_by_copy.get(copy, known.hosts.values()))
        view = functools.partial(copy.view, order_sources=known.order_sources)
        yield FilesToAdopt(hosts, copy.folder, nodes_path, view, names, digests)


def _on_prolog(plan: FleetPlan, adoption: Adoption) -> str:
    holds = plan.held_for(InstallCause.NEEDS_PROLOG)
    # The prolog would not free a node that adopt holds for another cause, and jobs there would fail for lack of it.
    freed, harmed = sorted(holds.keys() - adoption.would_lose), holds.keys() & adoption.would_lose
    lines = once_for_all_nodes((name, f"{holds[name].describe()}.") for name in freed)
    if freed and harmed:
        lines.append(
            f"Do none of that while {fold(harmed)} is held back. It keeps your lines, and the variable could give its "
            "jobs another model than they ask for."
        )
    return "\n".join(lines)


def _write(known: KnownFleet, stored: list[Facts], path: str | None, text: str) -> None:
    facts_dir = known.baselines.folder.path
    if path and not os.path.isdir(os.path.dirname(os.path.abspath(path))):
        raise GresgenError(f"{path}: its folder does not exist, so nothing was written. Make the folder first")
    with store.locked(facts_dir):
        approved_lines.start_from_installed(known)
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
    untold = {
        name: [hold for hold in plan.holds[name] if hold.cause is not InstallCause.NEEDS_PROLOG]
        for name in sorted(plan.holds.keys() - adoption.held)
    }
    yield "\n".join(once_for_all_nodes((name, describe_holds(holds)) for name, holds in untold.items() if holds))
    nodes_of: defaultdict[str, list[str]] = defaultdict(list)
    for name, host_plan in plan.hosts.by_node.items():
        for edit in host_plan.edits:
            nodes_of[f"{edit.path}{' (yours is backed up)' if edit.backup else ''}"].append(name)
    paths_of: defaultdict[str, list[str]] = defaultdict(list)
    for path, names in sorted(nodes_of.items()):
        paths_of[fold(names)].append(path)
    lines = [line for nodes, paths in paths_of.items() for line in (f"  {nodes}", *(f"    {path}" for path in paths))]
    yield "\n".join(map(printable, ["gresgen.gpu.site will write:", *lines])) if lines else ""
    yield f"It will hold back {fold(plan.holds)}." if plan.holds else ""
    yield describe_plan(plan, leave_out=adoption.held) or "Nothing changes for Slurm's users."


def _warnings(state: RunState, known: KnownFleet) -> Iterator[str]:
    if silent := [report.host for report in state.reports() if not report.observation]:
        yield f"{fold(silent)}: no answer, so it was not adopted, and stays as it is. Run this play again once it is up"
    if not known.controllers:
        yield "Slurm's controller is not in this run, so its gres.conf was not adopted. Run this play on it too"
