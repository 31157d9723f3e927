"""Run one node's jobs, and gather what they got. Nothing is judged here."""

import contextlib
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.placement import Wiring, placement_of
from gresgen.errors import GresgenError
from gresgen.facts import codec
from gresgen.facts.schema import Facts
from gresgen.normalize.fleet import normalize
from gresgen.normalize.model import Node
from gresgen.verify import controller
from gresgen.verify.answers import TaskAnswer
from gresgen.verify.cards import merge_facts
from gresgen.verify.controller import Allocation, SiteConfig, SlurmNode
from gresgen.verify.deadline import Deadline, NotChecked
from gresgen.verify.job import Job, JobEnded, JobGroup, JobRefused
from gresgen.verify.node_files import NodeFiles
from gresgen.verify.srun_options import SrunOptions, Submission

MAX_GPUS = 256
# How long an idle node may take to answer the controller.
ANSWER_SECONDS = 15


class JobEvidence(NamedTuple):
    id: str
    allocation: Allocation
    tasks: list[TaskAnswer]


class Pair(NamedTuple):
    """The GPUs that a job for two got, and how all of the node's are linked."""

    gpus: tuple[int, ...]
    wiring: Wiring


@dataclass
class NodeEvidence:
    node: SlurmNode
    config: SiteConfig
    hardware: Node | None = None
    # The node's files as Slurm reads them, and the driver's own name for each device file in them.
    view: SlurmNodeView | None = None
    device_names: dict[str, str] = field(default_factory=dict)
    gres_conf_is_newer: bool = False
    # The jobs that asked for one GPU. They all ran at the same moment.
    single_jobs: list[JobEvidence] = field(default_factory=list)
    whole_job: JobEvidence | None = None
    pair: Pair | None = None
    # Whether a job that asks for one GPU gets all of them.
    gives_whole_nodes: bool = False
    # Why jobs did not run or did not answer.
    problems: list[str] = field(default_factory=list)
    # The node's state, if it was not idle before the jobs, or after one that did not run.
    unavailable: str | None = None


class NodeTrial:
    """The jobs on one node: first one for each GPU, all held at once, then one with every GPU, and one with two."""

    def __init__(
        self, node: SlurmNode, config: SiteConfig, options: SrunOptions, stored: Facts | None, deadline: Deadline
    ) -> None:
        self._options, self._stored, self._deadline = options, stored, deadline
        self._found = NodeEvidence(node, config)
        self._way = Submission("")

    def run(self) -> NodeEvidence:
        found = self._found
        try:
            if self._is_idle():
                self._run_jobs()
                if found.problems:
                    self._is_idle()
        except (NotChecked, GresgenError) as error:
            found.problems.append(str(error))
        return found

    def _is_idle(self) -> bool:
        found = self._found
        for _ in range(ANSWER_SECONDS):
            self._deadline.check()
            found.node = controller.read_nodes(found.node.name).get(found.node.name, found.node)
            if not found.node.is_yet_to_answer:
                break
            self._deadline.pause(1)
        found.unavailable = found.node.why_unavailable(bool(self._options.reservations))
        return found.unavailable is None

    def _run_jobs(self) -> None:
        found = self._found
        if not 0 < found.node.gpu_count <= MAX_GPUS:
            raise NotChecked(f"its Gres= has {found.node.gpu_count} GPUs, and verify takes 1 to {MAX_GPUS}")
        try:
            with JobGroup(self._deadline, found.problems) as group:
                offered = self._hold_every_gpu(group)
            # CUDA shows a process only one MIG instance, so such a node has no order to judge.
            has_mig = found.hardware and any(gpu.mig for gpu in found.hardware.hardware.gpus)
            if found.gives_whole_nodes or (offered.total() > 1 and not has_mig):
                with JobGroup(self._deadline, found.problems) as group:
                    found.whole_job = self._evidence(self._answers(self._start(group, offered, offered.total())))
            if not found.gives_whole_nodes:
                self._run_pair(offered)
        except JobEnded as error:
            found.problems.append(str(error))

    def _run_pair(self, offered: Counter[str | None]) -> None:
        """Ask for two GPUs, where some pairs are better linked than others."""
        found = self._found
        wiring = placement.wiring if found.view and (placement := placement_of(found.view)) else None
        for name, count in offered.most_common(1):
            if count > 2 and wiring and wiring.uneven_sockets():
                with JobGroup(self._deadline, found.problems) as group:
                    job = self._evidence(self._answers(self._start(group, Counter({name: 2}))))
                found.pair = Pair(tuple(sorted(job.allocation.types)), wiring)

    def _hold_every_gpu(self, group: JobGroup) -> Counter[str | None]:
        """Hold a job for each GPU, and return how many GPUs of each Type jobs can get."""
        found = self._found
        offered: Counter[str | None] = Counter()
        for request in found.node.gpu_requests:
            offered[request.type] += request.amount
        first, first_type, first_tasks = self._start_first(group, list(offered))
        files = NodeFiles(first, found.node)
        if view := files.view():
            offered -= Counter(record.type for record in view.gpus if record.cores == 0)
        found.gives_whole_nodes = len(self._evidence(first_tasks).allocation.types) > 1
        answers = {first: first_tasks}
        others = Counter() if found.gives_whole_nodes else offered - Counter([first_type])
        for job in [self._start(group, Counter([name])) for name in others.elements()]:
            try:
                answers[job] = self._answers(job)
            except JobEnded as error:
                found.problems.append(str(error))
        self._read_node(list(answers), files)
        # Every job had started before the first of these queries, so those that still run have run together.
        found.single_jobs = [] if found.gives_whole_nodes else [self._evidence(tasks) for tasks in answers.values()]
        return offered

    def _start_first(self, group: JobGroup, types: list[str | None]) -> tuple[Job, str | None, list[TaskAnswer]]:
        """Find a partition and a Type with which the node runs a job for this user."""
        refusals = []
        for partition in self._options.partitions_to_try(self._found.node, self._found.config):
            for name in types:
                try:
                    job, tasks = self._run_first(group, partition, name)
                    return job, name, tasks
                except JobEnded as error:
                    refusals.append(error)
        raise refusals[0] if refusals else NotChecked("it is in no partition")

    def _run_first(self, group: JobGroup, partition: str, name: str | None) -> tuple[Job, list[TaskAnswer]]:
        """Try our defaults, and then the site's."""
        self._way = Submission(partition)
        with contextlib.suppress(JobRefused):
            job = self._start(group, Counter([name]))
            return job, self._answers(job)
        self._way = Submission(partition, is_plain=True)
        job = self._start(group, Counter([name]))
        return job, self._answers(job)

    def _start(self, group: JobGroup, gpus: Counter[str | None], tasks: int = 1) -> Job:
        options = self._options.for_job(self._found.node, self._found.config, self._way, gpus, tasks)
        job = group.start(options, tasks)
        job.send("task")
        return job

    def _answers(self, job: Job) -> list[TaskAnswer]:
        tasks: list[TaskAnswer] = job.receive(TaskAnswer)
        for runtime in (runtime for task in tasks for runtime in task.runtimes.values()):
            if runtime.driver_failed:
                # More jobs would only leave more processes stuck in the driver.
                raise NotChecked(runtime.error)
        return tasks

    def _evidence(self, tasks: list[TaskAnswer]) -> JobEvidence:
        job_id = tasks[0].environment.get("SLURM_JOB_ID", "")
        allocation = controller.read_allocation(job_id) if re.fullmatch("[0-9]{1,10}", job_id) else None
        if allocation is None:
            raise JobEnded("a job ended before verify had finished with it")
        if not allocation.types:
            raise NotChecked(f"scontrol does not say which GPUs job {job_id} holds")
        return JobEvidence(job_id, allocation, tasks)

    def _read_node(self, jobs: list[Job], files: NodeFiles) -> None:
        found, name = self._found, self._found.node.name
        for job in jobs:
            job.send("hardware")
        seen = [codec.from_observation(name, job.receive(dict[str, Any])[0], "the job's hardware") for job in jobs]
        fleet = normalize([merge_facts(seen, self._stored)])
        found.hardware, found.view = fleet.nodes[name], files.view(fleet)
        found.gres_conf_is_newer = files.gres_conf_is_newer_than_slurmd()
        if found.view:
            paths = [path for record in found.view.gpus for path in record.files]
            found.device_names = jobs[0].ask(dict[str, str], "devices", paths)
