"""What a run tells the admin about the task prolog, and about CUDA_DEVICE_ORDER, which it sets."""

from collections.abc import Iterator

from gresgen.plan.causes import InstallCause
from gresgen.plan.compare import Comparison
from gresgen.plan.install import mixed_nodes
from gresgen.plan.install.fleet import FleetPlan
from gresgen.plan.install.slurm import SlurmPlan
from gresgen.plan.job_order import nodes_harmed_in_pci_order, nodes_where_variable_decides
from gresgen.targets.slurm.task_prolog import PROLOG
from gresgen.util.hostlist import fold


def notes(plan: FleetPlan, slurm_plan: SlurmPlan) -> Iterator[str]:
    yield from _on_mixed_nodes(slurm_plan)
    yield from _on_naming_prolog(plan, slurm_plan)
    yield from _on_nodes_that_rely_on_cudas_order(slurm_plan)
    yield from _on_missing_prolog(plan, slurm_plan.review.reference)


def _on_mixed_nodes(plan: SlurmPlan) -> Iterator[str]:
    comparison = plan.review.reference
    line_comes_last = plan.final_prolog.is_named and not plan.task_prolog
    if line_comes_last and (needing := nodes_where_variable_decides(comparison.view_after) & plan.texts.managed):
        yield (
            f"{fold(needing)}: it mixes GPU models, so its jobs need the TaskProlog line that nodes.conf gets at the "
            "end of this play. If a host fails, do not restart Slurm until a play has passed"
        )
    if plan.mixed.unordered:
        yield (
            f"{fold(plan.mixed.unordered)}: it mixes GPU models, and a job that does not set "
            "CUDA_DEVICE_ORDER=PCI_BUS_ID itself may get the wrong card. "
            f"{mixed_nodes.how_to_set_order(plan.attempt, comparison)}"
        )


def _on_naming_prolog(plan: FleetPlan, slurm_plan: SlurmPlan) -> Iterator[str]:
    if not slurm_plan.texts.managed:
        return
    # What is said of a mixed node has the steps, in the order that is safe for it.
    is_said = plan.held_for(InstallCause.NEEDS_PROLOG) or slurm_plan.mixed.unordered
    if slurm_plan.final_prolog.advice and not is_said:
        yield slurm_plan.final_prolog.advice
    if slurm_plan.names_prolog_later:
        yield (
            f"Slurm gets TaskProlog={PROLOG}, and jobs fail on a node that lacks that file. From now on, run the play "
            "on each node that you add or reinstall before it takes jobs, also on one without GPUs"
        )


def _on_nodes_that_rely_on_cudas_order(plan: SlurmPlan) -> Iterator[str]:
    known, comparison, names = plan.attempt.known, plan.review.reference, plan.may_rely_on_cudas_order
    if not names:
        return
    if known.login_sets_order:
        source, precaution = "a login script", "Keep GPU jobs off it"
    elif known.prolog_sets_order(None, comparison.after.task_prolog):
        source, precaution = "the TaskProlog", "Do not restart or reconfigure Slurm with a new TaskProlog line"
    else:
        return
    if nodes := nodes_harmed_in_pci_order(comparison.before.view(comparison.fleet, names)):
        yield (
            f"{fold(nodes)}: it keeps your lines, and {source} makes its jobs count GPUs in PCI order. If those lines "
            f"put the fastest model first, jobs there get another model than they ask for. {precaution} until "
            "gresgen.gpu.audit says that this node is right"
        )


def _on_missing_prolog(plan: FleetPlan, comparison: Comparison) -> Iterator[str]:
    known, conf = plan.known, comparison.view_after.slurm_conf
    if conf.value("taskprolog") != PROLOG:
        return
    getting_it = {name for name, each in plan.hosts.by_node.items() if any(e.path == PROLOG for e in each.edits)}
    without_it = {name for name, host in known.inspected.items() if PROLOG not in host.now.files}
    if lacking := (without_it - getting_it) & conf.line_of.keys():
        yield (
            f"{fold(lacking)}: slurm.conf names the TaskProlog {PROLOG}, and this run does not install it there. Every "
            "job would fail on them, so do not restart or reconfigure Slurm until they have that file"
        )
    unseen = conf.line_of.keys() - known.inspected.keys() - plan.attempt.with_prolog_later
    # No play will ever visit a node that the inventory lacks, so that is said only when gresgen takes over.
    if not comparison.before.is_foreign(comparison.before.gres_path):
        unseen &= known.play.inventory
    if unseen:
        yield (
            f"{fold(unseen)}: slurm.conf names the TaskProlog {PROLOG}, and that file is not known to be there. Every "
            "job fails on a node that lacks it, so do not restart or reconfigure Slurm until they have it"
        )
