"""The options of verify's jobs: its defaults, then the user's, then those that the checks rest on."""

import argparse
import math
import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gresgen.errors import GresgenError, printable
from gresgen.verify.controller import SiteConfig, SlurmNode

# What a job is given beyond the waits for the scheduler: to be launched, and to answer.
LAUNCH_SECONDS, ANSWER_MINUTES = 30, 3
MEMORY_MIB_OF_TASK = 1024
_MEMORY_OPTIONS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
_MEMORY_VARIABLES = ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU")
# With one of these, the jobs would run elsewhere, hold something else, or be out of reach.
_NODE_OPTIONS = ("--nodelist", "-w", "--nodes", "-N")
_REFUSED_OPTIONS = (
    *("--jobid", "--clusters", "-M", "--job-name", "-J", *_NODE_OPTIONS, "--ntasks", "-n"),
    *("--gres", "--gpus", "-G", "--gpus-per-node", "--gpus-per-task", "--input", "-i", "--output", "-o", "--pty"),
)


class Submission(NamedTuple):
    """One way to submit a node's jobs."""

    partition: str
    # Whether to leave out the defaults that a site's job_submit rules may forbid.
    is_plain: bool = False


class SrunOptions:
    def __init__(self, given: Sequence[str]) -> None:
        self._given = list(given)
        if "SLURM_JOB_ID" in os.environ:
            raise GresgenError("this shell is inside a Slurm job, so verify cannot start its own. Run it outside a job")
        if given and (not given[0].startswith("-") or "--" in given):
            raise GresgenError(printable(f"{' '.join(given)}: after --, give only options of srun"))
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for option in (*_REFUSED_OPTIONS, *_MEMORY_OPTIONS, "--reservation", "--partition", "-p"):
            parser.add_argument(option, dest=option, nargs="?", const="")
        values = {key: value for key, value in vars(parser.parse_known_args(given)[0]).items() if value is not None}
        if refused := [option for option in _REFUSED_OPTIONS if option in values]:
            hint = ". To choose nodes, put --nodes before the --" if refused[0] in _NODE_OPTIONS else ""
            raise GresgenError(f"{refused[0]}: verify sets this option of srun itself, so leave it out{hint}")
        self.partitions = _names(values.get("--partition") or values.get("-p") or os.environ.get("SLURM_PARTITION"))
        self.reservations = _names(values.get("--reservation") or os.environ.get("SLURM_RESERVATION"))
        self._names_memory = any(key in values or key in os.environ for key in _MEMORY_OPTIONS + _MEMORY_VARIABLES)

    def partitions_to_try(self, node: SlurmNode, config: SiteConfig) -> list[str]:
        """The user's choice, or else each of the node's partitions, with the default one first."""
        if self.partitions:
            return [",".join(self.partitions)]
        return sorted(node.partitions, key=lambda name: name != config.default_partition)

    def for_job(
        self, node: SlurmNode, config: SiteConfig, way: Submission, gpus: Counter[str | None], tasks: int = 1
    ) -> list[str]:
        """Options for a job with so many GPUs of each Type."""
        # Behind a waiting job, only backfill starts ours. It may just have begun a pass, which can last an interval.
        start_seconds = 2 * config.backfill_seconds + LAUNCH_SECONDS
        # The first job runs while the others wait. One that outlives verify ends at this limit.
        minutes = math.ceil(start_seconds / 60) + ANSWER_MINUTES
        defaults = [f"--partition={way.partition}", f"--immediate={start_seconds}", f"--time={minutes}", "--chdir=/"]
        if not way.is_plain:
            # Slurm may then shorten the job, to fit a limit or the gap before a planned job.
            defaults.append("--time-min=1")
        if config.counts_memory and not (self._names_memory or way.is_plain):
            # A site's default can be all of the node's memory, which leaves none for the next job.
            share = (node.number("RealMemory") - node.number("MemSpecLimit")) // node.gpu_count
            defaults.append(f"--mem={max(1, min(MEMORY_MIB_OF_TASK, share) * tasks)}")
        if gpus.total() == 1 and node.ties_gpus_to_sockets:
            # Without it, Slurm is free to give far cores. For a GPU without Cores=, it takes a core of each socket.
            defaults.append("--gres-flags=enforce-binding")
        gres = ",".join(f"gpu:{name}:{count}" if name else f"gpu:{count}" for name, count in gpus.items())
        needed = [f"--nodelist={node.name}", "--nodes=1", f"--ntasks={tasks}", f"--gres={gres}", "--input=all"]
        return [*defaults, *self._given, *needed]


def _names(listed: str | None) -> list[str]:
    return listed.split(",") if listed else []
