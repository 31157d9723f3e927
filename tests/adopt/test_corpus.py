"""Real sites' files, on simulated nodes that fit them and have shuffled minors.

A site keeps its gres.conf, its node lines and how it selects resources. Its daemons, logs and addresses are the rig's.

These sites do not go through the whole story:
- qfw-qpu has no GPUs. nec-sx-aurora's "gpu" are NEC's vector engines, which gresgen does not read.
- scc-harrier has no GresTypes, so Slurm offers none of its GPUs.
- rocm-docs-sample has AutoDetect=rsmi. The rig has no ROCm library, so its Slurm would detect nothing.
- ceems-mig-fixture is another program's test input, without a slurm.conf. It lists MIG instances by hand, which
  is right only for confined jobs, and the rig confines none.
"""

import random
import re

import pytest

from gresgen.errors import GresgenError
from gresgen.util.hostlist import expand
from tests.adopt import steps, story
from tests.adopt.random_sites import shuffled_machine
from tests.sampling import layouts
from tests.sim.machine import Cpus, Machine
from tests.support import CORPUS, needs_corpus
from tests.working_cluster.site import Site

pytestmark = needs_corpus

KEPT_KEYS = r"(?i)(NodeName|GresTypes|SelectType|SelectTypeParameters|SlurmdParameters)="
PLAIN = "Sockets=2 CoresPerSocket=8 ThreadsPerCore=1"
# The node lines of the sites that published only their gres.conf.
NODE_LINES = {
    "arisu-shard": f"GresTypes=gpu,shard\nNodeName=arisu {PLAIN} Gres=gpu:rtx3070:1,shard:12\n",
    "second-k80-mps": f"GresTypes=gpu,mps,gpu_mem\nNodeName=k80 {PLAIN} Gres=gpu:tesla_k80:4,mps:4,gpu_mem:11441\n",
    "slac": f"""GresTypes=gpu
NodeName=nu-gpu[01-03],cryoem-gpu50 {PLAIN} Gres=gpu:v100:4
NodeName=hep-gpu01 {PLAIN} Gres=gpu:geforce_gtx_1080_ti:8,gpu:titan_xp:2
NodeName=cryoem-gpu[01-09] {PLAIN} Gres=gpu:geforce_gtx_1080_ti:10
NodeName=cryoem-gpu[10-15],ml-gpu[01-11] {PLAIN} Gres=gpu:geforce_rtx_2080_ti:10
""",
}
SITES = [
    *("h100-links", "aicebench", "arisu-shard", "bai-chiang", "deepsquare", "ibnodo", "lambda-8gpu", "nbl-cluster"),
    *("open-unlearning", "quarkylab", "second-k80-mps", "shine", "slac"),
]
# The cards of a node whose gres.conf has its Types in another order than its Gres=, by minor.
TYPES_BY_MINOR = {"hep-gpu01": [("titan_xp" if minor in (1, 5) else "geforce_gtx_1080_ti") for minor in range(10)]}
# Its gres.conf has no line for these nodes.
DRAINED = {"deepsquare": ("cn-a2h12cpu1gpu-1",)}


def model_of(type_name):
    return f"NVIDIA {(type_name or 'a100').replace('_', ' ').upper()}"


def kept_lines(name):
    if name in NODE_LINES:
        return NODE_LINES[name]
    text = re.sub(r"#.*", "", (CORPUS / "gres-conf" / name / "slurm.conf").read_text()).replace("\\\n", " ")
    text = "".join(f"{line}\n" for line in text.splitlines() if re.match(KEPT_KEYS, line))
    # The rig's nodes are on loopback and are never powered down, and it has no accounting database.
    return re.sub(r"(?i)\s(NodeAddr=\S+|TRESWeights=\S+|State=CLOUD)", "", text)


def machine_for(line):
    """The first node of a node line, with the CPUs and the GPUs that the line counts."""
    said = {key.lower(): value for key, value in re.findall(r"(\w+)=(\S+)", line)}
    name, threads = expand(said["nodename"])[0], int(said.get("threadspercore", 1))
    sockets = int(said.get("sockets", said.get("socketsperboard", 1)))
    cpus = Cpus(sockets, 1, int(said.get("corespersocket") or int(said["cpus"]) // threads // sockets), threads)
    entries = re.findall(r"\bgpu(?::([^:,]+))?:(\d+)", said["gres"])
    types = TYPES_BY_MINOR.get(name) or [type_name for type_name, count in entries for _ in range(int(count))]
    rng = random.Random(name)
    while True:
        machine = shuffled_machine(rng, name, [*map(model_of, types)], cpus, memory_mib=2_000_000)
        if len(types) < 2 or [gpu.minor for gpu in machine.gpus] != list(range(len(types))):
            break
    for gpu in machine.gpus:
        gpu.model = model_of(types[gpu.minor])
    return machine


def build(name, folder, edit=lambda text: text):
    lines = edit(kept_lines(name))
    node_lines = re.findall(r"(?im)^NodeName=.*", lines)
    # One node for each set of values.
    by_values = {line.split(None, 1)[-1]: line for line in node_lines if re.search(r"(?i)\bGres=gpu", line)}
    machines = [machine_for(line) for line in by_values.values()] or [Machine("c5", Cpus(), [], hostname="c5")]
    site = Site(folder, *machines, release="22.05" if "cons_res" in lines else "24.11")
    gres_conf = (CORPUS / "gres-conf" / name / "gres.conf").read_text()
    site.write_slurm_files(lines, gres_conf, included=False)
    writes_cores = bool(re.search(r"(?m)^[^#\n]*\b(Cores|CPUs)=", gres_conf))
    types = re.findall(r"\bgpu:([^:,]+):\d", lines)
    names = [each for line in node_lines for each in expand(line.split()[0].partition("=")[2])]
    return site, story.Intent(
        names, {each: model_of(each) for each in types}, writes_cores=writes_cores, drained=DRAINED.get(name, ())
    )


@layouts("name", SITES, sample=2)
def test_only_the_binding_changes(name, tmp_path):
    story.tell(*build(name, tmp_path, lambda text: text.replace(" ealMemory", " RealMemory")))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bai-chiang", r"head,node\[10,20\]: /etc/slurm/slurm.conf:\d+: ealMemory is not a key"),
        ("qfw-qpu", "nothing to adopt. Check that"),
        ("scc-harrier", r"nothing to adopt. Slurm ignores the GPUs at /etc/slurm/slurm.conf:\d+, because GresTypes="),
    ],
)
def test_a_site_that_cannot_be_adopted_is_told_why(name, message, tmp_path):
    site, _ = build(name, tmp_path)
    with pytest.raises(GresgenError, match=message):
        steps.adopt(site)
    assert not site.facts.exists() and not (tmp_path / "gresgen.yml").exists()
