"""What the users of a site get from one node, once the daemons have started on the files as they now are.

Real slurmctld runs on the controller's files, and real slurmd on the node's own files and hardware.
"""

import hashlib
import re
import shutil
import subprocess
from dataclasses import dataclass, field

from tests.rig.node import SimulatedNode
from tests.rig.slurm import WAITS_FOR_A_FILE, Slurm
from tests.rig.verdict import wrong_bindings
from tests.working_cluster.site import CONTROLLER

BOOT_PROGRAM = "/usr/local/sbin/gresgen-boot"
SLURMD_DROP_IN = "/etc/systemd/system/slurmd.service.d/gresgen.conf"
# Nothing that runs on a node reads these, and they change with other nodes and with earlier runs.
RECORDS = ("/etc/gresgen/installed.json", "/etc/gresgen/undo.json")
# It runs only where the GPUs have no Cores=.
ACROSS_SOCKETS = "--gres=gpu:1 --gres-flags=enforce-binding --cpus-per-task=12"
# Options of srun, and the kinds of change in gresgen_allow that may stop each.
REQUESTS = {
    "--gres=gpu:a100:1": {"types"},
    "--gres=gpu:a100-sxm4-40gb:1": {"types"},
    "--gres=shard:1": {"gres"},
    "--gres=scratch:1G": {"gres"},
    "--mem=200G": {"memory"},
    "--constraint=ib": {"parameters"},
    "--partition=short": {"partitions", "other-lines"},
    "--gres=gpu:1 --cpus-per-task=16": {"cpus", "cores"},
    ACROSS_SOCKETS: {"cpus", "cores"},
}
# Says "ran: OPTIONS" of each request that runs. One shell for all, as entering the node costs as much as a job.
TRY_REQUESTS = """
srun="srun --immediate=20 --nodelist=$1 --ntasks=1"
$srun printenv || exit
for count in $2; do $srun --gres=gpu:$count true && echo "gpus: $count" && break; done
exclusive="sbatch --nodelist=$1 --exclusive --gres=gpu:1 --output=/mnt/given"
if [ "$3" ] && $exclusive --wrap 'echo $CUDA_VISIBLE_DEVICES'; then
    for _ in $(seq 200); do [ -s /mnt/given ] || sleep 0.1; done
    echo "exclusive: $(cat /mnt/given)"
fi
sbatch --test-only --nodelist=$1 --gres=gpu:1 --wrap true && echo "takes a batch job"
shift 3
for request; do $srun $request true && echo "ran: $request"; done
exit 0
"""
# Gives the node an /opt of its own, and lets the jobs in Slurm's chroot see that and /etc/gresgen.
MORE_FOLDERS = """
mkdir -p $1/opt/upper $1/opt/work /etc/gresgen $2/etc/gresgen
mount -t overlay -o lowerdir=/opt,upperdir=$1/opt/upper,workdir=$1/opt/work overlay /opt
for folder in /opt /etc/gresgen; do mount --bind $folder $2$folder; done
"""


@dataclass
class Verdict:
    # works, controller exits, no such node, boot check fails, slurmd exits, drained or jobs fail
    state: str = "controller exits"
    reason: str = ""
    # The fields of `scontrol show node` before slurmd has registered, and so as the controller's files have them.
    shown: dict = field(default_factory=dict)
    # The Nodes= of each partition.
    partitions: dict = field(default_factory=dict)
    requests: set = field(default_factory=set)
    # The most GPUs that one job gets.
    gpus: int = 0
    # Whether sbatch accepts a job with one GPU. Under select/linear srun runs none at all.
    takes_batch_job: bool = False
    # Where a card is withheld, the CUDA_VISIBLE_DEVICES of a batch job with --exclusive.
    exclusive_gpus: str = ""
    environment: dict = field(default_factory=dict)
    # Slurm accounts for the use of GPUs only where slurmd found them through NVML.
    accounts_gpus: bool = False
    wrong_bindings: list = field(default_factory=list)

    @property
    def works(self):
        return self.state == "works"

    @property
    def binds_rightly(self):
        return self.works and not self.wrong_bindings

    @property
    def offered_gpus(self):
        return sum(int(count) for count in re.findall(r"\bgpu(?::[^:,]+)?:(\d+)", self.shown.get("Gres", "")))


_verdicts = {}


def judge(site, name):
    return freeze(site, name)()


def freeze(site, name):
    """A function that gives the verdict on the node as it is now. Slurm runs once for equal files and hardware."""
    controller = _under(site.installed(CONTROLLER), "/etc/slurm/")
    files = site.installed(name)
    files = {
        path: files[path]
        for path in files
        if path.startswith(("/etc/", "/usr/local/", "/opt/")) and path not in RECORDS
    }
    programs = {path for path in files if site.file(name, path).stat().st_mode & 0o100}
    case = site.chroot, site.machines[name], list(site.machines), controller, files, sorted(programs)
    key = hashlib.sha256(repr(case).encode()).digest()

    def verdict():
        if key not in _verdicts:
            _verdicts[key] = _judge(*case)
        return _verdicts[key]

    verdict.key = key
    return verdict


def _under(files, folder):
    return {path.removeprefix(folder): content for path, content in files.items() if path.startswith(folder)}


def _write(folder, files):
    for name, content in files.items():
        path = folder / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _start_controller(node, hosts, files):
    """Slurm, and whether slurmctld runs."""
    slurm = Slurm(node)
    _write(slurm.separate_controller(CONTROLLER), files)
    with open(node.work / "hosts", "a") as lines:
        lines.writelines(f"127.0.0.1 {host}\n" for host in hosts)
    return slurm, slurm.start_slurmctld()


def _judge(chroot, machine, hosts, controller, files, programs):
    with SimulatedNode(machine, chroot) as node:
        node.run("sh", "-ec", MORE_FOLDERS, "sh", node.work / "layers", chroot)
        # The node's /etc, /usr/local and /opt are its own, and end with it.
        _write(node.path("/"), files)
        for path in programs:
            node.path(path).chmod(0o755)
        slurm, started = _start_controller(node, hosts, controller)
        verdict, withholds = Verdict(), "yes" * (b'Cores=""' in controller.get("gres.conf", b""))
        if started:
            verdict.state = _start_node(slurm, files, verdict) or _run_jobs(slurm, verdict, withholds)
        verdict.reason = "" if verdict.works else slurm.reason
        return verdict


def _start_node(slurm, files, verdict):
    """The state in which the node ends, or None if it is idle."""
    shown = slurm.run("sh", "-c", f"scontrol -o show partition; scontrol -o show node {slurm.node.machine.name}").stdout
    verdict.partitions = dict(re.findall(r"^PartitionName=(\S+).*? Nodes=(\S+)", shown, re.MULTILINE))
    verdict.shown = dict(re.findall(r"(\w+)=(\S*)", "".join(re.findall(r"^NodeName=.*", shown, re.MULTILINE))))
    slurm.reason = shown
    if not verdict.shown:
        return "no such node"
    if SLURMD_DROP_IN in files:
        program = re.search(r"/[\w/]+/gresgen-boot", files[SLURMD_DROP_IN].decode())
        boot = slurm.node.run("sh", "-c", program[0] if program else BOOT_PROGRAM, check=False)
        slurm.reason = boot.stderr
        # The drop-in lets slurmd start where the program is missing.
        if boot.returncode not in (0, 126, 127):
            return "boot check fails"
    state = slurm.start_slurmd(*([] if "/etc/slurm/slurm.conf" in files else ["--conf-server", CONTROLLER]))
    return {"idle": None, "fatal": "slurmd exits", "drained": "drained"}[state]


def _run_jobs(slurm, verdict, withholds):
    machine = slurm.node.machine
    counts = " ".join(map(str, range(verdict.offered_gpus, 0, -1)))
    done = slurm.run("sh", "-c", TRY_REQUESTS, "sh", machine.name, counts, withholds, *REQUESTS, timeout=300)
    slurm.reason = done.stderr
    if done.returncode:
        return "jobs fail"
    verdict.environment = dict(re.findall(r"^(\w+)=(.*)", done.stdout, re.MULTILINE))
    verdict.requests = set(re.findall(r"^ran: (.*)", done.stdout, re.MULTILINE))
    verdict.exclusive_gpus = "".join(re.findall(r"^exclusive: (.*)", done.stdout, re.MULTILINE))
    verdict.takes_batch_job = "takes a batch job" in done.stdout
    verdict.gpus = int(max(re.findall(r"^gpus: (\d+)", done.stdout, re.MULTILINE), default=0))
    if verdict.gpus:
        verdict.accounts_gpus = "GPU system device(s) detected" in slurm.log("slurmd")
        # After a repair, the node's line may have fewer cores than its hardware.
        cores = min(len(machine.cpus.cores()), int(verdict.shown["Sockets"]) * int(verdict.shown["CoresPerSocket"]))
        threads = max(1, int(verdict.shown["CPUTot"]) // cores)
        verdict.wrong_bindings = wrong_bindings(slurm, jobs=verdict.gpus, threads=threads)
    return "works"


def sinfo_on(site, name):
    """The nodes that `sinfo` lists with this host's files, or None if it cannot read them."""
    with SimulatedNode(site.machines[name], site.chroot) as node:
        slurm, started = _start_controller(node, site.machines, _under(site.installed(CONTROLLER), "/etc/slurm/"))
        assert started, slurm.reason
        shutil.copytree(site.file(name, "/etc/slurm"), node.work / "client")
        command = ["env", "SLURM_CONF=/mnt/client/slurm.conf", "sinfo", "--noheader", "--Node", "--format=%N"]
        with slurm.spawn(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout as lines:
            first = lines.readline()
            return None if re.search(WAITS_FOR_A_FILE, first) else set((first + lines.read()).split())
