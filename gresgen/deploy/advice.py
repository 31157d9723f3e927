"""What a run leaves for the admin to do."""

from collections.abc import Iterator

from gresgen.deploy import borrowed_nodes
from gresgen.deploy.fleet_plan import FleetPlan
from gresgen.deploy.task_prolog import PrologChoice, choose_prolog
from gresgen.targets import slurm
from gresgen.targets.slurm import new_cluster
from gresgen.targets.slurm.task_prolog import PROLOG
from gresgen.util.hostlist import fold

ADVICE = {
    "drain": "their GPU lines change. Drain them and wait until they are idle before the restart",
    "restart": "restart the scheduler's daemons when it suits, the controller's first; nothing was restarted",
    "reboot": "reboot, so that the driver loads with its new options",
    "stale": "their scheduler files are now stale. Run the play on them, unless its last batch brings them up to date",
}
# After one of these, Slurm could hand a GPU that is in use to a second job, or end running ones.
_NEED_DRAIN = {"types", "gpus", "gres", "cpus", "binding"}


def nodes_to_drain(plan: FleetPlan) -> set[str]:
    if plan.slurm is None:
        return set()
    review = plan.slurm.review
    return {
        name
        for name in plan.slurm.texts.managed
        if any(
            change.kind in _NEED_DRAIN
            for each in (review.reference, review.read_by(name))
            for change in each.changes(name)
        )
    }


def stale_hosts(plan: FleetPlan) -> set[str]:
    """The nodes outside the run that have a copy of a file which changes."""
    known = plan.known
    changed = plan.host_planner.changed_files.values()
    sharing = {name for file in changed if file.place not in slurm.PLACES for name in file.nodes}
    if plan.slurm and (plan.slurm.topology.changes or not plan.slurm.review.reference.is_unchanged):
        sharing |= set(filter(plan.slurm.reads_own_files, plan.rendering.hosts_for("slurm")))
    return sharing - known.reports.keys()


def final_prolog(plan: FleetPlan) -> PrologChoice:
    """What will hold for the task prolog once every install has worked."""
    if plan.slurm is None:
        return PrologChoice()
    return choose_prolog(plan.known.slurm, plan.slurm.texts, plan.hosts_with_prolog(assume_installed=True))


def names_prolog_later(plan: FleetPlan) -> bool:
    installed = plan.known.slurm.reference.installed.slurm_conf.value("taskprolog")
    return installed != PROLOG and final_prolog(plan).is_named


def notes(plan: FleetPlan) -> Iterator[str]:
    """What the admin should know about the cluster as a whole."""
    if behind := plan.known.baselines.behind() - plan.known.reports.keys():
        yield f"{fold(behind)}: the facts folder is older than what is installed, so the installed facts were used"
    for name, report in plan.known.reports.items():
        if report.name_is_explicit and report.host in plan.known.baselines.facts.keys() - plan.known.reports.keys():
            yield f"{report.host}: it is now called {name}. Take the old name out with gresgen retire"
    planner = plan.host_planner
    if paths := [path for place, path in planner.merge_paths_tried.items() if place not in planner.merge_paths_found]:
        missing = ", ".join(paths)
        yield f"no host of this run has {missing}, so nothing was merged there; gresgen_folders says where to look"
    if plan.slurm is None:
        return
    if hosts := plan.slurm.not_nodes.intersection(plan.known.reports):
        yield (
            f"{fold(hosts)}: it has GPUs and does not run slurmd, so it gets no node line. To settle that, give it an "
            "override with `targets: []`, or with `targets: [slurm]` to make it a node"
        )
    reference = plan.known.slurm.reference
    undefined = plan.slurm.texts.managed - reference.site_nodes
    if undefined and reference.has_slurm_conf and not reference.includes_nodes_conf:
        # With lines in both files, the daemons would exit.
        can_include = plan.slurm.texts.managed.isdisjoint(reference.site_nodes)
        step = (
            "Add `Include nodes.conf` to slurm.conf"
            if can_include
            else "Copy their lines from nodes.conf to slurm.conf"
        )
        yield f"{fold(undefined)}: Slurm lacks these nodes. {step}"
    if plan.slurm.texts.managed and (advice := final_prolog(plan).advice):
        yield advice
    yield from plan.slurm.topology.notes
    yield from _files_to_copy(plan, plan.slurm.changes.keys() & plan.slurm.texts.managed)


def _files_to_copy(plan: FleetPlan, changed_nodes: set[str]) -> Iterator[str]:
    """Say where to get the files that this run cannot install."""
    known = plan.known
    out = known.dest or "OUT"
    how = (
        ""
        if known.dest
        else f". To write OUT, run with your settings: gresgen render {known.baselines.folder.path} -o OUT"
    )
    if nodes := borrowed_nodes.needing_our_files(plan.rendering.fleet) & changed_nodes:
        yield (
            f"{fold(nodes)}: their lines are borrowed through `like`, and slurmd starts there only with gresgen's "
            f"files. Run the play on them once they are up, or put {out}/nodes/NODE into their image{how}"
        )
    gets_slurm_files = any(file.place in slurm.PLACES for file in plan.host_planner.changed_files.values())
    if gets_slurm_files and not known.slurm.has_slurm_conf:
        yield (
            "no host of this run has a slurm.conf. For a new cluster, the lines that GPUs need are in "
            f"{out}/{new_cluster.SLURM_CONF} and {out}/{new_cluster.CGROUP_CONF}{how}"
        )
