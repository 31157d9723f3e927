"""What jobs suffer from a node's binding. all_faults() is the judge's whole answer."""

from typing import Iterator, List, Optional, Sequence, Set

from gresgen.common.binding import FollowedJob, NodeBinding, RealGpu, follow_jobs, possible_orders, tries_every_order
from gresgen.common.faults import BindingFault, Scope
from gresgen.common.gpu_types import TypedJob, jobs_on_other_models
from gresgen.common.mismatches import is_in_best_order, mismatches, why_not_its_instance
from gresgen.common.node_cores import NodeCores, format_mask
from gresgen.common.slurm_releases import Since
from gresgen.common.slurm_syntax import span
from gresgen.common.vendors import AMD, VENDORS

_FILTERED_TWICE = "both ROCR_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES have that number, and HIP applies them in turn"
_FAR_TASKS = (
    "in a job with several GPUs, --gpu-bind gives a task a GPU far from its cores, because Slurm counts them in "
    "another order than the hardware"
)


def all_faults(node: NodeBinding) -> List[BindingFault]:
    """The harm to jobs, and then the mismatches that cause it."""
    return harms(node) + mismatches(node)


def harms(node: NodeBinding) -> List[BindingFault]:
    """Follow the jobs under each environment that may hold. Harm is sure only if there is some under all of them."""
    confined = [True, False] if node.environment.confined is None else [node.environment.confined]
    orders = possible_orders(node.cards, node.environment.in_pci_order)
    outcomes = [list(_harms_under(node, order, each)) for each in confined for order in orders]
    if all(outcomes) and (len(orders) == 1 or tries_every_order(node.cards)):
        return outcomes[0]
    return [fault._replace(scope=Scope.PERHAPS_JOBS) for fault in next(filter(None, outcomes), [])]


def _harms_under(node: NodeBinding, order: Sequence[RealGpu], confined: bool) -> Iterator[BindingFault]:
    jobs = follow_jobs(node, order, confined)
    on_other_models = _on_other_models(jobs)
    for job in jobs:
        card = job.runs_on
        if card is None:
            yield BindingFault(Scope.JOBS, f"{VENDORS[job.given.vendor].runtime} has no GPU of that number", job=job)
            continue
        if job.number and card.vendor == AMD.name and node.environment.has_both_variables:
            yield BindingFault(Scope.JOBS, _FILTERED_TWICE, job=job._replace(runs_on=None))
            continue
        effects = [_not_its_own(node, jobs, job, card), _not_what_is_listed(job, card), _far(node.cores, job, card)]
        if job.position in on_other_models:
            effects.append(f"is a {card.model}, though the job asked for the Type {job.gpu.type}")
        if any(effects):
            yield BindingFault(Scope.JOBS, " and ".join(filter(None, effects)), job=job)
    if confined and _misleads_tasks(node, jobs):
        yield BindingFault(Scope.LARGE_JOBS, _FAR_TASKS)


def _not_its_own(node: NodeBinding, jobs: List[FollowedJob], job: FollowedJob, card: RealGpu) -> Optional[str]:
    if card.withheld or (node.is_complete and all(other.given is not card for other in jobs)):
        is_shared = sum(other.runs_on is card for other in jobs) > 1
        return "is not meant for jobs" + (", and several jobs land on it" if is_shared else "")
    if card is not job.given and sum(other.runs_on is card for other in jobs) > 1:
        return "other jobs use too"
    return None


def _not_what_is_listed(job: FollowedJob, card: RealGpu) -> Optional[str]:
    if card.mig_mode and not job.gpu.is_instance and not _is_one_full_instance(card):
        return "is in MIG mode, so a job cannot have the whole of it"
    if job.gpu.is_instance and job.number is not None and (card is not job.given or len(card.mig) > 1):
        return "is named by a number, and that does not pick the job's MIG instance"
    return why_not_its_instance(job.gpu, job.given)


def _is_one_full_instance(card: RealGpu) -> bool:
    """CUDA takes a card's only instance for the card. Even the largest has a little less memory."""
    return len(card.mig) == 1 and (card.mig[0].memory_mib or 0) > 0.9 * (card.memory_mib or float("inf"))


def _far(cores: Optional[NodeCores], job: FollowedJob, card: RealGpu) -> Optional[str]:
    mask = job.gpu.cores
    near = cores.near(card.cpus) if cores else None
    if not (cores and mask and near):
        return None
    if cores.are_dropped(mask):
        dropped = f"is near the cores {format_mask(near.local)}, while Slurm drops a Cores= that is out of range"
        return dropped if near.packages < span(0, cores.real.cores) else None
    # What AutoDetect found out about one card is true of that card.
    if cores.are_far(mask, card.cpus) and not (job.gpu.is_detected and card is job.given):
        return f"is near the cores {format_mask(near.local)}, not {format_mask(mask)}"
    if cores.are_miscounted(mask, card.cpus):
        return "is on another socket than some of those cores, since the node line counts cores wrongly"
    return None


def _on_other_models(jobs: List[FollowedJob]) -> Set[int]:
    """The positions of the jobs that asked for a Type, and run on a model that it does not stand for."""
    whole = [job for job in jobs if not job.given.mig_mode]
    typed = [TypedJob(job.gpu.type, job.given.model, job.runs_on.model if job.runs_on else None) for job in whole]
    wrong = (whole[number] for number in jobs_on_other_models(typed))
    return {job.position for job in wrong if job.runs_on and job.runs_on.type != job.gpu.type}


def _misleads_tasks(node: NodeBinding, jobs: List[FollowedJob]) -> bool:
    """Before 21.08, a task sees all GPUs of its job, and picks one by its rank among them in Slurm's list."""
    if node.release.slurmd_has(Since.GPUS_NAMED_BY_INDEX) or is_in_best_order(node):
        return False
    in_order = sorted(jobs, key=lambda job: job.given.place)
    return [job.gpu.cores for job in jobs] != [job.gpu.cores for job in in_order]
