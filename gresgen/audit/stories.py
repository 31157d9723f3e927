"""Put the judge's faults into sentences that follow a job from Slurm's list to its card."""

from gresgen.common.binding import FollowedJob, NodeBinding, RealGpu, possible_orders
from gresgen.common.faults import BindingFault, Part, Scope, failing
from gresgen.common.harms import harms
from gresgen.common.mismatches import follows_cudas_own_order
from gresgen.common.node_cores import format_mask
from gresgen.common.slurm_releases import Since
from gresgen.common.vendors import NVIDIA, VENDORS
from gresgen.formats.problems import clip
from gresgen.present.describe import counted

ORDER_UNKNOWN = (
    "It has GPUs of several models, and no TaskProlog gives its jobs CUDA_DEVICE_ORDER. So a job's card depends on "
    "whether it inherits that variable, and on which model is faster. The hosts do not tell both, and jobs suffer in "
    "some of the cases. Run `gresgen verify`, which settles it with real jobs."
)
NOT_CONSUMED = "Its GPUs are marked no_consume, so a job that asks for one is told of none."
_CONFINED = (
    "Slurm counts the GPUs in another order than the hardware, and that is harmless: each job is confined to its own "
    "GPUs, and their cores and Types are right. Only SLURM_JOB_GPUS, and the numbers that a Prolog or Epilog gets, "
    "are not those of nvidia-smi."
)
_UNCONFINED = (
    "The device files are not those of the GPUs that jobs run on, and that is harmless while jobs are not confined: "
    "each job has a GPU to itself, and nothing that gres.conf says of it is wrong."
)
_UNLISTED = "Slurm does not list every GPU, and that is harmless to its jobs: each runs on the GPU that it is given."
_BY_SPEED = (
    "The lines follow CUDA's default order, with the fastest model first. Each job runs on the GPU that it is given, "
    "for as long as nothing sets CUDA_DEVICE_ORDER."
)
_OTHER = "Slurm's files do not match the hardware, and that is harmless: each job runs on the GPU that it is given."


def how_jobs_suffer(node: NodeBinding, harm: list[BindingFault]) -> str:
    """Tell the first job's story, and say how many there are."""
    first = harm[0]
    if first.job is None:
        return f"{first.text[0].upper()}{first.text[1:]}. Jobs with one GPU are bound rightly."
    offered = counted(sum(gpu.cores != 0 for gpu in node.listed), "GPU")
    count = f"This goes wrong for {sum(fault.job is not None for fault in harm)} of {offered}."
    if len(possible_orders(node.cards, node.environment.in_pci_order)) > 1:
        count += " CUDA may count the models in another order, and jobs suffer in each."
    return f"{_story(node, first.job, clip(first.text, 400))} {count}"


def _story(node: NodeBinding, job: FollowedJob, effect: str) -> str:
    cores = f" and the cores {clip(format_mask(job.gpu.cores))}" if job.gpu.cores else ""
    reserved = f"Slurm reserves {clip(job.gpu.files[0])}{cores} for a job."
    if job.runs_on is None:
        return f"{reserved} {_what_job_is_told(node, job)} But {effect}, so the job finds none."
    if job.runs_on is job.given:
        return f"{reserved} But that card {effect}."
    cause = _why_another_card(node, job, job.runs_on)
    return f"{reserved} {cause} So the job runs on {job.runs_on.path}, which {effect}."


def _what_job_is_told(node: NodeBinding, job: FollowedJob) -> str:
    if node.environment.lacks_cuda_variable and job.given.vendor == NVIDIA.name:
        return f"Flags= lacks {NVIDIA.slurm_env_flag}, so the job is told nothing and takes GPU 0."
    if node.release.slurmd_has(Since.GPUS_NAMED_BY_INDEX):
        return f"That card is number {job.number} in Slurm's list, so the job is told to use GPU {job.number}."
    return f"This Slurm goes by the digits of the file's name, so the job is told to use GPU {job.number}."


def _why_another_card(node: NodeBinding, job: FollowedJob, card: RealGpu) -> str:
    if node.environment.confined:
        return f"But Slurm does not list {card.path}, so that card stays open to every job, and comes first there."
    order = "in its own order"
    if card.vendor == NVIDIA.name:
        by_address = [each for each in node.cards if each.vendor == card.vendor][job.number or 0] is card
        order = "by PCI address" if by_address else "the fastest model first"
    counts = f"But {VENDORS[card.vendor].runtime} counts {order}, and its GPU {job.number} is {card.path}."
    return f"{_what_job_is_told(node, job)} {counts}"


def why_harmless(node: NodeBinding, faults: list[BindingFault]) -> str:
    if follows_cudas_own_order(node):
        return _BY_SPEED
    if all(fault.rule == "gpu-unlisted" for fault in faults):
        return _UNLISTED
    if node.environment.confined:
        return _CONFINED if any(fault.scope is Scope.NUMBERS for fault in faults) else _OTHER
    if_confined = node._replace(environment=node.environment._replace(confined=True))
    would_suffer = failing(harms(if_confined), Part.AUDIT)
    return _UNCONFINED + (" ConstrainDevices=yes would bind them wrongly." if would_suffer else "")


def note_on_cores(node: NodeBinding) -> str:
    if any(gpu.cores for gpu in node.listed) or len({gpu.card.cpus for gpu in node.listed if gpu.card}) < 2:
        return ""
    return " There is no Cores=, so a job's cores may be far from its GPU."
