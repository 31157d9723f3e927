"""For every rule, files that trip it and the small change after which they do not."""

from typing import NamedTuple

from tests.sim import catalog
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine, link_all

SLURM = """\
SlurmctldHost=head
ClusterName=lab
SelectType=select/cons_tres
TaskPlugin=task/affinity
TaskProlog=/usr/local/libexec/gresgen-task-prolog
GresTypes=gpu
NodeName=n1 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres=gpu:a100:2
PartitionName=spare
"""
FIRST = "NodeName=n1 Name=gpu Type=a100 File=/dev/nvidia1 Cores=0-3 Links=-1,4\n"
SECOND = "NodeName=n1 Name=gpu Type=a100 File=/dev/nvidia0 Cores=4-7 Links=4,-1\n"
BASE = {"slurm.conf": SLURM, "gres.conf": FIRST + SECOND}
TORQUE, MODPROBE = "server_priv/nodes", "n1/etc/modprobe.d/a.conf"
RESOURCE = "Begin Resource\nRESOURCENAME TYPE INTERVAL DESCRIPTION\ngg_count Numeric () (GPU count)\nEnd Resource\n"
MAP = "Begin ResourceMap\nRESOURCENAME LOCATION\ngg_count (4@[a] \\\n 2@[b])\nEnd ResourceMap\n"
LSF = {"lsf.shared": RESOURCE, "lsf.cluster.c": MAP}
LSF_CONF = {"lsf.conf": 'LSF_GPU_AUTOCONFIG=Y\nLSB_GPU_NEW_SYNTAX=extend\nLSB_RESOURCE_ENFORCE="cpu gpu"\n'}


def pair():
    """The machine that BASE is right for."""
    return Machine("n1", Cpus(), link_all([Gpu(at(1), 1, 0), Gpu(at(2), 0, 1)], 4))


def two_vendors():
    return Machine("n1", Cpus(), [Gpu(at(1), 0), Gpu(at(2), 128, 1, "AMD Instinct MI210", vendor="amd")])


def amd_pair():
    return Machine("n1", Cpus(), [Gpu(at(rank + 1), 128 + rank, rank, "AMD Instinct", vendor="amd") for rank in (0, 1)])


def three_cards():
    return Machine("n1", Cpus(), [Gpu(at(1), 0), Gpu(at(2), 1), Gpu(at(3), 2, model="NVIDIA A10")])


def two_models():
    return [pair(), Machine("n2", Cpus(), [Gpu(at(1), 0, model="Tesla T4")])]


def nine_cards():
    return Machine("n1", Cpus(), [Gpu(at(rank + 1), rank) for rank in range(9)])


def mig():
    return catalog.partly_mig("n1")


class Case(NamedTuple):
    """`near` are files that do not trip the rule. Each (old, new) of `changes` is made in all of them to trip it."""

    near: dict
    changes: tuple
    version: str = "24.11"
    machine: object = None
    # Set where the near case is the same files on another release.
    near_version: str | None = None

    def tripping(self):
        files = self.near
        for old, new in zip(self.changes[::2], self.changes[1::2], strict=True):
            assert any(old in text for text in files.values()), old
            files = {name: text.replace(old, new, 1) for name, text in files.items()}
        return files


def edit(*changes, base=BASE):
    return Case(base, changes).tripping()


def slip(*changes, near=BASE, **options):
    return Case(near, changes, **options)


def node_with(gres, lines, types="gpu"):
    return edit("gpu:a100:2", gres, "GresTypes=gpu", f"GresTypes={types}") | {"gres.conf": lines}


def with_gres(name, gres, lines=""):
    return node_with(f"gpu:a100:2,{gres}", FIRST + SECOND + lines, f"gpu,{name}")


def setting(line):
    return edit("SelectType", f"{line}\nSelectType")


CLOUD = edit(" Gres=", " State=CLOUD Gres=")
CONFINED = edit("task/affinity", "task/cgroup") | {"cgroup.conf": "ConstrainDevices=yes\n"}
DATABASE = setting("AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageTRES=gres/gpu")
INCLUDING = {"slurm.conf": SLURM, "gres.conf": "Include gpus\n", "gpus": FIRST + SECOND}
DETECTING = BASE | {"gres.conf": "AutoDetect=nvml\n" + FIRST + SECOND}
MEASURING = DATABASE | {"gres.conf": DETECTING["gres.conf"]}
FLAGGED = edit("-1,4", "-1,4 Flags=nvidia_gpu_env")
TWO_TYPES = node_with("gpu:a:1,gpu:b:1", FIRST.replace("a100", "a") + SECOND.replace("a100", "b"))
STATIC_MIG = {
    "gres.conf": "Name=gpu Type=3g.20gb "
    "MultipleFiles=/dev/nvidia1,/dev/nvidia-caps/nvidia-cap156,/dev/nvidia-caps/nvidia-cap157\n"
}
BOTH_VENDORS = node_with("gpu:2", "Name=gpu File=/dev/nvidia0,/dev/dri/renderD128\n")
MIG_LINE = "Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap12,/dev/nvidia-caps/nvidia-cap13\n"
OWN_PROLOG = edit("/usr/local/libexec/gresgen-task-prolog", "/etc/slurm/prolog") | {
    "prolog": "#!/bin/sh\necho export CUDA_DEVICE_ORDER=PCI_BUS_ID\n"
}
TWO_TYPES_WITH_OWN_PROLOG = OWN_PROLOG | {
    "slurm.conf": OWN_PROLOG["slurm.conf"].replace("gpu:a100:2", "gpu:a:1,gpu:b:1"),
    "gres.conf": TWO_TYPES["gres.conf"],
}
TRUE_LINKS = node_with(
    "gpu:4",
    "".join(
        f"Name=gpu File=/dev/nvidia{minor} Cores=0-3 Links={links}\n"
        for minor, links in enumerate(["-1,4,0,0", "4,-1,0,0", "0,0,-1,4", "0,0,4,-1"])
    ),
)
NODES = {TORQUE: "# GPUs\nn1 np=8 gpus=2 a100\ng[01-04] np=8\n"}
OPTIONS = {MODPROBE: "# No NVLink\noptions nvidia NVreg_NvLinkDisable=1\n"}
BLOCKS = {
    "slurm.conf": "SlurmctldHost=head\nTopologyPlugin=topology/block\nNodeName=r[1-2]t[01-02]\n"
    "PartitionName=p Nodes=ALL\n",
    "topology.conf": "BlockName=a Nodes=r1t[01-02]\nBlockName=b Nodes=r2t[01-02]\nBlockSizes=2,4\n",
}
TREE = edit("block", "tree", base=BLOCKS) | {
    "topology.conf": "SwitchName=low Nodes=r[1-2]t[01-02]\nSwitchName=top Switches=low\n"
}
NAMED_TOPOLOGY = edit("spare", "spare Topology=t") | {"topology.yaml": "- topology: t\n  flat: true\n"}

CASES = {
    "syntax": slip("Cores=0-3", "Cores 0-3"),
    "unknown-key": slip("Links=4", "Lanes=4"),
    "key-too-new": slip(near=edit(" Gres=", " Parameters=x Gres="), near_version="25.11"),
    "key-removed": slip(near=setting("SlurmctldPlugstack=nonstop"), near_version="22.05"),
    "key-obsolete": slip(near=BASE | {"cgroup.conf": "CgroupAutomount=yes\n"}, near_version="22.05"),
    "key-renamed": slip("SlurmctldHost", "ControlMachine"),
    "value-invalid": slip("=4096", "=4G", near=setting("DefMemPerCPU=4096")),
    "value-ignored": slip("=4096", "=4G", near=setting("DefMemPerCPU=4096"), version="20.11"),
    "may-be-refused": slip(near=setting("SlurmctldPlugstack=nonstop"), version="23.11", near_version="24.11"),
    "partition-defined-twice": slip("Name=q", "Name=p", near=setting("PartitionName=p\nPartitionName=q")),
    "no-partition-left": slip("=UP", "=ON", near=edit("spare", "spare State=UP"), version="20.11"),
    "cluster-name-missing": slip("ClusterName", "#ClusterName"),
    "select-parameters-unfit": slip("cons_tres", "linear", near=setting("SelectTypeParameters=CR_Core")),
    "preemption-unfit": slip(",GANG", "", near=setting("PreemptType=preempt/qos\nPreemptMode=SUSPEND,GANG")),
    "cpus-reset": slip("CPUs=8", "CPUs=32", near=edit(" Gres=", " CPUs=8 Gres=")),
    "memory-unset": slip(
        "CR_Core", "CR_Core_Memory", near=setting("SelectTypeParameters=CR_Core\nPartitionName=p Nodes=n1")
    ),
    "usage-needs-autodetect": slip("=nvml", "=off", near=edit("gres/gpu", "gres/gpu,gres/gpuutil", base=MEASURING)),
    "type-names-several-models": slip(
        "t4", "a100", near={"gres.conf": FIRST + "NodeName=n2 Name=gpu Type=t4 File=/dev/nvidia0\n"}, machine=two_models
    ),
    "byte-order-mark": slip("SlurmctldHost", "\ufeffSlurmctldHost"),
    "line-ends": slip("\r\n", "\r", near={"gres.conf": "# GPUs\r\nName=gpu File=/dev/nvidia0"}),
    "odd-character": slip("0-3", "0\u20133"),
    "key-repeated": slip("Cores=0-3", "Cores=0-3 cores=0-3"),
    "include-missing": slip("gpus", "gpu*", near=INCLUDING),
    "include-elsewhere": slip("/gpus", "/other", near=edit("gpus", "/no/such/folder/gpus", base=INCLUDING)),
    "include-loop": slip(SECOND, "Include gres.conf\n", near=INCLUDING),
    "node-list-invalid": slip("n1 Sockets", "n[2-1] Sockets"),
    "node-list-ignored": slip("n1 Name", "n[1 Name"),
    "node-defined-twice": slip("n[2-3]", "n[1-3]", near=setting("NodeName=n[2-3]")),
    "node-value-invalid": slip("=1024", "=auto", near=edit(" Gres=", " RealMemory=1024 Gres=")),
    "node-value-count": slip("a[2-4]", "a[2-3]", near=setting("NodeName=n[2-4] NodeAddr=a[2-4]")),
    "partition-node-undefined": slip("Nodes=n1", "Nodes=n[1-2]", near=setting("PartitionName=p Nodes=n1")),
    "cpus-count-sockets": slip("CPUs=8", "CPUs=2", near=edit(" Gres=", " CPUs=8 Gres="), version="22.05"),
    "cuda-order-unset": slip("echo", "# echo", near=TWO_TYPES_WITH_OWN_PROLOG),
    "mixed-models-unordered": slip("echo", "# echo", near=OWN_PROLOG, machine=three_cards),
    "task-prolog-displaced": slip("#TaskProlog", "TaskProlog", near=setting("#TaskProlog=/etc/slurm/prolog")),
    "cores-under-linear": slip("cons_tres", "linear"),
    "memory-too-high": slip("257642", "262144", near=edit(" Gres=", " RealMemory=257642 Gres="), machine=pair),
    "topology-misbinds": slip("=2 CoresPerSocket=4", "=1 CoresPerSocket=8", machine=pair),
    "ignore-unknown": slip("=syntax", "=sintax", near=setting("# gresgen: ignore=syntax")),
    "shares-need-gpu-type": slip("gpu,mps", "mps", near=with_gres("mps", "mps:200")),
    "shares-need-cons-tres": slip("cons_tres", "linear", near=with_gres("shard", "shard:4")),
    "cons-res-removed": slip(near=edit("cons_tres", "cons_res"), near_version="22.05"),
    "gres-types-collide": slip("ebcdb", "ebcda", near=with_gres("abcde,ebcdb", "abcde:1")),
    "gres-types-repeated": slip("Types=gpu", "Types=gpu,gpu"),
    "gres-undeclared": slip("gpu,nic", "gpu", near=with_gres("nic", "nic:1")),
    "gres-mixes-types": slip("gpu:a100:2", "gpu:a100:1,gpu:1"),
    "tres-invalid": slip("gres/gpu", "gpu", near=DATABASE),
    "tres-need-database": slip("slurmdbd", "none", near=DATABASE),
    "tres-lack-gpu": slip("gres/gpu", "gres/gpu:a100", near=DATABASE),
    "tres-type-unknown": slip("gres/gpu:A100", "gres/gpu:h100", near=setting("AccountingStorageTRES=gres/gpu:A100")),
    "devices-unconstrained": slip("task/cgroup", "task/none", near=CONFINED),
    "gres-conf-missing": slip("Gres=nic", "Gres=gpu", near={"slurm.conf": SLURM.replace("Gres=gpu", "Gres=nic")}),
    "nodes-not-included": slip("Include", "#", near=setting("Include nodes.conf") | {"nodes.conf": "NodeName=n2\n"}),
    "node-undefined": slip("n1 Name", "N1 Name"),
    "node-left-out": slip("n1 Sockets", "n2 Sockets", machine=pair),
    "file-on-some-nodes": slip(
        "File=/dev/b",
        "Count=1",
        near={"gres.conf": "NodeName=a Name=nic File=/dev/a\nNodeName=b Name=nic File=/dev/b\n"},
    ),
    "name-missing": slip("n1 Name=gpu", "n1"),
    "file-invalid": slip("nvidia1", "nvidia[1-0]"),
    "file-missing": slip("nvidia1", "nvidia2", machine=pair),
    "file-not-device": slip("/dev/nvidia1", "/tmp/nvidia1"),
    "files-too-many": slip("1023", "1024", near={"gres.conf": "Name=nic File=/dev/n[0-1023]\n"}),
    "multiple-files-invalid": slip("[0-1]", "0", near={"gres.conf": "Name=gpu MultipleFiles=/dev/n[0-1]\n"}),
    "count-invalid": slip("Count=1", "Count=2", near=edit("Cores=0-3", "Cores=0-3 Count=1")),
    "lines-disagree": slip("Type=a100 ", ""),
    "line-repeated": slip("Name=b", "Name=a", near={"gres.conf": "Name=a Count=1\nName=b Count=1\n"}),
    "flags-conflict": slip("4,-1", "4,-1 Flags=amd_gpu_env", near=FLAGGED),
    "flag-unknown": slip("nvidia_gpu_env", "nvidia_env", near=FLAGGED),
    "autodetect-conflict": slip(
        "=OFF", "=nvml", near=edit("-1,4", "-1,4 AutoDetect=off", "4,-1", "4,-1 AutoDetect=OFF")
    ),
    "autodetect-ignored": slip("nvml", "amdgpu", near=DETECTING),
    "cloud-autodetect-fatal": slip(FIRST, "AutoDetect=nvml\n" + FIRST, near=CLOUD, version="22.05"),
    "cloud-autodetect": slip(FIRST, "AutoDetect=nvml\n" + FIRST, near=CLOUD),
    "file-repeated": slip("nvidia1", "nvidia0"),
    "count-too-low": slip("a100:2", "a100:3"),
    "letter-case": slip("Type=a100", "Type=A100"),
    "types-collide": slip(":a:", ":1g.10gb_2:", ":b:", ":2g.10gb_1:", near=TWO_TYPES),
    "count-surplus": slip("a100:2", "a100:1"),
    "types-erased": slip("gpu:a100:2", "gpu:2"),
    "autodetect-mismatch": slip("-1,4", "-1,12", near=DETECTING, machine=pair),
    "shares-invalid": slip("Count=200", "Count=100", near=with_gres("mps", "mps:200", "Name=mps Count=200\n")),
    "shares-too-few": slip(
        "mps:200",
        "mps:201",
        "=200",
        "=201",
        near=with_gres("mps", "mps:200", "Name=mps Count=200 File=/dev/nvidia[0-1]\n"),
    ),
    "shares-wrong-type": slip("shard:a100", "shard:a10", near=with_gres("shard", "shard:a100:8")),
    "order-changed": slip("gpu:a:1,gpu:b:1", "gpu:b:1,gpu:a:1", near=TWO_TYPES),
    "mig-static": slip("=yes", "=no", near=edit("gpu:a100:2", "gpu:1", base=CONFINED) | {"gres.conf": MIG_LINE}),
    "cores-malformed": slip("0-3", "0-3,"),
    "cloud-cores-out-of-range": slip("4-7", "4-16", near=CLOUD),
    "cores-out-of-range": slip("4-7", "4-7,12-15"),
    "cores-dropped": slip("4-7", "4-7,12-15", version="22.05"),
    "cores-out-of-range-later": slip(
        "4-7", "4-8", near=edit("=2 CoresPerSocket=4", "=1 CoresPerSocket=8"), version="22.05"
    ),
    "cores-part-of-socket": slip(near=edit("4-7", "4-5"), near_version="24.05"),
    "cores-several-sockets": slip(
        near=edit("=2 CoresPerSocket=4", "=4 CoresPerSocket=2"), version="25.11", near_version="25.05"
    ),
    "restricted-cores-unmet": slip("GPU=4", "GPU=5", near=edit(" Gres=", " RestrictedCoresPerGPU=4 Gres=")),
    "cores-on-some-lines": slip(" Cores=4-7", ""),
    "links-malformed": slip("-1,4", "0,4"),
    "links-too-long": slip("-1,4", "-1,4,0"),
    "links-inconsistent": slip("-1,4", "-1,2"),
    "links-unused": slip(
        " Cores=0-7",
        "",
        " Cores=0-7",
        "",
        near=node_with(
            "gpu:2", "Name=gpu File=/dev/a Cores=0-7 Links=-1,4\nName=gpu File=/dev/b Cores=0-7 Links=4,-1\n"
        ),
    ),
    "links-place-badly": slip(near=TRUE_LINKS, near_version="23.11"),
    "gpu-order": slip(FIRST + SECOND, SECOND + FIRST, machine=pair),
    "gpu-named-by-minor": slip(machine=pair, version="20.11", near_version="21.08"),
    "gpu-unlisted": slip(SECOND, "", "a100:2", "a100:1", machine=pair),
    "vendor-unlisted": slip("gpu:2", "gpu:1", near=BOTH_VENDORS, machine=two_vendors),
    "index-needs-constraint": slip(
        "=yes",
        "=no",
        near=edit("gpu:a100:2", "gpu:2", base=CONFINED) | {"gres.conf": BOTH_VENDORS["gres.conf"]},
        machine=two_vendors,
    ),
    "mig-as-whole-gpu": slip("nvml", "nvidia", near=node_with("gpu:6", "AutoDetect=nvml\n"), machine=mig),
    "mig-instance-wrong": slip("3g.20gb", "1g.5gb", near=STATIC_MIG, machine=mig),
    "withheld-gpu-offered": slip('Cores=""', "Cores=4-7", near=edit("Cores=4-7", 'Cores=""'), machine="one withheld"),
    "cores-far": slip("Cores=4-7", "Cores=0-3", machine=pair),
    "cpus-too-few": slip("Core=2", "Core=4", machine=pair),
    "topology-differs": slip("Sockets=2 CoresPerSocket=4 ThreadsPerCore=2", "CPUs=16", machine=pair),
    "links-wrong": slip("-1,4", "-1,2", "4,-1", "2,-1", machine=pair),
    "types-crossed": slip(
        "[0-1]",
        "0",
        "nvidia2",
        "nvidia[1-2]",
        near={"gres.conf": "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia2\n"},
        machine=three_cards,
    ),
    "flags-wrong-vendor": slip("nvidia_gpu", "amd_gpu", near=FLAGGED, machine=pair),
    "flags-both-vendors": slip(
        " Flags=amd_gpu_env",
        "",
        near=BASE | {"gres.conf": "Name=gpu Type=a100 File=/dev/dri/renderD[128-129] Flags=amd_gpu_env\n"},
        machine=amd_pair,
    ),
    "autodetect-without-gpus": slip("nvml", "rsmi", near=DETECTING, machine=pair, version="21.08"),
    "autodetect-not-built": slip(near=DETECTING, machine="without NVML", version="21.08", near_version="22.05"),
    "autodetect-finds-nothing": slip("=off", "=nvml", near=edit("nvml", "off", base=DETECTING), machine="without NVML"),
    "gpu-not-consumed": slip("a100:2", "a100:no_consume:2"),
    "file-unread": slip("GresTypes", "#GresTypes", near=edit("Links=4", "Lanes=4")),
    "facts-lack-minors": slip(
        "gresgen/gpu", "nvidia", near={"gres.conf": "Name=gpu File=/dev/gresgen/gpu[0-1]\n"}, machine="without minors"
    ),
    "torque-comment": slip("a100", "a100 # new", near=NODES),
    "torque-node-name": slip("01-04", "01,04", near=NODES),
    "torque-node-twice": slip("n1", "g02", near=NODES),
    "torque-property": slip("a100", "gpu:a100", near=NODES),
    "torque-attribute": slip("gpus=2", "gpus=0", near=NODES),
    "torque-numa-gpus": slip("a100", "num_node_boards=2", near=NODES),
    "torque-gpu-count": slip("gpus=2", "gpus=4", near=NODES, machine=pair),
    "lsf-section": slip("RESOURCENAME LOCATION", "#RESOURCENAME LOCATION", near=LSF),
    "lsf-resource-name": slip("gg_count", "gg-count", near=LSF),
    "lsf-resource-reserved": slip("gg_count", "model", near=LSF),
    "lsf-resource-map": slip("2@[b]", "[b]", near=LSF),
    "lsf-shared-count": slip("[a]", "[a c]", near=LSF),
    "lsf-key": slip("extend", "extended", near=LSF_CONF),
    "lsf-gpus-unenforced": slip("cpu gpu", "cpu", near=LSF_CONF),
    "lsf-host-max-gpu": slip(
        "=9", "=8", near={"lsf.conf": "LSF_GPU_AUTOCONFIG=Y\nLSF_HOST_MAX_GPU=9\n"}, machine=nine_cards
    ),
    "topology-yaml-invalid": slip("- topology", "- name", near={"topology.yaml": "- topology: t\n  flat: true\n"}),
    "topology-plugin-mismatch": slip("topology/block", "topology/tree", near=BLOCKS),
    "topology-undefined": slip("Topology=t", "Topology=u", near=NAMED_TOPOLOGY, version="25.05"),
    "topology-unchecked": slip("topology/tree", "topology/ring", near=TREE, version="26.05"),
    "switches-missing": slip(near=TREE | {"topology.conf": "#\n"}, version="25.11", near_version="25.05"),
    "switch-defined-twice": slip("Name=top", "Name=low", near=TREE),
    "switch-undefined": slip("Switches=low", "Switches=other", near=TREE),
    "switches-in-a-loop": slip("Switches=low", "Switches=top", near=TREE),
    "switch-line-invalid": slip("Switches=", "Nodes=r1t01 Switches=", near=TREE),
    "switch-empty": slip(" Switches=low", "", near=TREE),
    "switch-name-too-long": slip("Name=top", "Name=" + "t" * 65, near=TREE),
    "blocks-unused": slip("TopologyPlugin", "#TopologyPlugin", near=BLOCKS),
    "blocks-missing": slip(near=BLOCKS | {"topology.conf": "#\n"}, version="25.11", near_version="25.05"),
    "block-defined-twice": slip("BlockName=b", "BlockName=a", near=BLOCKS),
    "block-sizes-invalid": slip("2,4", "2,6", near=BLOCKS),
    "block-too-small": slip(near=edit("r2t[01-02]", "r2t01,gone", base=BLOCKS), near_version="25.05"),
    "block-node-unknown": slip("r2t[01-02]", "r2t[01-03]", near=BLOCKS),
    "node-in-two-blocks": slip("r2t[01-02]", "r2t[01-02],r1t01", near=BLOCKS),
    "partition-partly-in-blocks": slip("NodeName=", "NodeName=c1,", near=BLOCKS),
    "block-spans-racks": slip("r2t[01-02]", "r2t[01-02],r1t01", near=BLOCKS, machine="two racks"),
    "block-lacks-nodes": slip("r2t[01-02]", "r2t01", near=BLOCKS, machine="two racks"),
    "modprobe-comment": slip("=1", "=1 # off", near=OPTIONS),
    "modprobe-ignored": slip("# No NVLink\n", "\ufeff", near=OPTIONS),
    "modprobe-key": slip("NvLinkDisable", "RmNvlinkBandwidthLinkCount", near=OPTIONS, machine=pair),
    "modprobe-value": slip("=1", "=yes", near=OPTIONS),
    "modprobe-conflict": slip("=1\n", "=1\noptions nvidia NVreg_NvLinkDisable=0\n", near=OPTIONS),
    "modprobe-module-name": slip("# No NVLink", "install nvidia modprobe -i nvidia-current", near=OPTIONS),
}
SETTINGS_CASES = {
    "shards-in-exclusive-mode": ("slurm:\n  shards: {per_gpu: 4}\n", "exclusive_process", "default"),
    "mps-in-shared-mode": ("slurm:\n  mps: {per_gpu: 100}\n", "shared", "exclusive_process"),
}
