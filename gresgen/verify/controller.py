"""Ask the Slurm controller, through scontrol and squeue, and cancel jobs."""

import os
import re
import subprocess
from typing import NamedTuple

from gresgen.cluster.slurm_conf import YES
from gresgen.common.gres_values import GresRequest, gres_requests
from gresgen.common.number_list import parse_list
from gresgen.common.slurm_releases import VERSION_PATTERN
from gresgen.errors import GresgenError, printable
from gresgen.formats.problems import clip
from gresgen.util.hostlist import expand

COMMAND_SECONDS = 30
DEFAULT_BACKFILL_SECONDS = 30
# These say what kind of node it is, and not whether it takes jobs.
HARMLESS_STATES = {"IDLE", "CLOUD", "DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE", "PLANNED"}
RESERVED_STATES = {"RESERVED", "MAINT", "MAINTENANCE"}


class SlurmNode(NamedTuple):
    """A node as `scontrol show node` has it."""

    name: str
    fields: dict[str, str]

    @property
    def gpu_requests(self) -> list[GresRequest]:
        return [each for each in gres_requests(self.fields.get("Gres", "")) if each.name == "gpu" and each.amount]

    @property
    def gpu_count(self) -> int:
        return sum(request.amount for request in self.gpu_requests)

    @property
    def ties_gpus_to_sockets(self) -> bool:
        """The running controller lists the sockets that a Type's GPUs are tied to."""
        return "(S:" in self.fields.get("Gres", "")

    @property
    def partitions(self) -> list[str]:
        return [name for name in self.fields.get("Partitions", "").split(",") if name]

    @property
    def version(self) -> str | None:
        match = re.match(VERSION_PATTERN, self.fields.get("Version", ""))
        return match[0] if match else None

    def number(self, key: str) -> int:
        value = self.fields.get(key, "")
        return int(value) if re.fullmatch("[0-9]{1,18}", value) else 0

    @property
    def is_yet_to_answer(self) -> bool:
        """Slurm shows a node so for a moment after it is resumed, and after the controller starts."""
        return self.fields.get("State") in ("IDLE+NOT_RESPONDING", "IDLE*", "UNKNOWN", "UNKNOWN+NOT_RESPONDING")

    def why_unavailable(self, in_reservation: bool) -> str | None:
        state = self.fields.get("State", "UNKNOWN")
        if set(state.split("+")) <= HARMLESS_STATES | (RESERVED_STATES if in_reservation else set()):
            return None
        reason = self.fields.get("Reason")
        return f"its state is {state}" + (f" ({clip(reason)})" if reason else "")


class SiteConfig(NamedTuple):
    """What the running controller says of the whole cluster."""

    confines_devices: bool
    pins_tasks: bool
    counts_memory: bool
    default_partition: str | None
    backfill_seconds: int = DEFAULT_BACKFILL_SECONDS


class Allocation(NamedTuple):
    """What a running job holds: the Type of each GRES index, and Slurm's abstract CPU numbers."""

    types: dict[int, str | None]
    cpu_ids: list[int]


def read_config() -> SiteConfig:
    config = dict(re.findall(r"(?m)^(\w+) *= (.*)$", _run("scontrol", "show", "config")))
    plugins = config.get("TaskPlugin", "")
    devices, cores = (
        "cgroup" in plugins and config.get(key, "").lower() in YES for key in ("ConstrainDevices", "ConstrainCores")
    )
    partitions = _records("partition")
    default = next((each.get("PartitionName") for each in partitions if each.get("Default") == "YES"), None)
    counts_memory = "MEMORY" in config.get("SelectTypeParameters", "").upper()
    interval = re.search(r"(?i)\bbf_interval=([0-9]{1,5})", config.get("SchedulerParameters", ""))
    backfill_seconds = int(interval[1]) if interval else DEFAULT_BACKFILL_SECONDS
    return SiteConfig(devices, cores or "affinity" in plugins, counts_memory, default, backfill_seconds)


def read_nodes(*names: str) -> dict[str, SlurmNode]:
    """Read the named node, or all."""
    records = (each for each in _records("node", *names) if "NodeName" in each)
    return {each["NodeName"]: SlurmNode(each["NodeName"], each) for each in records}


def reserved_nodes(reservations: list[str]) -> set[str]:
    records = (record for name in reservations for record in _records("reservation", name))
    return {node for record in records for node in expand(record.get("Nodes", ""))}


def read_allocation(job_id: str) -> Allocation | None:
    """What the job holds; None if it does not run any more."""
    shown = _run("scontrol", "--details", "show", "job", job_id)
    detail = re.search(r"(?m)^ +Nodes=\S+ CPU_IDs=([0-9,-]*) .*?GRES(?:_IDX)?=(.*)$", shown)
    if not detail or not re.search(r"(?m)^ +JobState=RUNNING", shown):
        return None
    held = re.findall(r"(?:^|,)(gpu(?::[^(),]*)?)\(IDX:([0-9,-]+)\)", detail[2])
    types = {index: gres_requests(entry)[0].type for entry, indices in held for index in parse_list(indices)}
    return Allocation(dict(sorted(types.items())), parse_list(detail[1]))


def jobs_named(name: str) -> list[str]:
    """The ids of this user's unfinished jobs with the name."""
    return list(pending_reasons(name))


def pending_reasons(name: str) -> dict[str, str]:
    """Slurm's reason for each of this user's unfinished jobs with the name, by id. It is empty unless the job waits."""
    shown = _run("squeue", "--all", "--noheader", f"--user={os.getuid()}", f"--name={name}", "--format=%A %t %r")
    rows = re.findall(r"(?m)^([0-9]+) (\S+) (.*)$", shown)
    return {job_id: reason if state == "PD" and reason != "None" else "" for job_id, state, reason in rows}


def cancel(job_ids: list[str]) -> None:
    if job_ids:
        _run("scancel", "--quiet", *job_ids)


def _records(*what: str) -> list[dict[str, str]]:
    records = []
    try:
        shown = _run("scontrol", "--all", "--oneliner", "show", *what)
    except GresgenError as error:
        if "permission denied" not in str(error):
            raise
        cause = f"With PrivateData={what[0]}s in slurm.conf, only operators may see them"
        raise GresgenError(f"{error}. {cause}. Run verify as an operator or as SlurmUser") from error
    for line in shown.split("\n"):
        # Free text comes last on the line, and must not replace a field.
        fields = dict(reversed(re.findall(r"(?:^| )(\w+)=(\S*)", line)))
        if reason := re.search(r" Reason=(.*?)(?: \[|$)", line):
            fields["Reason"] = reason[1]
        records.append(fields)
    return records


def _run(*command: str) -> str:
    """Run a Slurm command in a session of its own, so that Ctrl-C does not cut the cleaning up short."""
    # The user's own defaults for these commands would filter their output, or change it.
    environment = {key: value for key, value in os.environ.items() if not re.match("(SQUEUE|SCANCEL|SCONTROL)_", key)}
    try:
        done = subprocess.run(
            command,
            env=environment | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=COMMAND_SECONDS,
            start_new_session=True,
        )
    except FileNotFoundError as error:
        raise GresgenError(f"{command[0]}: not found; run this on a host from which jobs are submitted") from error
    except subprocess.TimeoutExpired as error:
        raise GresgenError(f"{command[0]}: no answer within {COMMAND_SECONDS} s") from error
    if done.returncode:
        raise GresgenError(f"{command[0]}: {printable(clip((done.stderr or done.stdout).strip(), 300))}")
    return done.stdout
