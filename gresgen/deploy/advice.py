"""What a run tells the admin, and leaves for the admin to do."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gresgen.deploy import borrowed_nodes, new_record, prolog_advice
from gresgen.deploy.fleet_plan import FleetPlan
from gresgen.deploy.install_paths import folder_variable
from gresgen.deploy.openpbs_counts import OpenpbsCounts
from gresgen.deploy.options import PlayHosts
from gresgen.deploy.plan_text import by_cause, describe_plan
from gresgen.deploy.record import InstallRecord
from gresgen.deploy.run_state import HostPlan
from gresgen.deploy.slurm_plan import SlurmPlan
from gresgen.deploy.slurm_review import CopyReview
from gresgen.targets import slurm
from gresgen.targets.slurm import new_cluster
from gresgen.targets.slurm.node_lines import node_lines
from gresgen.util.hostlist import fold

ADVICE = {
    "drain": (
        "their GPU lines change, so after a restart Slurm could give a GPU that is in use to a second job, or end "
        "a running job. Drain them and wait until they are idle before the restart. A later run does not repeat this"
    ),
    "restart": (
        "their scheduler files change, and nothing was restarted. For the change to reach jobs, restart the "
        "scheduler's daemons when it suits you, the controller's first"
    ),
    "reboot": "reboot them once they are idle. Until then, jobs run with the driver's old options",
    "stale": "their scheduler files are now stale, because the other hosts have newer ones. Run the play on them too",
}
# For a play with `serial`, before its last batch.
_STALE_SO_FAR = "their scheduler files are now stale. Run the play on them, unless its last batch updates them"
MAX_LINES_SHOWN = 5
# The folder that advice proposes for the output of `gresgen render`.
_OUTPUT_FOLDER = "out"
ONLY_A_CHECK = (
    "this run is only a check, so nothing was installed or stored. It says what a run without --check would do"
)


def tell(plan: FleetPlan, installed: InstallRecord, plans: Mapping[str, HostPlan], play: PlayHosts) -> dict[str, Any]:
    """The plan in words, the nodes for each piece of advice, and the warnings.

    `plans` are those of this step. Each gets its node's advice too, for the result of its install.
    """
    known, drain = plan.known, _nodes_where(plan, CopyReview.needs_drain)
    _add_needs(plan, plans, drain)
    told_earlier = {name for name, report in known.reports.items() if report.planned and name not in plans}
    needs = {need: {name for name, each in plans.items() if need in each.needs} for need in ADVICE}
    needs["drain"] = drain - told_earlier
    if plan.host_plans and _brings_news(plan, installed):
        left_behind = {name for name, each in plan.host_plans.items() if name not in plans and "restart" in each.needs}
        needs["stale"] = (_stale_hosts(plan) | left_behind) - play.later
    # A host with a plan fails with its cause.
    failed = {name for name, report in known.reports.items() if report.failure}
    untold = {
        name: cause
        for name, cause in plan.held.items()
        if name not in plans and name not in play.later and name not in failed
    }
    return {
        "plan": describe_plan(plan, leave_out=told_earlier | play.later),
        **{need: fold(nodes) for need, nodes in needs.items()},
        "warnings": [
            *dict.fromkeys(known.warnings),
            *plan.rendering.warnings(),
            *by_cause(untold),
            *(_notes(plan, play) if plan.host_plans and not play.later else []),
            *_warnings_for(
                needs | {"restart": needs["restart"] - _yet_to_start(plan)}, has_later_batch=bool(play.later)
            ),
        ],
    }


def _add_needs(plan: FleetPlan, plans: Mapping[str, HostPlan], drain: set[str]) -> None:
    """Note in the hosts' plans the drains and restarts that follow from Slurm's files as a whole."""
    known = plan.known
    names_prolog = bool(plans) and prolog_advice.names_prolog_later(plan)
    new_lines = drain | _nodes_where(plan, CopyReview.changes_binding)
    for name, each in plans.items():
        if name in drain:
            each.needs.append("drain")
        gets_prolog_line = names_prolog and known.reports[name].host in known.slurm.own_copy
        if name in plan.host_plans and (name in new_lines or gets_prolog_line):
            each.needs.append("restart")


def _brings_news(plan: FleetPlan, installed: InstallRecord) -> bool:
    """Whether the run has other settings or facts than those that made the installed files."""
    before = plan.known.baselines.entries
    return new_record.settings_changed(plan.known) or any(
        name not in before or entry.facts != before[name].facts for name, entry in installed.nodes.items()
    )


def _warnings_for(nodes_by_need: Mapping[str, set[str]], has_later_batch: bool) -> list[str]:
    """One warning for each piece of advice that some nodes need."""
    texts = ADVICE | {"stale": _STALE_SO_FAR} if has_later_batch else ADVICE
    return [f"{fold(nodes)}: {texts[need]}" for need, nodes in nodes_by_need.items() if nodes]


def _nodes_where(plan: FleetPlan, holds: Callable[[CopyReview, str], bool]) -> set[str]:
    """The nodes with gresgen's Slurm lines for which this holds, in the controller's files or in their own."""
    if plan.slurm is None:
        return set()
    review = plan.slurm.review
    return {
        name for name in plan.slurm.texts.managed if holds(review.reference, name) or holds(review.read_by(name), name)
    }


def _yet_to_start(plan: FleetPlan) -> set[str]:
    """The hosts of a new Slurm cluster. They have had none of its files, so they have no daemon to restart."""
    site = plan.known.slurm
    if site.has_slurm_conf or site.reference.texts:
        return set()
    return {name for name in plan.host_plans if set(plan.known.site.for_node(name).targets) == {"slurm"}}


def _stale_hosts(plan: FleetPlan) -> set[str]:
    """The nodes outside the run that have a copy of a file which changes."""
    known = plan.known
    changed = plan.host_planner.changed_files.values()
    sharing = {name for file in changed if file.place not in slurm.PLACES for name in file.nodes}
    if plan.slurm and (plan.slurm.topology.changes or not plan.slurm.review.reference.is_unchanged):
        sharing |= set(filter(plan.slurm.reads_own_files, plan.rendering.hosts_for("slurm")))
    return sharing - known.reports.keys()


def _notes(plan: FleetPlan, play: PlayHosts) -> Iterator[str]:
    """What the admin should know about the cluster as a whole."""
    baselines = plan.known.baselines
    if behind := baselines.behind() - plan.known.reports.keys():
        yield (
            f"{fold(behind)}: the facts folder is older than what is installed, so the installed facts were used and "
            "nothing is lost. To bring the folder up to date, pull it from git, or run the play on these nodes"
        )
    for name, report in plan.known.reports.items():
        if report.name_is_explicit and report.host in baselines.facts.keys() - plan.known.reports.keys():
            yield (
                f"{report.host}: it is now called {name}, and the scheduler's files have both names. To take the old "
                f"one out, run `gresgen retire {baselines.folder.path} {report.host}`, and then the play"
            )
    planner = plan.host_planner
    missing = {
        place: path for place, path in planner.merge_paths_tried.items() if place not in planner.merge_paths_found
    }
    if missing:
        variables = " or ".join(dict.fromkeys(folder_variable(place.target) for place in missing))
        yield (
            f"no host of this run has {', '.join(missing.values())}, so the scheduler does not get gresgen's lines for "
            f"that. Run the play on the scheduler's server too. If the files are in another folder, set {variables}"
        )
    yield from OpenpbsCounts(plan.known, plan.rendering).warnings(leave_out=plan.held)
    if plan.slurm is None:
        return
    if hosts := plan.slurm.not_nodes.intersection(plan.known.reports):
        yield (
            f"{fold(hosts)}: it has GPUs and does not run slurmd, so it gets no node line and no jobs. If that is "
            "right, give it an override with `targets: []`. To make it a node, give it one with `targets: [slurm]`"
        )
    reference = plan.known.slurm.reference
    undefined = plan.slurm.texts.managed - reference.site_nodes
    if undefined and reference.has_slurm_conf and not reference.includes_nodes_conf:
        step = _how_to_add_nodes(plan, plan.slurm.texts.managed, undefined)
        yield f"{fold(undefined)}: Slurm lacks these nodes, so they get no jobs. {step}"
    yield from prolog_advice.notes(plan, plan.slurm, play)
    yield from _on_new_and_removed_nodes(plan.slurm)
    yield from plan.slurm.topology.notes
    yield from _files_to_copy(plan, plan.slurm.changes.keys() & plan.slurm.texts.managed)


def _on_new_and_removed_nodes(plan: SlurmPlan) -> Iterator[str]:
    review = plan.review.reference
    before, after = review.offers_before.keys(), review.offers_after.keys()
    if not review.copy.has_slurm_conf:
        return
    if removed := before - after:
        yield (
            f"{fold(removed)}: they leave Slurm at the next restart, which ends each job that has one of them, also on "
            "its other nodes. Drain them and wait until they are idle before the restart"
        )
    if before and before != after:
        yield (
            "Slurm's list of nodes changes, and daemons with different lists cannot pass on each other's messages. So "
            "restart slurmctld and every slurmd together, and not one by one as it suits you"
        )


def _how_to_add_nodes(plan: FleetPlan, managed: set[str], undefined: set[str]) -> str:
    """The edit that gives these nodes a line, in a slurm.conf that does not include our nodes.conf."""
    fleet, reference = plan.rendering.fleet, plan.known.slurm.reference
    classes = slurm.slurm_classes(fleet, without=fleet.nodes.keys() - undefined)
    in_nodes_conf = all(hardware.settings.slurm.node_lines == "gresgen" for hardware in classes)
    # With lines in both files, the daemons would exit.
    if reference.nodes_path and in_nodes_conf and undefined == managed:
        path = reference.nodes_path.removeprefix(f"{reference.folder}/")
        return f"Add `Include {path}` to slurm.conf, once every host that has a slurm.conf has that file"
    lines = [f"`NodeName={hosts} {text}`" for hosts, text in node_lines(fleet, classes, site_sets_memory=False)]
    rest = ". The next play then gives the lines of the others" if len(lines) > MAX_LINES_SHOWN else ""
    return f"Add to every copy of slurm.conf: {' and '.join(lines[:MAX_LINES_SHOWN])}{rest}"


def _files_to_copy(plan: FleetPlan, changed_nodes: set[str]) -> Iterator[str]:
    """Say where to get the files that this run cannot install."""
    known = plan.known
    out = known.dest or _OUTPUT_FOLDER
    how = "" if known.dest else f". To write the folder {out}, {_how_to_render(plan)}"
    if nodes := borrowed_nodes.needing_our_files(plan.rendering.fleet) & changed_nodes:
        yield (
            f"{fold(nodes)}: their lines are borrowed through `like`, and slurmd starts there only with gresgen's "
            f"files. Run the play on them once they are up, or put {out}/nodes/NODE into their image{how}"
        )
    gets_slurm_files = any(file.place in slurm.PLACES for file in plan.host_planner.changed_files.values())
    if gets_slurm_files and not known.slurm.has_slurm_conf:
        yield (
            "no host of this run has a slurm.conf, so no job uses these files yet. If yours is in another folder, set "
            "gresgen_slurm_dir. For a new cluster, copy the lines that GPUs need from "
            f"{out}/{new_cluster.SLURM_CONF} and {out}/{new_cluster.CGROUP_CONF}, and then start Slurm{how}"
        )


def _how_to_render(plan: FleetPlan) -> str:
    site, command = plan.known.site, ["gresgen", "render", plan.known.baselines.folder.path, "-o", _OUTPUT_FOLDER]
    if site.is_file:
        return f"run: {shlex.join([*command, '-c', site.source])}"
    return f"{'put your settings into gresgen.yml and ' if site.data else ''}run: {shlex.join(command)}"
