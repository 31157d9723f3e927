"""What real Slurm makes of one node of any site, with requests that come from the node's own Gres=."""

import re
from dataclasses import dataclass, field

from tests.rig.node import SimulatedNode
from tests.rig.verdict import runtime_order
from tests.working_cluster import judge
from tests.working_cluster.site import CONTROLLER

# What `scontrol show node` prints that changes from one start to the next.
VOLATILE = {"BootTime", "SlurmdStartTime", "LastBusyTime", "CPULoad", "FreeMem", "OS", "Version"}
TRY_REQUESTS = """
run=$1 node=$2; shift 2
scontrol -o show node $node
for request; do
  $run --immediate=60 --nodelist=$node --ntasks=1 $request printenv | sed -n \\
  "s/^SLURM_JOB_ID=.*/ran: $request/p; s/^\\(CUDA_VISIBLE_DEVICES\\|GPU_DEVICE_ORDINAL\\)=.*/ran: $request with \\1/p"
done
"""


@dataclass
class Seen:
    state: str
    reason: str = ""
    shown: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    ran: set = field(default_factory=set)
    # Those that ran of the requests for more cores than one socket has.
    ran_across_sockets: set = field(default_factory=set)
    accounts_gpus: bool = False
    # Whether slurmd's devices are all the cards, in the order in which CUDA counts them.
    is_in_order: bool = False
    # Whether the node mixes models and its jobs lack CUDA_DEVICE_ORDER, so that CUDA counts the fastest first.
    depends_on_speed: bool = False
    # For each one-GPU job, the Type that it asked for and the card that it is told of.
    given: list = field(default_factory=list)
    # The addresses of those cards that are far from their job's cores.
    far: list = field(default_factory=list)
    slurmd_reports_cores: bool = False

    @property
    def claims_cores(self):
        # Beside a withheld card, Gres= shows all sockets for the GPUs that have no Cores=.
        return self.slurmd_reports_cores and bool(re.search(r"\bgpu[^,(]*\(S:", self.shown["Gres"]))


def observe(site, name, all_nodes, within="socket", before=None):
    """With what was seen `before`, the same requests are tried."""
    controller = judge._under(site.installed(CONTROLLER), "/etc/slurm/")
    files = {path: text for path, text in site.installed(name).items() if path.startswith(("/etc/", "/usr/local/"))}
    with SimulatedNode(site.machines[name], site.chroot) as node:
        judge._write(node.path("/"), files)
        for path in files:
            node.path(path).chmod(site.file(name, path).stat().st_mode)
        slurm, started = judge._start_controller(node, all_nodes, controller)
        state = judge._start_node(slurm, files, verdict := judge.Verdict()) if started else "controller exits"
        if state:
            return Seen(state, slurm.reason)
        requests = before.requests if before else _requests(verdict.shown)
        # select/linear hands out whole nodes, and starts no step that asks for a GPU.
        is_linear = b"select/linear" in controller["slurm.conf"]
        run = "salloc" if is_linear else "srun"
        output = slurm.run("sh", "-c", TRY_REQUESTS, "sh", run, name, *requests, timeout=300).stdout
        shown = dict(re.findall(r"(\w+)=(\S*)", output.partition("\n")[0]))
        seen = Seen(
            "works", requests=requests, shown={key: value for key, value in shown.items() if key not in VOLATILE}
        )
        seen.ran = set(re.findall(r"^ran: (.*)", output, re.MULTILINE))
        seen.accounts_gpus = "GPU system device(s) detected" in slurm.log("slurmd")
        seen.slurmd_reports_cores = bool(re.search(r"Gres Name=gpu .* Cores=\d", slurm.log("slurmd")))
        order = runtime_order(node.machine)
        seen.is_in_order = slurm.devices() == [numbers for _, numbers in order]
        if not is_linear:
            wide = slurm.run("sh", "-c", TRY_REQUESTS, "sh", run, name, *_across_sockets(seen), timeout=300).stdout
            seen.ran_across_sockets = set(re.findall(r"^ran: (.*)", wide, re.MULTILINE))
            _hold_jobs(slurm, seen, [gpu for gpu, _ in order], within, before)
        return seen


def _requests(shown):
    """All that the node has of each GRES. Of the shares only one, since a job's must fit one GPU."""
    entries = [entry.replace(":no_consume", "") for entry in shown["Gres"].split(",") if ":" in entry]
    return [f"--gres={re.sub(r':[^:]+$', ':1', e) if e.startswith(('shard', 'mps')) else e}" for e in entries]


def _across_sockets(seen):
    """Requests for three quarters of the CPUs, which Cores= can make Slurm refuse."""
    half = max(1, int(seen.shown["CPUTot"]) * 3 // 8)
    for type_name in re.findall(r"^--gres=gpu:((?:[^:]+:)?)\d+$", "\n".join(seen.requests), re.MULTILINE):
        # Without --nodes, Slurm would put the second task on a node whose slurmd is not running.
        yield f"--nodes=1 --gpus-per-task={type_name}1 --ntasks=2 --cpus-per-task={half}"
        yield f"--gres=gpu:{type_name}1 --gres-flags=enforce-binding --cpus-per-task={2 * half}"


def _hold_jobs(slurm, seen, gpus, within, before):
    """Start one-GPU jobs of each Type until Slurm takes no more."""
    cores, threads = slurm.node.machine.cpus.cores(), int(seen.shown["ThreadsPerCore"])
    # For GPUs that are near every core, enforce-binding uses only the node line's first socket.
    binding = ["--gres-flags=enforce-binding"] if slurm.node.machine.cpus.numa_count > 1 else []
    for name, count in re.findall(r"\bgpu(:[^:,(]+)?:(\d+)", seen.shown["Gres"]):
        ran_before = sum(asked == name.lstrip(":") for asked, _ in before.given) if before else int(count)
        for number in range(int(count)):
            # A job for a withheld card waits in vain.
            wait = 60 if number < ran_before else 2
            job = slurm.hold(f"--gres=gpu{name}:1", *binding, "--mem=1", wait=wait)
            if job is None:
                break
            if job.environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
                gpus = sorted(gpus, key=lambda gpu: -gpu.speed)
                seen.depends_on_speed = len({gpu.model for gpu in gpus}) > 1
            gpu = gpus[int(job.environment["CUDA_VISIBLE_DEVICES"])]
            seen.given.append((name.lstrip(":"), gpu))
            near = {getattr(core, within) for core in cores if core.numa == gpu.numa}
            if not {getattr(cores[cpu // threads], within) for cpu in job.cpu_ids} <= near:
                seen.far.append(gpu.pci)
