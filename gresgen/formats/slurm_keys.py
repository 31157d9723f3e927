"""Every key of slurm.conf and cgroup.conf, with the releases that have it and the kind of its value.

Each row starts with a kind of value from slurm_values.py, and goes on with keys. Marks follow a key:

    +23.02   is the first release that has the key.
    ~23.11   From this release Slurm accepts the key, and does nothing with it.
    -24.05   From this release Slurm exits on the key.
    =21.08   From this release the key has a new name, and the old one still works.

The text after a bar says what to write in place of the row's keys. The table was measured on TESTED_RELEASES, and a
test holds it to them. The marks between those come from Slurm's source, and those of 26.11 from its manual.
"""

import functools
import re
from typing import NamedTuple

TESTED_RELEASES = ("20.11", "22.05", "24.11", "26.05")

_SLURM_CONF = """
text AccountingStorageBackupHost AccountingStorageExternalHost AccountingStorageHost AccountingStoragePass
text AccountingStorageParameters+20.11 AccountingStorageTRES AccountingStoreFlags+21.08 AuthAltParameters+20.11
text AuthAltTypes AuthInfo BcastExclude+21.08 BcastParameters+21.08 BurstBufferParameters BurstBufferType
text CertgenParameters+25.05 CertgenType+25.05 CertmgrParameters+24.11 CertmgrType+24.11 CliFilterParameters+25.11
text CliFilterPlugins ClusterName CommunicationParameters CpuFreqDef CpuFreqGovernors DataParserParameters+24.11
text DependencyParameters Epilog EpilogSlurmctld FederationParameters GpuFreqDef GresTypes HashPlugin+24.05
text HealthCheckNodeState HealthCheckProgram HttpParserType+25.11 InteractiveStepOptions+20.11 JobAcctGatherFrequency
text JobAcctGatherParams JobCompHost JobCompLoc JobCompParams JobCompPass JobCompPassScript+25.11 JobCompUser
text JobSubmitPlugins LaunchParameters LicenseParameters+26.05 Licenses LogTimeFormat MailDomain MailProg MCSParameters
text MetricsAuthUsers+26.05 MetricsParameters+26.05 MetricsType+25.11 MpiDefault MpiParams NamespaceType+25.11
text NodeFeaturesPlugins PluginDir PlugStackConfig PreemptParameters+23.02 PrEpParameters PrEpPlugins PriorityFlags
text PriorityParameters PrioritySiteFactorParameters PrioritySiteFactorPlugin PrivateData Prolog PrologSlurmctld
text RebootProgram ReconfigFlags RequeueExit RequeueExitHold ResumeFailProgram ResumeProgram ResvEpilog ResvProlog
text SchedulerParameters ScronParameters+20.11 SlurmctldAddr SlurmctldHost SlurmctldHttpAuthParameters+26.05
text SlurmctldLogFile SlurmctldParameters SlurmctldPidFile SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg
text SlurmdHttpAuthParameters+26.05 SlurmdLogFile SlurmdParameters SlurmdPidFile SlurmdSpoolDir SlurmdUser
text SlurmSchedLogFile SlurmUser SrunEpilog SrunPortRange SrunProlog StateSaveLocation SuspendExcNodes SuspendExcParts
text SuspendExcStates+23.02 SuspendProgram SuspendTime SwitchParameters+21.08 TaskEpilog TaskProlog TLSParameters+24.05
text TLSType+24.05 TmpFS TopologyParam UnkillableStepProgram UrlParserType+25.11 X11Parameters
text DefRuntimePlugin+26.11 DefSegmentSize+26.11 RelayIODefaultEnabled+26.11 RelayIOParameters+26.11 RelayIOPlugin+26.11
text SerializerParameters+26.11 SerializerPlugins+26.11 SlurmrestdHttpAuthParameters+26.11 SlurmrestdParameters+26.11
text SlurmstepdParameters+26.11
text DownNodes NodeName NodeSet PartitionName PowerAction+26.05
short AccountingStoragePort AcctGatherNodeFreq BatchStartTimeout CompleteWait EioTimeout EpilogTimeout+25.05
short FairShareDampeningFactor GroupUpdateForce GroupUpdateTime HealthCheckInterval HealthCheckTimeout+26.05
short InactiveLimit JobFileAppend JobRequeue KillOnBadExit KillWait MaxTasksPerNode MessageTimeout OverTimeLimit
short PrologEpilogTimeout PrologTimeout+25.05 ResumeRate ResumeTimeout ResvOverRun ReturnToService SchedulerTimeSlice
short SlurmctldTimeout SlurmdTimeout SuspendRate SuspendTimeout TCPTimeout TreeWidth UnkillableStepTimeout VSizeFactor
short WaitTime
number EpilogMsgTime FirstJobId JobCompPort KeepAliveTime MaxArraySize MaxBatchRequeue+23.02 MaxDBDMsgs MinJobAge
number MaxNodeCount+22.05 PriorityWeightAge PriorityWeightAssoc PriorityWeightFairshare PriorityWeightJobSize
number PriorityWeightPartition PriorityWeightQOS SlurmdPort
positive MaxJobCount MaxJobId MaxStepCount
long DefCPUPerGPU
mebibytes DefMemPerCPU DefMemPerGPU DefMemPerNode MaxMemPerCPU MaxMemPerNode
up-to-1 SlurmSchedLogLevel
up-to-2 PropagatePrioProcess
yes-no AllowSpecResourcesUsage DisableRootJobs PriorityFavorSmall TrackWCKey UsePAM
time PreemptExemptTime PriorityCalcPeriod PriorityDecayHalfLife PriorityMaxAge
ports SlurmctldPort
log-level SlurmctldDebug SlurmctldSyslogDebug SlurmdDebug SlurmdSyslogDebug
debug-flags DebugFlags
enforced AccountingStorageEnforce
partition-limits EnforcePartLimits
preempt-modes PreemptMode
reset-period PriorityUsageResetPeriod
priority-weights PriorityWeightTRES
prolog-flags PrologFlags
resource-limits PropagateResourceLimits PropagateResourceLimitsExcept
select-parameters SelectTypeParameters
task-parameters TaskPluginParam
accounting-plugin AccountingStorageType
auth-plugin AuthType
completion-plugin JobCompType
cred-plugin CredType
energy-plugin AcctGatherEnergyType
filesystem-plugin AcctGatherFilesystemType
gather-plugin JobAcctGatherType
interconnect-plugin AcctGatherInterconnectType
mcs-plugin MCSPlugin
preempt-plugin PreemptType
priority-plugin PriorityType
proctrack-plugin ProctrackType
profile-plugin AcctGatherProfileType
sched-plugin SchedulerType
select-plugin SelectType
switch-plugin SwitchType
task-plugins TaskPlugin
topology-plugin TopologyPlugin
text BackupAddr=20.02 BackupController=20.02 ControlAddr=20.02 ControlMachine=20.02 | SlurmctldHost=NAME(ADDRESS)
crypto-plugin CryptoType=20.02 | CredType
interconnect-plugin AcctGatherInfinibandType=20.02 | AcctGatherInterconnectType
text SbcastParameters=21.08 | BcastParameters
text JobContainerType=25.11 | NamespaceType
text RoutePlugin~23.11 | TopologyParam=RouteTree
fast-schedule FastSchedule~20.02
text AccountingStorageUser~25.11 CoreSpecPlugin~24.05 ExtSensorsFreq~24.05 ExtSensorsType~24.05 GetEnvTimeout~25.05
text JobCredentialPrivateKey~23.11 JobCredentialPublicCertificate~23.11 LaunchType~23.02 PowerParameters~24.05
text PowerPlugin~24.05
text CacheGroups~20.02-21.08 CheckpointType~20.02-21.08 JobCheckpointDir~20.02-21.08 SchedulerAuth~20.02-23.02
text SchedulerPort~20.02-21.08 SchedulerRootFilter~20.02-21.08 SlurmctldPlugstack-23.02 FrontendName-25.05
text AccountingStorageLoc-20.11 ChosLoc-20.02 DefaultStorageLoc-21.08 Layouts-20.11 MsgAggregationParams-20.11
text AccountingStoreJobComment-21.08 | AccountingStoreFlags=job_comment
text DefaultStorageHost-21.08 | AccountingStorageHost
text DefaultStoragePass-21.08 | AccountingStoragePass
text DefaultStoragePort-21.08 | AccountingStoragePort
text DefaultStorageType-21.08 | AccountingStorageType
text DefaultStorageUser-21.08 | JobCompUser
text MemLimitEnforce-20.02 | JobAcctGatherParams=OverMemoryKill
text SallocDefaultCommand-20.11 | LaunchParameters=use_interactive_step
"""

_NODE_LINE = """
short Boards CoreSpecCount CoresPerSocket CPUs Procs RestrictedCoresPerGPU+24.05 Sockets SocketsPerBoard ThreadsPerCore
number Weight
disk-size TmpDisk
mebibytes MemSpecLimit RealMemory
text BcastAddr CpuBind CpuSpecList Feature Features Gres GresConf+25.11 NodeAddr NodeHostname Parameters+25.11 Port
text MaxDrainedTres+26.11 Reason State SuspendTime+26.05 Topology+25.05 TRESWeights
"""

_PARTITION_LINE = """
text AllocNodes AllowAccounts AllowGroups AllowQos Alternate CpuBind DenyAccounts DenyQos Nodes OverTimeLimit QOS
text SuspendTime+21.08 Topology+25.05
short Priority PriorityJobFactor PriorityTier ResumeTimeout+21.08 SuspendTimeout+21.08
number GraceTime MaxCPUsPerNode MaxCPUsPerSocket+23.02 MaxNodes MinNodes
long DefCPUPerGPU
mebibytes DefMemPerCPU DefMemPerGPU DefMemPerNode MaxMemPerCPU MaxMemPerNode
yes-no Default DisableRootJobs ExclusiveTopo+24.05 ExclusiveUser Hidden LLN PowerDownOnIdle+23.02 ReqResv RootOnly
partition-time DefaultTime MaxTime
billing-weights TRESBillingWeights
exclusive Exclusive+26.05
oversubscribe OverSubscribe
partition-preempt-modes PreemptMode
partition-select-parameters SelectTypeParameters
partition-state State
oversubscribe Shared=20.02 | OverSubscribe
"""

_CGROUP_CONF = """
text CgroupMountpoint CgroupSlice+25.11 EnableExtraControllers+25.05
cgroup-plugin CgroupPlugin+21.08
yes-no CgroupJobIdPaths+26.05 ConstrainCores ConstrainDevices ConstrainRAMSpace ConstrainSwapSpace
yes-no EnableControllers+23.02 IgnoreSystemd+22.05 IgnoreSystemdOnFailure+22.05 MemoryLimitEnforcement
yes-no ConstrainDeviceMemory+26.11 RootOwnedCgroups+23.02-23.11 SignalChildrenProcesses+23.11
fraction AllowedRAMSpace AllowedSwapSpace MaxRAMPercent MaxSwapPercent MemoryLimitThreshold
long MemorySwappiness SystemdTimeout+24.05
mebibytes MinRAMSpace
automount CgroupAutomount~23.11
text AllowedDevicesFile~22.05 CgroupReleaseAgentDir~20.02-21.08
yes-no ConstrainKmemSpace~23.02-23.11
fraction AllowedKmemSpace~23.02-23.11 MaxKmemPercent~23.02-23.11
mebibytes MinKmemSpace~23.02-23.11
task-affinity TaskAffinity~21.08-22.05 | TaskPlugin=task/affinity,task/cgroup in slurm.conf
"""

SLURM_CONF, CGROUP_CONF, NODE_LINE, PARTITION_LINE = "slurm.conf", "cgroup.conf", "a node line", "a partition line"
_TABLE = {
    SLURM_CONF: _SLURM_CONF,
    CGROUP_CONF: _CGROUP_CONF,
    NODE_LINE: _NODE_LINE,
    PARTITION_LINE: _PARTITION_LINE,
    "a DownNodes line": "text Reason State",
    "a NodeSet line": "text Feature Nodes",
}
SECTIONS = tuple(_TABLE)
# The lines of slurm.conf that hold more than one key, by their first. None stands for keys that are not in the table.
SECTION_OF_LINE = {
    "nodename": NODE_LINE,
    "partitionname": PARTITION_LINE,
    "downnodes": "a DownNodes line",
    "nodeset": "a NodeSet line",
    "frontendname": None,
    "poweraction": None,
}
# Later than every release.
NEVER = "99.99"


class Word(NamedTuple):
    """A key, or a word in a value, with the releases of its marks."""

    name: str
    added: str
    ignored: str
    removed: str
    renamed: str


class Key(NamedTuple):
    word: Word
    kind: str
    replacement: str


def read_word(marked: str) -> Word:
    name, *pieces = re.split(r"([-+~=])(?=[0-9]{2}\.)", marked)
    marks = dict(zip(pieces[::2], pieces[1::2], strict=True))
    return Word(name, marks.get("+", "20.02"), *(marks.get(sign, NEVER) for sign in "~-="))


@functools.cache
def keys_of(section: str) -> dict[str, Key]:
    """The keys of one of SECTIONS, by their lower-case names."""
    keys: dict[str, Key] = {}
    for row in _TABLE[section].strip().splitlines():
        listed, _, replacement = row.partition(" | ")
        kind, *words = listed.split()
        keys |= {word.name.lower(): Key(word, kind, replacement) for word in map(read_word, words)}
    return keys
