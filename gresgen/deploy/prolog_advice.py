"""What a run tells the admin about the task prolog, and about CUDA_DEVICE_ORDER, which it sets."""

from collections.abc import Iterator

from gresgen.deploy.fleet_plan import FleetPlan
from gresgen.deploy.options import PlayHosts
from gresgen.deploy.slurm_plan import SlurmPlan
from gresgen.targets.slurm.task_prolog import PROLOG
from gresgen.util.hostlist import fold


def notes(plan: FleetPlan, slurm_plan: SlurmPlan, play: PlayHosts) -> Iterator[str]:
    yield from _on_naming_prolog(plan, slurm_plan)
    yield from _on_nodes_that_rely_on_cudas_order(plan, slurm_plan)
    yield from _on_missing_prolog(plan, slurm_plan, play)


def names_prolog_later(plan: FleetPlan) -> bool:
    """Whether nodes.conf gets the TaskProlog line at the end of this play."""
    installed = plan.known.slurm.reference.installed.slurm_conf.value("taskprolog")
    return installed != PROLOG and plan.slurm is not None and plan.slurm.final_prolog.is_named


def _on_naming_prolog(plan: FleetPlan, slurm_plan: SlurmPlan) -> Iterator[str]:
    yield from slurm_plan.mixed.notes(line_comes_last=not slurm_plan.texts.task_prolog)
    # What is said of a mixed node has the steps, in the order that is safe for it.
    is_said = plan.awaiting_prolog or slurm_plan.mixed.unordered
    if slurm_plan.texts.managed and slurm_plan.final_prolog.advice and not is_said:
        yield slurm_plan.final_prolog.advice
    if slurm_plan.texts.managed and names_prolog_later(plan):
        yield (
            f"Slurm gets TaskProlog={PROLOG}, and jobs fail on a node that lacks that file. From now on, run the play "
            "on each node that you add or reinstall before it takes jobs, also on one without GPUs"
        )


def _on_nodes_that_rely_on_cudas_order(plan: FleetPlan, slurm_plan: SlurmPlan) -> Iterator[str]:
    site, review = plan.known.slurm, slurm_plan.review.reference
    if site.login_sets_order:
        source, precaution = "a login script", "Keep GPU jobs off it"
    elif site.prolog_sets_order(review.after.slurm_conf.value("taskprolog")):
        source, precaution = "the TaskProlog", "Do not restart or reconfigure Slurm with a new TaskProlog line"
    else:
        return
    if nodes := review.may_follow_cudas_order(slurm_plan.at_risk):
        yield (
            f"{fold(nodes)}: it keeps your lines, and {source} makes its jobs count GPUs in PCI order. If those lines "
            f"put the fastest model first, jobs there get another model than they ask for. {precaution} until "
            "gresgen.gpu.audit says that this node is right"
        )


def _on_missing_prolog(plan: FleetPlan, slurm_plan: SlurmPlan, play: PlayHosts) -> Iterator[str]:
    review = slurm_plan.review.reference
    conf = review.after.slurm_conf
    if conf.value("taskprolog") != PROLOG:
        return
    if lacking := _left_without_prolog(plan) & conf.line_of.keys():
        yield (
            f"{fold(lacking)}: slurm.conf names the TaskProlog {PROLOG}, and this run does not install it there. Every "
            "job would fail on them, so do not restart or reconfigure Slurm until they have that file"
        )
    inspected = {name for name, report in plan.known.reports.items() if report.inspection}
    unseen = conf.line_of.keys() - inspected - plan.hosts_with_prolog(assume_installed=True)
    # No play will ever visit a node that the inventory lacks, so that is said only when gresgen takes over.
    if not review.copy.is_foreign(review.copy.gres_path):
        unseen.intersection_update(play.inventory)
    if unseen:
        yield (
            f"{fold(unseen)}: slurm.conf names the TaskProlog {PROLOG}, and that file is not known to be there. Every "
            "job fails on a node that lacks it, so do not restart or reconfigure Slurm until they have it"
        )


def _left_without_prolog(plan: FleetPlan) -> set[str]:
    """The hosts of this run that neither have our task prolog nor get it."""
    return {
        name
        for name, report in plan.known.reports.items()
        if report.inspection
        and PROLOG not in report.inspection.now.files
        and not (name in plan.host_plans and any(edit.path == PROLOG for edit in plan.host_plans[name].edits))
    }
