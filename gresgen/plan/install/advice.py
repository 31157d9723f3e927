"""What a run tells the admin, and leaves for the admin to do."""

import dataclasses
import shlex
from collections.abc import Collection, Iterator, Mapping, Set
from typing import NamedTuple

from gresgen.errors import printable
from gresgen.lint.findings import Finding
from gresgen.plan import loaded
from gresgen.plan.causes import InstallCause
from gresgen.plan.compare import Comparison, fatal
from gresgen.plan.install import new_record, prolog_advice, stateless_nodes
from gresgen.plan.install.fleet import FleetPlan
from gresgen.plan.install.host_files import needs_restart
from gresgen.plan.install.slurm import SlurmPlan
from gresgen.plan.state.host import Owed
from gresgen.plan.state.install_paths import folder_variable
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.record import InstallRecord
from gresgen.plan.wording import (
    ADVICE,
    FOR_TOOL,
    MAX_GROUPS,
    MAX_SHOWN,
    REBOOT_TO_SPLIT,
    describe_changes,
    describe_danger,
    describe_refusals,
    once_for_all_nodes,
)
from gresgen.targets import image, slurm
from gresgen.targets.input_warnings import unmatched_withhold
from gresgen.targets.slurm import new_cluster
from gresgen.targets.slurm.node_lines import node_lines
from gresgen.util.hostlist import fold

# For a play with `serial`, before its last batch.
_STALE_SO_FAR = "their scheduler files are now stale. Run the play on them, unless its last batch updates them"
_LEAVING = (
    "they leave Slurm at the next restart, which ends each job that has one of them, also on its other nodes. Wait "
    "until they are idle"
)
# The folder that advice proposes for the output of `gresgen render`.
_OUTPUT_FOLDER = "out"
ONLY_A_CHECK = (
    "this run is only a check, so nothing was installed or stored. It says what a run without --check would do"
)


class Advice(NamedTuple):
    plan: str
    # The nodes for each key of ADVICE.
    needs: Mapping[str, Set[str]]
    warnings: list[str]
    # The warnings that running jobs depend on.
    dangers: list[str]


def advise(plan: FleetPlan, installed: InstallRecord, in_step: Set[str]) -> Advice:
    """`in_step` are the hosts that get their plan, or fail with their hold, in this step of the play."""
    known, later = plan.known, plan.known.play.later
    told_earlier = {name for name, host in known.hosts.items() if host.was_planned and name not in in_step}
    needs = _needs(plan, installed, in_step, told_earlier)
    # What describes the files is said in the run that changes them, and not in each later one.
    is_news = any(each.edits for each in plan.hosts.by_node.values()) or _brings_news(known, installed)
    warnings = [
        *dict.fromkeys([*known.warnings, *plan.warnings]),
        *(_on_rendered_files(plan) if is_news or not known.hosts else ()),
        *plan.hosts.warnings,
    ]
    if known.hosts and not (later or plan.attempt.rendering.only):
        warnings += _on_stateless_nodes(plan)
    if plan.hosts.by_node and not later:
        warnings += _notes(plan, is_news)
    texts = ADVICE | ({"stale": _STALE_SO_FAR} if later else {}) | (FOR_TOOL if known.site.has_other_tool else {})
    to_warn = needs | {"restart": needs["restart"] - _yet_to_start(plan), "drain": set()}
    if to_split := {name for name in needs["reboot"] if plan.attempt.fleet.nodes[name].lacks_its_layout}:
        to_warn["reboot"] = needs["reboot"] - to_split
        warnings.append(f"{fold(to_split)}: {REBOOT_TO_SPLIT}")
    warnings += (f"{fold(nodes)}: {texts[need]}" for need, nodes in to_warn.items() if nodes)
    dangers = [describe_danger(needs["drain"], texts["drain"])] if needs["drain"] else []
    dangers += _on_nodes_that_leave(plan)
    for owed, nodes in _still_owed(known, in_step, needs).items():
        needs["restart"] |= nodes
        if owed.needs_drain:
            needs["drain"] |= nodes
            dangers.append(describe_danger(nodes, loaded.WORDING[owed]))
        else:
            warnings.append(f"{fold(nodes)}: {loaded.WORDING[owed]}")
    return Advice(describe_plan(plan, leave_out=told_earlier | later), needs, warnings, dangers)


def refusals(plan: FleetPlan, only: Set[str] | None = None) -> str:
    """Why nodes are held back. A host whose install failed has said so itself, and a later batch says its own."""
    known = plan.known
    failed = {name for name, host in known.hosts.items() if host.failure}
    names = plan.holds.keys() - known.play.later - failed
    return describe_refusals({name: plan.holds[name] for name in names if only is None or name in only})


def _on_nodes_that_leave(plan: FleetPlan) -> Iterator[str]:
    if plan.slurm and plan.hosts.by_node and not plan.known.play.later:
        comparison = plan.slurm.review.reference
        removed = comparison.offers_before.keys() - comparison.offers_after.keys()
        if removed and comparison.before.has_slurm_conf:
            yield describe_danger(removed, _LEAVING)


def _still_owed(known: KnownFleet, in_step: Set[str], needs: Mapping[str, Set[str]]) -> dict[Owed, set[str]]:
    """What earlier runs have left, unless this run's own changes ask for as much."""
    nodes: dict[Owed, set[str]] = {}
    for name in in_step:
        owed = loaded.left_by_earlier_runs(known.hosts[name])
        if owed and name not in needs["drain" if owed.needs_drain else "restart"]:
            nodes.setdefault(owed, set()).add(name)
    return nodes


def _needs(plan: FleetPlan, installed: InstallRecord, in_step: Set[str], told: Set[str]) -> dict[str, set[str]]:
    plans = {name: each for name, each in plan.hosts.by_node.items() if name in in_step}
    needs = {need: {name for name, each in plans.items() if need in each.needs} for need in ADVICE}
    if plan.slurm:
        # Nodes outside the run may need one too.
        needs["drain"] = set(filter(plan.slurm.review.needs_drain, plan.slurm.texts.managed)) - told
        if plan.slurm.texts.for_tool:
            needs["restart"] |= (plan.slurm.changes.keys() & plan.slurm.texts.managed) - told
    if plan.hosts.by_node and _brings_news(plan.known, installed):
        needs["stale"] = _stale_hosts(plan, in_step) - plan.known.play.later
    return needs


def describe_plan(plan: FleetPlan, leave_out: Collection[str] = ()) -> str:
    """What changes for Slurm's users, and what would have on the nodes that are held back. Empty if nothing does."""
    changes = plan.slurm.changes if plan.slurm and plan.attempt.active else {}
    made = {name: each for name, each in changes.items() if name not in plan.holds and name not in leave_out}
    # Where Slurm would not work, what it seems to offer says nothing.
    untold = {*leave_out, *plan.held_for(InstallCause.NODE_WOULD_NOT_WORK)}
    held = {name: each for name, each in plan.held_changes.items() if name not in untold}
    parts = [describe_changes(made), describe_changes(held, "Held back, so this does not change:")]
    if plan.slurm and plan.hosts.by_node and (moves := plan.slurm.topology.changes):
        more = [f"and {len(moves) - MAX_GROUPS} more"] if len(moves) > MAX_GROUPS else []
        parts += ["What changes in Slurm's blocks:", *(printable(f"  {line}") for line in [*moves[:MAX_GROUPS], *more])]
    if dropped := plan.hosts.dropped_prologs:
        parts += ["What changes in the task prolog, at once:", *(f"  {line}" for line in dropped)]
    if needed := plan.hosts.needed_programs:
        parts += ["Programs that are needed, whatever node_programs says:", *(f"  {line}" for line in needed)]
    return "\n".join(filter(None, parts))


def _brings_news(known: KnownFleet, installed: InstallRecord) -> bool:
    """Whether the run has other settings or facts than those that made the installed files."""
    before = known.baselines.entries
    return new_record.settings_changed(known) or any(
        name not in before or entry.facts != before[name].facts for name, entry in installed.nodes.items()
    )


def _yet_to_start(plan: FleetPlan) -> set[str]:
    """The hosts of a new Slurm cluster. They have had none of its files, so they have no daemon to restart."""
    known = plan.known
    if known.slurm.has_slurm_conf or known.reference.texts:
        return set()
    return {name for name in plan.hosts.by_node if set(known.site.for_node(name).targets) == {"slurm"}}


def _stale_hosts(plan: FleetPlan, in_step: Set[str]) -> set[str]:
    """The hosts outside this step that have a copy of a file which changes."""
    sharing = {name for file in plan.hosts.changed_files if file.place not in slurm.PLACES for name in file.nodes}
    has_new_lines = plan.slurm and not (plan.slurm.texts.for_tool or plan.slurm.review.reference.is_unchanged)
    if plan.slurm and (plan.slurm.topology.changes or has_new_lines):
        sharing.update(filter(plan.known.reads_own_files, plan.attempt.rendering.hosts_for("slurm")))
    of_earlier_batches = {name: each.edits for name, each in plan.hosts.by_node.items() if name not in in_step}
    left_behind = {name for name, edits in of_earlier_batches.items() if needs_restart(edit.path for edit in edits)}
    return (sharing - plan.known.hosts.keys()) | left_behind


def _on_rendered_files(plan: FleetPlan) -> list[str]:
    """The rendering's warnings. It lacks the nodes that were held back, and so takes their settings for unused."""
    site, rendered = plan.known.site, set(plan.attempt.fleet.nodes)
    untrue = set(site.unused_overrides(rendered)).difference(site.unused_overrides(rendered.union(plan.holds)))
    if left_out := list(filter(None, map(plan.known.baseline_of, plan.holds.keys() - rendered))):
        untrue |= {*unmatched_withhold(plan.attempt.fleet)}.difference(unmatched_withhold(plan.attempt.fleet, left_out))
    return [warning for warning in plan.attempt.rendering.warnings() if warning not in untrue]


def _notes(plan: FleetPlan, is_news: bool) -> Iterator[str]:
    """What the admin should know about the cluster as a whole, or has yet to do."""
    yield from _on_facts_folder(plan.known)
    if missing := plan.hosts.missing_files:
        variables = " or ".join(dict.fromkeys(folder_variable(place.target) for place in missing))
        yield (
            f"no host of this run has {', '.join(missing.values())}, so the scheduler does not get gresgen's lines for "
            f"that. Run the play on the scheduler's server too. If the files are in another folder, set {variables}"
        )
    if plan.slurm:
        yield from _on_nodes_without_line(plan.slurm, is_news)
        yield from prolog_advice.notes(plan, plan.slurm)
        yield from _on_list_of_nodes(plan.slurm.review.reference)
        yield from _on_files_that_cannot_come_back(plan.slurm)
        yield from plan.slurm.topology.notes
        yield from plan.slurm.topology.remarks if is_news else ()
        yield from _files_to_copy(plan, plan.slurm.changes.keys() & plan.slurm.texts.managed)


def _on_facts_folder(known: KnownFleet) -> Iterator[str]:
    if behind := known.baselines.behind() - known.hosts.keys():
        yield (
            f"{fold(behind)}: the facts folder is older than what is installed, so the installed facts were used and "
            "nothing is lost. To bring the folder up to date, pull it from git, or run the play on these nodes"
        )
    for host in known.hosts.values():
        has_two_names = host.node_is_explicit and host.name in known.baselines.facts and host.name not in known.hosts
        if has_two_names and host.node not in known.former_names:
            yield (
                f"{host.name}: it is now called {host.node}, and the scheduler's files have both names. To take the "
                f"old one out, run `gresgen retire {known.baselines.folder.path} {host.name}`, and then the play"
            )


def _on_nodes_without_line(plan: SlurmPlan, is_news: bool) -> Iterator[str]:
    known = plan.attempt.known
    if is_news and (hosts := plan.not_nodes & known.hosts.keys()):
        yield (
            f"{fold(hosts)}: it has GPUs and does not run slurmd, so it gets no node line and no jobs. If that is "
            "right, give it an override with `targets: []`. To make it a node, give it one with `targets: [slurm]`"
        )
    undefined = (
        plan.texts.managed - (plan.review.reference.after if plan.texts.for_tool else known.reference).site_nodes
    )
    if undefined and known.reference.has_slurm_conf and not known.reference.includes_nodes_conf:
        yield f"{fold(undefined)}: Slurm lacks these nodes, so they get no jobs. {_how_to_add_nodes(plan, undefined)}"


def _on_list_of_nodes(comparison: Comparison) -> Iterator[str]:
    before, after = comparison.offers_before.keys(), comparison.offers_after.keys()
    if comparison.before.has_slurm_conf and before and before != after:
        yield (
            "Slurm's list of nodes changes, and daemons with different lists cannot pass on each other's messages. So "
            "restart slurmctld and every slurmd together, and not one by one as it suits you"
        )


def _on_files_that_cannot_come_back(plan: SlurmPlan) -> list[str]:
    """Say at the first install which lines of the site's gres.conf would stand in the way of a removal."""
    said = []
    for comparison in plan.review.comparisons:
        path = comparison.before.gres_path
        if comparison.before.is_foreign(path) and not comparison.after.is_foreign(path) and plan.files:
            undone = dataclasses.replace(comparison, before=comparison.after, after=comparison.before)
            for name, errors in undone.new_errors().by_node.items():
                said += [(name, _would_stop_removal(error)) for error in fatal(errors)[:1]]
    return once_for_all_nodes(said)[:MAX_SHOWN]


def _would_stop_removal(error: Finding) -> str:
    return (
        f"its slurmd would exit on the files that this run replaces ({error.path}:{error.lines[0]}: {error.message}). "
        "The new files work. gresgen.gpu.remove will put yours back only once that is mended in the backup"
    )


def _how_to_add_nodes(plan: SlurmPlan, undefined: Set[str]) -> str:
    """The edit that gives these nodes a line, in a slurm.conf that does not include our nodes.conf."""
    fleet, reference = plan.attempt.fleet, plan.attempt.known.reference
    classes = slurm.slurm_classes(fleet, without=fleet.nodes.keys() - undefined)
    in_nodes_conf = all(hardware.settings.slurm.node_lines == "gresgen" for hardware in classes)
    # With lines in both files, the daemons would exit.
    if reference.nodes_path and in_nodes_conf and undefined == plan.texts.managed:
        path = reference.nodes_path.removeprefix(f"{reference.folder}/")
        return f"Add `Include {path}` to slurm.conf, once every host that has a slurm.conf has that file"
    lines = [f"`NodeName={hosts} {text}`" for hosts, text in node_lines(fleet, classes, site_sets_memory=False)]
    rest = ". The next play then gives the lines of the others" if len(lines) > MAX_SHOWN else ""
    return f"Add to every copy of slurm.conf: {' and '.join(lines[:MAX_SHOWN])}{rest}"


def _files_to_copy(plan: FleetPlan, changed_nodes: set[str]) -> Iterator[str]:
    """Say where to get the files that this run cannot install."""
    known = plan.known
    out, how = _output_folder(known)
    if nodes := plan.attempt.borrowing_stable_paths & changed_nodes:
        yield (
            f"{fold(nodes)}: their lines are borrowed through `like`, and slurmd starts there only with gresgen's "
            f"files. Run the play on them once they are up, or give them `image: true` and put {out}/{image.TREE} "
            f"into their image{how}"
        )
    gets_slurm_files = any(file.place in slurm.PLACES for file in plan.hosts.changed_files)
    if gets_slurm_files and not known.slurm.has_slurm_conf:
        yield (
            "no host of this run has a slurm.conf, so no job uses these files yet. If yours is in another folder, set "
            "gresgen_slurm_dir. For a new cluster, copy the lines that GPUs need from "
            f"{out}/{new_cluster.SLURM_CONF} and {out}/{new_cluster.CGROUP_CONF}, and then start Slurm{how}"
        )


def _on_stateless_nodes(plan: FleetPlan) -> Iterator[str]:
    known, (out, how) = plan.known, _output_folder(plan.known)
    yield from once_for_all_nodes(
        (
            name,
            f"its root is on {known.hosts[name].before.volatile_root}, so what a play installs there is gone at its "
            "next boot. Give it `image: true`, and put gresgen's tree into its image. If that root does last, give "
            "it `image: false`",
        )
        for name in sorted(known.stateless)
        if not known.site.for_node(name).image
    )
    if known.output_folder and (nodes := stateless_nodes.missing_from_tree(plan.attempt, plan.fresh.keys())):
        yield (
            f"{fold(nodes)}: this run lacks facts that give these nodes their files, so {out}/{image.TREE} is not "
            "written. Run the play on them until it passes, or retire them"
        )
    elif nodes := {*stateless_nodes.unlike_tree(plan.attempt), *plan.held_for(InstallCause.NEEDS_TREE)}:
        yield (
            f"{fold(nodes)}: they have not booted with today's tree. Put {out}/{image.TREE} into their image, and "
            f"reboot them once they are idle{how}"
        )
    plans = ((name, plan.hosts.by_node[name]) for name in known.stateless & plan.hosts.by_node.keys())
    changing = (name for name, each in plans if needs_restart(edit.path for edit in each.edits))
    if nodes := {name for name in changing if stateless_nodes.loses_slurm_files(known.hosts[name])}:
        yield (
            f"{fold(nodes)}: they read Slurm's files from their image, and their next boot brings the old ones back. "
            f"Copy the new ones from {out}/slurm into the image now{how}"
        )


def _output_folder(known: KnownFleet) -> tuple[str, str]:
    """The folder to copy files from, and a sentence on how to write it if the play does not."""
    if known.output_folder:
        return known.output_folder, ""
    return _OUTPUT_FOLDER, f". To write the folder {_OUTPUT_FOLDER}, {_how_to_render(known)}"


def _how_to_render(known: KnownFleet) -> str:
    site, command = known.site, ["gresgen", "render", known.baselines.folder.path, "-o", _OUTPUT_FOLDER]
    if site.is_file:
        return f"run: {shlex.join([*command, '-c', site.source])}"
    return f"{'put your settings into gresgen.yml and ' if site.data else ''}run: {shlex.join(command)}"
