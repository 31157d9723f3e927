"""What a run tells the admin about the task prolog, and about CUDA_DEVICE_ORDER, which it sets."""

from collections.abc import Iterator

from gresgen.common.order_scripts import PROLOG, PROLOG_CONF, is_our_prolog
from gresgen.errors import printable
from gresgen.plan.compare import Comparison
from gresgen.plan.install import mixed_nodes
from gresgen.plan.install.fleet import FleetPlan
from gresgen.plan.install.node_programs import nodes_with_withheld_cards
from gresgen.plan.install.slurm import SlurmPlan
from gresgen.plan.install.task_prolog import sites_prolog
from gresgen.plan.job_order import nodes_harmed_in_pci_order
from gresgen.targets.slurm.task_prolog import chained_prologs
from gresgen.util.hostlist import fold


def notes(plan: FleetPlan, slurm_plan: SlurmPlan) -> Iterator[str]:
    if slurm_plan.mixed.unordered:
        yield (
            f"{fold(slurm_plan.mixed.unordered)}: it mixes GPU models, and a job that does not set "
            "CUDA_DEVICE_ORDER=PCI_BUS_ID itself may get the wrong card. "
            f"{mixed_nodes.how_to_set_order(plan.attempt, slurm_plan.review.reference)}"
        )
    yield from _on_nodes_that_rely_on_cudas_order(slurm_plan)
    if is_our_prolog(slurm_plan.review.reference.after.task_prolog):
        yield from _on_missing_prolog(plan, slurm_plan.review.reference)
    elif _hosts_that_get(plan, PROLOG_CONF, plan.known.site.placed(PROLOG)):
        yield from _on_naming_prolog(slurm_plan)


def _hosts_that_get(plan: FleetPlan, *paths: str) -> set[str]:
    plans = plan.hosts.by_node.items()
    return {name for name, each in plans if any(edit.new_digest and edit.path in paths for edit in each.edits)}


def _on_naming_prolog(plan: SlurmPlan) -> Iterator[str]:
    """Ask for the line where a setting depends on it. The hold on a node with mixed models has its own steps."""
    known, chained = plan.attempt.known, chained_prologs(plan.attempt.fleet.site)
    if known.spank_plugins or not known.reference.has_slurm_conf:
        return
    if nodes := nodes_with_withheld_cards(plan):
        why = f"{fold(nodes)}: jobs with --exclusive are told of the withheld cards until Slurm runs gresgen's prolog"
    elif chained:
        why = "slurm.task_prolog has no effect until Slurm runs gresgen's prolog"
    else:
        return
    if relying := mixed_nodes.may_rely_on_cudas_order(plan.attempt, plan.texts.managed):
        yield f"{why}. Leave it so while {fold(relying)} keeps your lines, or jobs there could get another card"
        return
    theirs = sites_prolog(known)
    first = f"Set slurm.task_prolog: {theirs}, so that yours still runs. " if theirs and not chained else ""
    lacking = plan.attempt.may_lack_prolog(known.stateless)
    in_image = f" and the image of {fold(lacking)} has the script" if lacking else ""
    yield printable(
        f"{why}. {first}Once the play has passed on every node{in_image}, make this the TaskProlog line of slurm.conf: "
        f"TaskProlog={known.site.placed(PROLOG)}"
    )


def _on_nodes_that_rely_on_cudas_order(plan: SlurmPlan) -> Iterator[str]:
    known, comparison = plan.attempt.known, plan.review.reference
    if known.login_sets_order:
        source, precaution = "a login script", "Keep GPU jobs off it"
    elif known.prolog_sets_order(None, comparison.after.task_prolog):
        source, precaution = "the TaskProlog", "Do not restart or reconfigure Slurm with a new TaskProlog line"
    else:
        return
    names = mixed_nodes.may_rely_on_cudas_order(plan.attempt, plan.texts.managed)
    if nodes := names and nodes_harmed_in_pci_order(comparison.before.view(comparison.fleet, names)):
        yield (
            f"{fold(nodes)}: it keeps your lines, and {source} makes its jobs count GPUs in PCI order. If those lines "
            f"put the fastest model first, jobs there get another model than they ask for. {precaution} until "
            "gresgen.gpu.audit says that this node is right"
        )


def _on_missing_prolog(plan: FleetPlan, comparison: Comparison) -> Iterator[str]:
    known, conf = plan.known, comparison.view_after.slurm_conf
    path = printable(conf.value("taskprolog"))
    without_it = {name for name, host in known.inspected.items() if path in host.now.unusable_prologs}
    if lacking := (without_it - _hosts_that_get(plan, path)) & conf.line_of.keys():
        yield (
            f"{fold(lacking)}: slurm.conf names the TaskProlog {path}, and this run does not install it there. Every "
            "job would fail on them, so do not restart or reconfigure Slurm until they have that file. A play "
            f"puts it at {known.site.placed(PROLOG)}, or into the tree for nodes with `image: true`"
        )
    unseen = plan.attempt.may_lack_prolog(conf.line_of.keys()) - lacking
    # No play will ever visit a node that the inventory lacks, so that is said only when gresgen takes over.
    if not comparison.before.is_foreign(comparison.before.gres_path):
        unseen &= known.play.inventory
    if unseen:
        yield (
            f"{fold(unseen)}: slurm.conf names the TaskProlog {path}, and that file is not known to be there. Every "
            "job fails on a node that lacks it, so do not restart or reconfigure Slurm until they have it"
        )
