"""The kinds of value that the keys in slurm_keys.py take. Words have the marks that keys have there."""

import functools
import re
from typing import NamedTuple, Protocol

from gresgen.common.slurm_releases import OLDEST_READ
from gresgen.formats.problems import clip
from gresgen.formats.slurm_keys import NEVER, Word, read_word
from gresgen.formats.slurm_numbers import BAD_VALUE_IS_FATAL, BITS, WEIGHTS, read_number, why_not_a_number
from gresgen.formats.spelling import closest, one_slip_from

# From it, Slurm takes most plugin names that contain "none" for no plugin at all.
_NONE_MATCHES_LOOSELY = "23.11"


class BadValue(NamedTuple):
    """Why a release does not take a value. It is not `certain` if the site may have added what is missing."""

    cause: str
    exits: bool
    certain: bool = True


class Kind(Protocol):
    def judge(self, value: str, version: str) -> BadValue | None: ...


class Number(NamedTuple):
    width: str
    allowed: range | None = None
    outside: str = ""

    def judge(self, value: str, version: str) -> BadValue | None:
        number = read_number(self.width, value)
        if number is None:
            return BadValue(why_not_a_number(self.width), version >= BAD_VALUE_IS_FATAL)
        return BadValue(self.outside, True) if self.allowed and number not in self.allowed else None


class Pattern(NamedTuple):
    """A value that matches a regular expression. Any other is fatal from `fatal_from` and before `fatal_before`."""

    pattern: str
    wanted: str
    fatal_from: str = OLDEST_READ
    fatal_before: str = NEVER

    def judge(self, value: str, version: str) -> BadValue | None:
        if re.fullmatch(self.pattern, value, re.ASCII | re.IGNORECASE):
            return None
        return BadValue(f"is not {self.wanted}", self.fatal_from <= version < self.fatal_before)


class Flags(NamedTuple):
    """A list of words with commas between them. Slurm skips an empty item."""

    words: str
    fatal_from: str = OLDEST_READ
    fatal_before: str = NEVER
    # A regular expression for the words of which the list may have only one.
    exclusive: str = ""

    def judge(self, value: str, version: str) -> BadValue | None:
        known, exits = _words(self.words), self.fatal_from <= version < self.fatal_before
        items = list(filter(None, value.split(",")))
        for item in items:
            word = known.get(item.lower())
            cause = _absence(word, version) if word else f"Slurm does not know{_suggestion(item, known)}"
            if cause:
                return BadValue(f"has {clip(item)}, which {cause}", exits)
        rivals = [item for item in items if re.fullmatch(self.exclusive, item.lower())]
        return BadValue(f"has both {rivals[0]} and {rivals[1]}, and may have only one", exits) if rivals[1:] else None


class Plugin(NamedTuple):
    """The name of a plugin, such as sched/backfill. A site may have plugins of its own."""

    family: str
    names: str
    fatal_from: str = OLDEST_READ
    # The first release that takes the name without its family.
    bare_from: str = NEVER
    is_list: bool = False

    def judge(self, value: str, version: str) -> BadValue | None:
        items = filter(None, value.split(",") if self.is_list else [value])
        bad = next(filter(None, (self._judge_name(item, version) for item in items)), None)
        may_mean_none = "none" in value.lower() and version >= _NONE_MATCHES_LOOSELY
        return bad._replace(certain=False) if bad and may_mean_none else bad

    def _judge_name(self, item: str, version: str) -> BadValue | None:
        known = {f"{self.family}/{name}": word for name, word in _words(self.names).items()}
        # Slurm looks for the file FAMILY_NAME.so.
        written = re.sub(f"^{self.family}_", f"{self.family}/", item)
        full = written if "/" in written else f"{self.family}/{written}"
        has_family = full == written or version >= self.bare_from
        is_well_formed = has_family and bool(re.fullmatch(rf"{self.family}/[\w.+-]+", full))
        if is_well_formed and full in known:
            cause = _absence(known[full], version)
            return BadValue(f"names a plugin that {cause}", version >= self.fatal_from) if cause else None
        present = [name for name, word in known.items() if not _absence(word, version)]
        meant = full.lower() if full.lower() in known else one_slip_from(full.lower(), [*present, *known])
        # A site may name its own version of a plugin by adding a digit.
        may_be_own = is_well_formed and (meant is None or (full[:-1] == meant and full[-1].isdigit()))
        # Without its family, a word such as `on` is far more often a mistake than a plugin.
        is_own = may_be_own and full == written
        cause = "names no plugin of Slurm's" + (f" (did you mean {meant}?)" if meant else "")
        if may_be_own and not is_own:
            cause += f" (if it is your own, write it as {clip(full)})"
        return BadValue(cause, version >= self.fatal_from, certain=not is_own)


@functools.cache
def _words(marked: str) -> dict[str, Word]:
    return {word.name.lower(): word for word in map(read_word, marked.split())}


def _absence(word: Word, version: str) -> str | None:
    if version < word.added:
        return f"needs Slurm {word.added}"
    return f"Slurm {word.removed} removed" if version >= word.removed else None


def _suggestion(item: str, known: dict[str, Word]) -> str:
    meant = closest(item.lower(), known)
    return f" (did you mean {known[meant].name}?)" if meant else ""


_YES_NO = "yes|no|true|false|up|down|1|0"
_TIME = r"-1|infinite|unlimited|\d+-|(?:\d+-)?\d+(?::\d+){0,2}", "a time such as 30, 4:00:00, 7-0 or INFINITE"
_WEIGHTS = WEIGHTS, "a list such as CPU=1,Mem=0.25G"
_PREEMPT_MODES = "OFF CANCEL GANG REQUEUE SUSPEND WITHIN+22.05 PRIORITY+25.05 CLUSTER ON"
_ONE_PREEMPT_MODE = "off|cluster|cancel|requeue|suspend|on"
_LIMITS = "(?:RLIMIT_)?(?:AS|CORE|CPU|DATA|FSIZE|MEMLOCK|NOFILE|NPROC|RSS|STACK)"

# Up to 20.11, Slurm drops a partition for a bad value of one of these kinds, and starts without it.
DROPS_PARTITION = (
    "partition-time",
    "oversubscribe",
    "partition-state",
    "partition-select-parameters",
    "partition-preempt-modes",
)

KINDS: dict[str, Kind] = {
    **{width: Number(width) for width in BITS},
    "positive": Number("number", range(1, 1 << 32), "must be above 0"),
    "up-to-1": Number("short", range(2), "must be 0 or 1"),
    "up-to-2": Number("short", range(3), "must be 0, 1 or 2"),
    "fast-schedule": Number("short", range(1, 2), "is gone; SlurmdParameters=config_overrides does what 2 did"),
    "yes-no": Pattern(_YES_NO, "yes or no", BAD_VALUE_IS_FATAL),
    "task-affinity": Flags("no false down 0 yes-21.08 true-21.08 up-21.08 1-21.08", "21.08"),
    "automount": Pattern(_YES_NO, "yes or no", BAD_VALUE_IS_FATAL, "23.11"),
    "fraction": Pattern(
        r"|unlimited|infinite|[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|0x[\da-f]+|inf|nan)",
        "a number without a unit",
        BAD_VALUE_IS_FATAL,
    ),
    "time": Pattern(*_TIME),
    "partition-time": Pattern(*_TIME, BAD_VALUE_IS_FATAL),
    "billing-weights": Pattern(*_WEIGHTS),
    "priority-weights": Pattern(*_WEIGHTS, "23.02"),
    "ports": Pattern(r"\+?0*[1-9]\d*(?:-\d+)?", "a port, or a range such as 6810-6817"),
    "log-level": Pattern(
        r"\d.*|quiet|fatal|error|info|verbose|debug[2-5]?", "one of quiet, fatal, error, info, verbose and debug[2-5]"
    ),
    "partition-limits": Pattern(f"all|any|{_YES_NO}", "ALL, ANY or NO"),
    "reset-period": Pattern(
        "none|now|daily|weekly|monthly|quarterly|yearly",
        "one of NONE, NOW, DAILY, WEEKLY, MONTHLY, QUARTERLY and YEARLY",
    ),
    "resource-limits": Pattern(
        rf"(?-i:ALL|NONE|[,\s]*(?:{_LIMITS}(?:[,\s]+|$))*)", "ALL, NONE or a list such as MEMLOCK,STACK, in capitals"
    ),
    "exclusive": Pattern("no|node|user|topo", "NO, NODE, USER or TOPO"),
    "oversubscribe": Pattern("no|exclusive|(?:yes|force)(?::.*)?", "NO, YES, FORCE or EXCLUSIVE", BAD_VALUE_IS_FATAL),
    "partition-state": Pattern("(?:up|down|drain|inactive).*", "UP, DOWN, DRAIN or INACTIVE", BAD_VALUE_IS_FATAL),
    "partition-select-parameters": Pattern(
        "cr_(?:core|socket).*", "CR_Core or CR_Socket, with or without _Memory", BAD_VALUE_IS_FATAL
    ),
    "preempt-modes": Flags(_PREEMPT_MODES, exclusive=_ONE_PREEMPT_MODE),
    "partition-preempt-modes": Flags(_PREEMPT_MODES, BAD_VALUE_IS_FATAL, "23.02", _ONE_PREEMPT_MODE),
    "enforced": Flags("all associations limits nojobs nosteps qos safe wckeys 1 2", BAD_VALUE_IS_FATAL),
    "prolog-flags": Flags("Alloc Contain DeferBatch+22.05 ForceRequeueOnFail+23.02 NoHold RunInJob+24.05 Serial X11"),
    "task-parameters": Flags(
        "Autobind=cores Autobind=none Autobind=sockets Autobind=threads Boards-21.08 Cores None OOMKillStep+24.11 "
        "Sched-21.08 SlurmdOffSpec SlurmdSpecOverride+25.05 Sockets Threads Verbose",
        exclusive="none|boards|sockets|cores|threads",
    ),
    "select-parameters": Flags(
        "CR_ALLOCATE_FULL_SOCKET-23.02 CR_Core CR_CORE_DEFAULT_DIST_BLOCK CR_Core_Memory CR_CPU CR_CPU_Memory CR_LLN "
        "CR_Memory CR_NO_DIST_TOPO+26.11 CR_NO_DIST_TOPO_BLOCK+26.05 CR_ONE_TASK_PER_CORE CR_Pack_Nodes CR_Socket "
        "CR_Socket_Memory ENFORCE_BINDING_GRES+23.11 LL_SHARED_GRES+23.11 MULTIPLE_SHARING_GRES_PJ+23.11 "
        "ONE_TASK_PER_SHARING_GRES+23.11 OTHER_CONS_RES-24.05 OTHER_CONS_TRES-24.05",
        exclusive="cr_(?:memory|(?:cpu|core|socket)(?:_memory)?)",
    ),
    "debug-flags": Flags(
        "Accrue Agent AuditRPCs+24.05 AuditTLS+25.05 Backfill BackfillMap BurstBuffer Cgroup+21.08 ConMgr+24.11 "
        "CPU_Bind CpuFrequency Data DB_Archive DB_Assoc DB_Event DB_Job DB_QOS DB_Query DB_Reservation DB_Resource "
        "DB_Step DB_TRES DB_Usage DB_WCKey DBD_Agent+24.05 Dependency Elasticsearch Energy ExtSensors-24.05 "
        "Federation Filesystem-21.08 FrontEnd-25.05 Gang GLOB_SILENCE+23.11 Gres Hetjob Interconnect JAG+21.08 "
        "JobAccountGather+21.08 JobComp+23.02 JobContainer License Metrics+25.11 MPI+22.05 Namespace+25.11 Net NetRaw "
        "Network NetworkRaw NO_CONF_HASH NodeFeatures NoRealTime-21.08 Power PowerSave Priority Profile Protocol "
        "Reservation Route Sack+23.11 Script+21.08 SelectType Steps Switch Task Thread+26.05 Threads+26.05 "
        "TimeCray-24.05 TLS+24.05 TraceJobs TRESNode-21.08 Trigger Triggers WorkQ WorkQueue"
    ),
    "accounting-plugin": Plugin("accounting_storage", "none slurmdbd mysql ctld_relay+24.05 filetxt-20.11"),
    "auth-plugin": Plugin("auth", "munge none jwt slurm+23.11", bare_from="23.11"),
    "cgroup-plugin": Pattern(
        "autodetect|disabled|cgroup/v[12]", "autodetect, cgroup/v1, cgroup/v2 or disabled", "21.08"
    ),
    "completion-plugin": Plugin("jobcomp", "none elasticsearch filetxt kafka+23.02 lua mysql script", "23.02"),
    "cred-plugin": Plugin("cred", "munge none slurm+23.11", bare_from="23.11"),
    "crypto-plugin": Pattern(
        "(?:crypto/|cred/)?(?:munge|none|slurm)", "a plugin of Slurm's; write CredType=cred/munge"
    ),
    "energy-plugin": Plugin("acct_gather_energy", "none gpu+22.05 ibmaem ipmi pm_counters rapl rsmi xcc"),
    "filesystem-plugin": Plugin("acct_gather_filesystem", "none lustre"),
    "gather-plugin": Plugin("jobacct_gather", "none cgroup linux"),
    "interconnect-plugin": Plugin("acct_gather_interconnect", "none ofed sysfs+22.05"),
    "mcs-plugin": Plugin("mcs", "none account group label+24.11 user"),
    "preempt-plugin": Plugin("preempt", "none partition_prio qos"),
    "priority-plugin": Plugin("priority", "basic multifactor"),
    "proctrack-plugin": Plugin("proctrack", "cgroup cray_aries-24.05 linuxproc pgid"),
    "profile-plugin": Plugin("acct_gather_profile", "none hdf5 influxdb"),
    "sched-plugin": Plugin("sched", "backfill builtin hold-21.08 wiki-20.02 wiki2-20.02"),
    # The removal of cons_res has a lint rule of its own.
    "select-plugin": Plugin("select", "cons_tres cons_res cray_aries-24.05 linear serial-20.02"),
    "switch-plugin": Plugin(
        "switch", "none cray_aries-24.05 generic-20.11 hpe_slingshot+22.05 lua+26.11 nvidia_imex+24.05"
    ),
    "task-plugins": Plugin(
        "task", "none affinity cgroup cray_aries-24.05 resctrl+26.11", bare_from=OLDEST_READ, is_list=True
    ),
    "topology-plugin": Plugin(
        "topology",
        "none 3d_torus-25.05 block+23.11 default+23.11 flat+25.05 hypercube-23.11 node_rank-20.11 ring+26.05 "
        "torus3d+26.05 tree",
    ),
}
