"""Follow a job from the GPU that Slurm gives it to the GPU that it runs on, and say what harm the difference does."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gresgen.cluster import values
from gresgen.cluster.merge import GresRecord
from gresgen.common.slurm_releases import Since
from gresgen.common.vendors import NVIDIA, VENDORS
from gresgen.formats.problems import clip
from gresgen.lint.rules.hardware import Comparison, cores_far, topology_misbinds
from gresgen.normalize.model import Gpu


class Job(NamedTuple):
    """A job with one GPU. Slurm gives it `record`, whose file is the GPU `given`, and tells it `number`."""

    record: GresRecord
    given: Gpu
    number: int
    # None if no GPU has that number.
    runs_on: Gpu | None


def can_follow_jobs(comparison: Comparison) -> bool:
    """Whether a job's number leads to one known, whole GPU. Lint's rules judge all other nodes."""
    has_mig = any(gpu.mig_mode for gpu in comparison.hardware.gpus)
    has_two_vendors = len({gpu.vendor for _, gpu in comparison.pairs}) > 1
    return comparison.is_complete and not has_mig and not (has_two_vendors and comparison.is_unconfined)


def one_job_for_each_gpu(comparison: Comparison) -> list[Job]:
    listed = {gpu.index for _, gpu in comparison.pairs}
    by_index = comparison.node.release.slurmd_has(Since.GPUS_NAMED_BY_INDEX)
    jobs = []
    for index, (record, given) in enumerate(comparison.pairs):
        visible = [gpu for gpu in comparison.hardware.gpus if gpu.vendor == given.vendor]
        if comparison.is_unconfined:
            path = record.files[0]
            number = index if by_index else int(path.removeprefix(path.rstrip("0123456789")) or 0)
        else:
            # Slurm closes only the devices that it lists.
            number, visible = 0, [gpu for gpu in visible if gpu is given or gpu.index not in listed]
        # An empty Cores= keeps jobs off a GPU.
        if record.cores != 0:
            jobs.append(Job(record, given, number, visible[number] if number < len(visible) else None))
    return jobs


def as_jobs_meet_it(comparison: Comparison, jobs: list[Job]) -> Comparison:
    """The comparison in which each record stands beside the GPU that its job runs on."""
    met = Comparison(comparison.node, comparison.hardware)
    # What AutoDetect found out about one GPU must be checked against another.
    met.pairs = [
        (job.record if job.runs_on is job.given else job.record._replace(detected_gpu=None), job.runs_on)
        for job in jobs
        if job.runs_on
    ]
    met.is_complete = len(met.pairs) == len(comparison.pairs)
    return met


def harm_to_jobs(comparison: Comparison, jobs: list[Job]) -> Iterator[tuple[Job, str]]:
    """Yield each job that suffers, with the sentences that say how and why."""
    offered = {job.given.index for job in jobs}
    users = Counter(job.runs_on.index for job in jobs if job.runs_on)
    for job in jobs:
        reserved, gpu = _what_slurm_reserves(job), job.runs_on
        if gpu is None:
            runtime = VENDORS[job.given.vendor].runtime
            told = _what_job_is_told(comparison, job)
            yield job, f"{reserved} {told} But {runtime} has no GPU of that number, so the job finds none."
            continue
        harms = [*_far_cores(comparison, job, gpu), *_other_model(comparison, job, gpu)]
        if gpu.index not in offered:
            harms.insert(0, "is not meant for jobs" + (", and several jobs land on it" if users[gpu.index] > 1 else ""))
        if harms and gpu is job.given:
            yield job, f"{reserved} But that card {' and '.join(harms)}."
        elif harms:
            cause = _why_another_card(comparison, job, gpu)
            yield job, f"{reserved} {cause} So the job runs on {_name(gpu)}, which {' and '.join(harms)}."


def _name(gpu: Gpu) -> str:
    return gpu.kernel_path or gpu.pci


def _what_slurm_reserves(job: Job) -> str:
    cores = f" and the cores {clip(values.format_mask(job.record.cores))}" if job.record.cores else ""
    return f"Slurm reserves {job.record.files[0]}{cores} for a job."


def _what_job_is_told(comparison: Comparison, job: Job) -> str:
    if comparison.node.release.slurmd_has(Since.GPUS_NAMED_BY_INDEX):
        return f"That card is number {job.number} in Slurm's list, so the job is told to use GPU {job.number}."
    return f"This Slurm goes by the digits of the file's name, so the job is told to use GPU {job.number}."


def _why_another_card(comparison: Comparison, job: Job, gpu: Gpu) -> str:
    if not comparison.is_unconfined:
        return f"But Slurm does not list {_name(gpu)}, so that card stays open to every job, and comes first there."
    order = "by PCI address" if gpu.vendor == NVIDIA.name else "in its own order"
    counted = f"But {VENDORS[gpu.vendor].runtime} counts {order}, and its GPU {job.number} is {_name(gpu)}."
    return f"{_what_job_is_told(comparison, job)} {counted}"


def _far_cores(comparison: Comparison, job: Job, gpu: Gpu) -> Iterator[str]:
    alone = as_jobs_meet_it(comparison, [job])
    if (near := comparison.hardware.near(gpu)) and any(cores_far(alone)):
        near_cores, own_cores = (clip(values.format_mask(cores or 0)) for cores in (near[0], job.record.cores))
        yield f"is near the cores {near_cores}, not {own_cores}"
    elif any(topology_misbinds(alone)):
        yield "is on another socket than some of those cores, since the node line counts cores wrongly"


def _other_model(comparison: Comparison, job: Job, gpu: Gpu) -> Iterator[str]:
    """Say so if the job asked for a Type, and runs on another model than that stands for."""
    type_name = job.record.type
    if not type_name or len({record.type for record, _ in comparison.pairs}) < 2:
        return
    named = {each.model for each in comparison.hardware.gpus if _names_model(type_name, each.model or "")}
    if gpu.model not in (named or {job.given.model}):
        yield f"is a {gpu.model}, though the job asked for the Type {clip(type_name)}"


def _names_model(type_name: str, model: str) -> bool:
    """Whether a Type is made of whole words of the model's name, as a100 and rtx2080 are, and a10 is not."""
    words = re.findall("[a-z]+|[0-9]+", type_name.lower())
    return bool(words) and re.search(rf"(?<![a-z0-9]){'[^a-z0-9]*'.join(words)}(?![0-9])", model.lower()) is not None


def tasks_get_other_gpus(comparison: Comparison) -> bool:
    """Whether --gpu-bind misleads the tasks of a confined job. Before 21.08, a task sees all GPUs of its job."""
    if comparison.is_unconfined or comparison.node.release.slurmd_has(Since.GPUS_NAMED_BY_INDEX):
        return False
    in_order = sorted(comparison.pairs, key=lambda pair: pair[1].index)
    return [record.cores for record, _ in comparison.pairs] != [record.cores for record, _ in in_order]
