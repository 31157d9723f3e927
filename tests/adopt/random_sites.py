"""Seeded hand-written sites. Their lines take /dev/nvidiaN for the Nth card, which it may not be."""

import random
from dataclasses import dataclass, field

from tests.sim import catalog
from tests.sim.machine import Cpus, Gpu, Machine
from tests.working_cluster.site import CONTROLLER, Site

MODELS = {"NVIDIA A100-SXM4-40GB": ["a100", "A100", "ampere"], "Tesla V100-SXM2-32GB": ["v100", "V100", "volta"]}
NIC_FILES = ["/dev/zero", "/dev/urandom"]


@dataclass
class Kind:
    """Two equal nodes, and their lines."""

    machines: list
    gres: list
    gres_lines: list
    parameters: str
    # The addresses of the cards that the site left out.
    left_out: list = field(default_factory=list)


def shuffled_machine(rng, name, models, cpus, **more):
    minors = rng.sample(range(len(models)), len(models))
    gpus = [
        Gpu(catalog.at(0x10 * (rank + 1)), minor, rank * cpus.numa_count // len(models), model)
        for rank, (minor, model) in enumerate(zip(minors, models, strict=True))
    ]
    return Machine(name, cpus, gpus, hostname=name, **more)


def _kind(rng, prefix, cpus, is_linear):
    count, detects = rng.choice([2, 2, 3, 4]), not is_linear and rng.random() < 0.25
    first, second = rng.sample(list(MODELS), 2)
    models = (
        [first] * count if rng.random() < 0.7 or is_linear else [first] * (count // 2) + [second] * (count - count // 2)
    )
    machine = shuffled_machine(rng, f"{prefix}1", models, cpus, cuda="ok")
    twin = Machine(f"{prefix}2", cpus, [Gpu(g.pci, g.minor, g.numa, g.model) for g in machine.gpus])
    twin.hostname = twin.name
    is_typed = rng.random() < 0.75
    names = {model: rng.choice(MODELS[model][:2] if detects else MODELS[model]) if is_typed else "" for model in MODELS}
    cards = sorted(machine.gpus, key=lambda gpu: gpu.minor)
    left_out = [cards.pop(rng.randrange(count)).pci] if not detects and rng.random() < 0.15 and not is_linear else []
    gres = _entries("gpu", [(names[card.model], 1) for card in cards])
    lines = _gpu_lines(rng, cards, names, cpus, count, detects, is_linear)
    if not is_linear:
        _add_shares(rng, cards, names, gres, lines)
    _add_other_gres(rng, gres, lines)
    return Kind([machine, twin], gres, lines, _parameters(rng, cpus), left_out)


def _entries(name, amounts):
    types = dict.fromkeys(type_name for type_name, _ in amounts)
    return [":".join(filter(None, [name, t, str(sum(n for of, n in amounts if of == t))])) for t in types]


def _typed(name):
    return f" Type={name}" if name else ""


def _gpu_lines(rng, cards, names, cpus, count, detects, is_linear):
    if detects and rng.random() < 0.6:
        return ["AutoDetect=nvml"]
    flags = rng.choice(["", "", " Flags=nvidia_gpu_env", " Flags=nvidia_gpu_env,opencl_env"])
    style = "none" if detects or is_linear else rng.choice(["none", "by minor", "true"])
    lines = ["AutoDetect=nvml"] if detects else []
    for card in cards:
        numa = card.numa if style == "true" else card.minor * cpus.numa_count // count
        cores = "" if style == "none" else f" Cores={numa * cpus.cores_per_numa}-{(numa + 1) * cpus.cores_per_numa - 1}"
        lines.append(f"Name=gpu{_typed(names[card.model])} File=/dev/nvidia{card.minor}{cores}{flags}")
    return lines


def _add_shares(rng, cards, names, gres, lines):
    name, style = rng.choice(["shard", "shard", "mps"]), rng.choice([None, None, None, "total", "by file", "typed"])
    unit = 100 if name == "mps" else 1
    if style == "total":
        gres.append(f"{name}:{(total := rng.choice([len(cards) * 2, 7]) * unit)}")
        lines.append(f"Name={name} Count={total}")
    elif style:
        amounts = [(names[card.model] if style == "typed" else "", rng.choice([2, 2, 3]) * unit) for card in cards]
        gres += _entries(name, amounts)
        for card, (type_name, amount) in zip(cards, amounts, strict=True):
            lines.append(f"Name={name}{_typed(type_name)} File=/dev/nvidia{card.minor} Count={amount}")


def _add_other_gres(rng, gres, lines):
    if rng.random() < 0.25:
        gres.append(rng.choice(["scratch:10G", "scratch:no_consume:10G"]))
        lines += rng.choice([[], ["Name=scratch Count=10G Flags=CountOnly"]])
    if rng.random() < 0.2:
        gres.append("nic:ib:2")
        lines += [f"Name=nic Type=ib File={path} Cores={4 * n}-{4 * n + 3}" for n, path in enumerate(NIC_FILES)]


def _parameters(rng, cpus):
    cores = cpus.numa_count * cpus.cores_per_numa
    counts = f"Sockets={cpus.numa_count} CoresPerSocket={cpus.cores_per_numa} ThreadsPerCore=2"
    extras = [word for word in ("RealMemory=200000", "Weight=7", "Features=ib,big") if rng.random() < 0.5]
    return " ".join([*rng.choice([[], [f"CPUs={2 * cores}"], [f"CPUs={cores}"]]), counts, *extras])


def build(seed, folder):
    """The site, its kinds of node, and whether its admin moves the node lines."""
    rng = random.Random(f"adopt {seed}")
    by_numa, is_linear = rng.random() < 0.15, rng.random() < 0.08
    cpus = Cpus(sockets=1, numa_per_socket=2) if by_numa else Cpus(numbering=rng.choice(["blocks", "round_robin"]))
    kinds = [_kind(rng, prefix, cpus, is_linear) for prefix in rng.choices([["a"], ["a", "b"]], [4, 1])[0]]
    placing = rng.choice(["fleet", "fleet", "configless", "by host"])
    # The second node of each kind has no facts, and must keep its lines.
    nodes = [kind.machines[0] for kind in kinds]
    site = Site(folder, *nodes, release=rng.choice(["22.05", "24.11"]), configless=placing == "configless")
    names = dict.fromkeys(entry.partition(":")[0] for kind in kinds for entry in kind.gres)
    node_lines = f"GresTypes={','.join(names)}\n" + rng.choice(["", "NodeName=DEFAULT TmpDisk=0 State=UNKNOWN\n"])
    gres_conf = ""
    for kind in kinds:
        hosts, gap = f"{kind.machines[0].name[0]}[1-2]", rng.choice([" ", " \\\n    "])
        node_lines += f"NodeName={hosts} {kind.parameters}{gap}Gres={','.join(kind.gres)}\n"
        gres_conf += "".join(f"NodeName={hosts} {line}\n" for line in kind.gres_lines)
    first = "SlurmdParameters=numa_node_as_socket\n" if by_numa else ""
    site.write_slurm_files(node_lines, gres_conf, included=rng.random() < 0.4, first=first)
    for kind in kinds if placing == "by host" else ():
        site.seed(kind.machines[0].name, "/etc/slurm/gres.conf", "".join(f"{line}\n" for line in kind.gres_lines))
    if placing == "by host":
        site.file(CONTROLLER, "/etc/slurm/gres.conf").unlink()
    for host in site.machines if is_linear else ():
        if (path := site.file(host, "/etc/slurm/slurm.conf")).exists():
            path.write_text(
                path.read_text().replace("select/cons_tres", "select/linear").replace("CR_Core", "CR_Memory")
            )
    return site, kinds, rng.random() < 0.25
