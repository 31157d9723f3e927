"""Whole slurm.conf files, fitted to the rig's one host, and seeded mistakes in them."""

import re

from gresgen.common.slurm_syntax import logical_lines
from gresgen.formats.slurm_keys import CGROUP_CONF, PARTITION_LINE, SECTION_OF_LINE, SLURM_CONF, keys_of
from gresgen.formats.slurm_numbers import BITS
from gresgen.formats.slurm_values import KINDS, Plugin
from tests.rig.startup import HOST
from tests.support import CORPUS

OWN = """\
ClusterName=lab
SlurmctldHost=head
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm
AuthType=auth/munge
SlurmctldPort=6817
SlurmctldDebug=info
DebugFlags=Gres,Steps
ProctrackType=proctrack/pgid
TaskPlugin=task/affinity
TaskPluginParam=Cores
SchedulerType=sched/backfill
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PriorityMaxAge=7-0
PropagateResourceLimitsExcept=MEMLOCK
DefMemPerCPU=2000
KillWait=30
UsePAM=no
GresTypes=gpu
NodeName=g[1-2] Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=64000 Gres=gpu:2 State=UNKNOWN
PartitionName=gpu Nodes=g[1-2] Default=YES MaxTime=1-12:00:00 OverSubscribe=NO MaxNodes=2 State=UP
"""
CGROUP = "ConstrainCores=yes\nConstrainDevices=yes\nAllowedRAMSpace=98.5\nMinRAMSpace=30\n"
# Keys whose values name hosts, users, files or services, with values that hold on the rig. None drops the line.
# No file tells whether such a value is right, so none is given a bad one.
OF_THE_HOST = {
    "SlurmctldHost|ControlMachine": HOST,
    "ControlAddr": "127.0.0.1",
    "Slurmd?User": "root",
    "StateSaveLocation": "/var/spool/slurmctld",
    "SlurmdSpoolDir": "/var/spool/slurmd",
    r"\w+(?:LogFile|PidFile)|JobCompLoc": "/tmp/file",
    r"\w*(?:Program|Prog|[PE][rp]i?o?log|logSlurmctld)|TmpFS": "/bin/true",
    r"Backup\w+|AuthAlt\w+|AccountingStorageTRES|PluginDir|MpiDefault": None,
}
# The rig has no database and no cgroups.
NOT_ON_THE_RIG = {
    "accounting_storage/slurmdbd": "accounting_storage/none",
    "proctrack/cgroup": "proctrack/pgid",
    "jobacct_gather/cgroup": "jobacct_gather/linux",
    "task/affinity,task/cgroup|task/cgroup": "task/affinity",
    r"(?m) QOS=\S+|,GRES/gpu=[\d.]+|^include .*": "",
    # Slurm gives a node of this name the host's own, which the rig's node has.
    "(NodeName|Nodes)=localhost": r"\1=local",
}
# Values that every release with the key takes, by kind or by key.
GOOD = {
    "task-affinity": "no",
    **dict.fromkeys((*BITS, "positive", "time", "partition-time", "fraction"), "20000"),
    **dict.fromkeys(("up-to-1", "up-to-2", "fast-schedule", "yes-no", "automount", "log-level", "enforced"), "1"),
    **dict.fromkeys(("partition-limits", "exclusive", "oversubscribe"), "no"),
    **dict.fromkeys(("preempt-modes", "partition-preempt-modes"), "off"),
    **dict.fromkeys(("reset-period", "resource-limits", "task-parameters"), "NONE"),
    **dict.fromkeys(("select-parameters", "partition-select-parameters"), "CR_Core"),
    **dict.fromkeys(("billing-weights", "priority-weights"), "CPU=1"),
    **{name: f"{kind.family}/{kind.names.split()[0]}" for name, kind in KINDS.items() if isinstance(kind, Plugin)},
    "proctrack-plugin": "proctrack/pgid",
    "select-plugin": "select/cons_tres",
    "crypto-plugin": "crypto/munge",
    "cgroup-plugin": "cgroup/v1",
    "debug-flags": "Gres",
    "prolog-flags": "Alloc",
    "partition-state": "UP",
    "ports": "6817",
    "SlurmSchedLogLevel": "0",
    "FirstJobId": "1",
    "MessageTimeout": "10",
    "SlurmdPort": "6818",
}
BAD = ("bogus", "4G", "-1", "1.5", "30s", "70000", "1:2:3:4", "08", "on", "1k")
_PAIR = re.compile(r'(?<!\S)(\w+)=("[^"]*"|\S+)')


def whole_files():
    """{site: text} of the corpus's slurm.conf files that name a controller, and of our own."""
    texts = {path.parent.name: path.read_text() for path in sorted(CORPUS.glob("gres-conf/*/slurm.conf"))}
    names_controller = re.compile(r"^(?:SlurmctldHost|ControlMachine)=", re.M)
    return {site: fitted(text) for site, text in (texts | {"own": OWN}).items() if names_controller.search(text)}


def fitted(text):
    text = "".join(f"{line.strip()}\n" for _, line in logical_lines(enumerate(text.split("\n"))))
    for keys, value in OF_THE_HOST.items():
        text = re.sub(rf"(?im)^({keys})=.*", rf"\1={value}" if value else "", text)
    for pattern, replacement in NOT_ON_THE_RIG.items():
        text = re.sub(pattern, replacement, text, flags=re.I)
    # The controller waits for seconds on each name that does not resolve.
    text = re.sub(
        r" NodeAddr=\S+", "", f"StateSaveLocation={OF_THE_HOST['StateSaveLocation']}\n{text}NodeName={HOST}\n"
    )
    return re.sub(r"(?m)^NodeName=\S+", r"\g<0> NodeAddr=127.0.0.1", text)


def is_of_the_host(key):
    return bool(re.fullmatch("|".join(OF_THE_HOST), key, re.I))


def with_key(files, section, name, value):
    if section == PARTITION_LINE:
        return files | {"slurm.conf": f"{files['slurm.conf']}PartitionName=added {name}={value}\n"}
    return files | {section: f"{files[section]}{name}={value}\n"}


def good_value(key):
    """None for a key that takes free text, whose meaning the table does not know."""
    return GOOD.get(key.word.name, GOOD.get(key.kind))


def mistyped(word, random):
    at = random.randrange(len(word))
    return random.choice(
        [
            word[:at] + word[at + 1 :] or "x",
            word[:at] + word[at] + word[at:],
            word[:at] + "q" + word[at + 1 :],
            word[:at] + word[at + 1 : at + 2] + word[at] + word[at + 2 :],
        ]
    )


def mutated(files, version, random):
    """Return the files with one mistake, and a description of it."""
    mistake = random.choice(["misspelt key", "key of another release", "bad value", "bad value"])
    if mistake == "key of another release":
        keys = [
            (section, key)
            for section in (SLURM_CONF, CGROUP_CONF, PARTITION_LINE)
            for key in keys_of(section).values()
            if not key.word.added <= version < min(key.word.ignored, key.word.removed)
        ]
        section, key = random.choice(keys)
        return with_key(files, section, key.word.name, good_value(key) or "1"), f"{mistake}: {key.word.name}"
    name = random.choices(["slurm.conf", "cgroup.conf"], [9, 1])[0]
    pairs = list(_PAIR.finditer(files[name]))
    if mistake == "misspelt key":
        pair = random.choice(pairs)
        new = f"{mistyped(pair[1], random)}={pair[2]}"
    else:
        # A node's name stands in other lines too, and CgroupPlugin depends on the host.
        skipped = {*SECTION_OF_LINE, "cgroupplugin", "nodeaddr"}
        pair = random.choice([each for each in pairs if not (is_of_the_host(each[1]) or each[1].lower() in skipped)])
        value = pair[2].strip('"')
        new = f"{pair[1]}={random.choice([random.choice(BAD), mistyped(value, random), f'{value},,{value}'])}"
    return files | {name: files[name][: pair.start()] + new + files[name][pair.end() :]}, f"{mistake}: {new}"
