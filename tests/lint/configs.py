"""Seeded Slurm configurations for a machine: right ones in several styles, and the slips that people make in them.

They are written from the simulated machine's ground truth, and share no code with the product.
"""

import random

from tests.sim import catalog

MACHINES = [seed for seed in range(90) if 2 <= len(catalog.random_machine(seed).gpus) <= 4]
TYPES = dict(zip(catalog.MODELS, ["a100-sxm4-40gb", "a100-sxm4-80gb", "v100", "nvidia_a10", "l40s"], strict=True))


def listed(numbers):
    return ",".join(map(str, numbers))


class Config:
    def __init__(self, seed, version):
        self.rng = rng = random.Random(seed)
        self.version, self.machine_seed = version, rng.choice(MACHINES)
        self.machine = machine = catalog.random_machine(self.machine_seed)
        self.gpus, self.cores = machine.usable(), machine.cpus.cores()
        self.head, self.tail, self.extra, self.types, self.more_gres = [], [], [], ["gpu"], []
        self.stable = rng.random() < (0.7 if version < "21.08" else 0.2)
        self.affine = rng.random() < 0.8
        by_numa = version >= "22.05" and rng.random() < 0.2
        self.extra += ["SlurmdParameters=numa_node_as_socket"] * by_numa
        self.level = "numa" if by_numa else "socket"
        self.sockets = len({getattr(core, self.level) for core in self.cores})
        typed, linked = rng.random() < 0.6, rng.random() < 0.5
        self.lines = [self._line(gpu, typed, linked) for gpu in self.gpus]
        kinds = [line.get("Type") for line in self.lines]
        self.gres = [[kind, kinds.count(kind)] for kind in dict.fromkeys(kinds)]
        self.slips = rng.sample(SLIPS, rng.choice([0, 1, 1, 1, 2]))
        for slip in self.slips:
            slip(self)

    def _line(self, gpu, typed, linked):
        line = {"NodeName": "n1", "Name": "gpu"}
        if typed:
            line["Type"] = TYPES[gpu.model]
        line["File"] = f"/dev/gresgen/gpu{self.gpus.index(gpu)}" if self.stable else f"/dev/nvidia{gpu.minor}"
        if self.affine:
            near = {getattr(core, self.level) for core in self.cores if gpu.numa in (-1, core.numa)}
            line["Cores"] = listed(n for n, core in enumerate(self.cores) if getattr(core, self.level) in near)
        if linked:
            line["Links"] = listed(-1 if peer is gpu else gpu.links.get(peer.pci, 0) for peer in self.gpus)
        return line

    def claims_affinity(self):
        if not self.lines:
            return any(gpu.numa != -1 for gpu in self.gpus)
        everywhere = listed(range(len(self.cores)))
        return any(line.get("Cores", everywhere) != everywhere for line in self.lines)

    def some_line(self):
        return self.rng.choice(self.lines or [{}])

    def files(self):
        style = self.rng.choice(["{}={}", "{}={}", "{} = {}", '{}="{}"'])
        case = self.rng.choice([str, str, str.lower, str.upper])
        gap = self.rng.choice([" ", " ", "\t", " \\\n  "])
        lines = [gap.join(style.format(case(key), value) for key, value in line.items()) for line in self.lines]
        gres = [":".join(str(field) for field in ("gpu", *entry) if field is not None) for entry in self.gres]
        counts = f"Sockets={self.sockets} CoresPerSocket={len(self.cores) // self.sockets}"
        node = f"{counts} ThreadsPerCore={self.machine.cpus.threads} Gres={','.join(gres + self.more_gres)}"
        nodes = f"NodeName=DEFAULT {node}\nNodeName=n1\n" if self.rng.random() < 0.2 else f"NodeName=n1 {node}\n"
        end = self.rng.choice(["\n", "\n", "\r\n"])
        return {
            "gres.conf": "".join(f"{line}\n" for line in [*self.head, *lines, *self.tail]).replace("\n", end),
            "nodes.conf": f"GresTypes={','.join(self.types)}\n{nodes}",
        }


SLIPS = []


def slip(function):
    SLIPS.append(function)
    return function


def setting(key, *values):
    def change(config):
        config.some_line()[key] = config.rng.choice(values)

    change.__name__ = f"sets_{key}"
    return slip(change)


setting("Count", "1", "2", "two")
setting("Flags", "nvidia_gpu_env", "nvidia_env", "no_gpu_env,nvidia_gpu_env")
setting("Links", "-1,0,0,0,0,0", "-1", "0,0", "NV4")
setting("Type", "A100", "other")
setting("Name", "GPU", "gpus")
setting("NodeName", "N1", "n[1-3]", "n2", "n[01-02]")
setting("File", "/dev/nvidia[1-0]")
setting("Typ", "a100")


@slip
def sorts_by_file(config):
    config.lines.sort(key=lambda line: line.get("File", ""))


@slip
def shuffles(config):
    config.rng.shuffle(config.lines)


@slip
def drops_a_line(config):
    config.lines = config.lines[:-1]


@slip
def leaves_a_gpu_out(config):
    config.lines = config.lines[:-1]
    config.gres[-1][1] -= 1


@slip
def repeats_a_line(config):
    config.lines.insert(config.rng.randrange(len(config.lines) + 1), dict(config.some_line()))


@slip
def miscounts(config):
    config.rng.choice(config.gres)[1] += config.rng.choice([-1, 1])


@slip
def reverses_types(config):
    config.gres.reverse()


@slip
def drops_types_from_gres(config):
    config.gres = [[None, sum(count for _, count in config.gres)]]


@slip
def mixes_types_in_gres(config):
    config.gres.append([None if config.gres[0][0] else "a100", 1])


@slip
def respells_types(config):
    for line in config.lines:
        line.update({"Type": line["Type"].upper()} if "Type" in line else {})


@slip
def drops_a_key(config):
    config.some_line().pop(config.rng.choice(["NodeName", "NodeName", "Type", "File"]), None)


@slip
def drops_node_names(config):
    for line in config.lines:
        line.pop("NodeName", None)


@slip
def names_a_missing_file(config):
    # slurmd takes 20 seconds to give up.
    if config.rng.random() < 0.2:
        config.some_line()["File"] = "/dev/nvidia77"


def _set_cores(config, cores_of):
    for line in config.lines:
        gpu = next((gpu for rank, gpu in enumerate(config.gpus) if _is_file_of(line, gpu, rank)), None)
        if gpu and config.affine:
            line["Cores"] = listed(cores_of(gpu))


def _is_file_of(line, gpu, rank):
    return line.get("File") in (f"/dev/nvidia{gpu.minor}", f"/dev/gresgen/gpu{rank}")


@slip
def uses_linux_cpus(config):
    if config.machine.cpus.threads > 1:
        _set_cores(config, lambda gpu: config.machine.cpus.of_numa(gpu.numa))


@slip
def uses_numa_cores(config):
    _set_cores(config, lambda gpu: [n for n, core in enumerate(config.cores) if gpu.numa in (-1, core.numa)])


@slip
def takes_the_next_socket(config):
    step, total = len(config.cores) // config.sockets, len(config.cores)
    for line in config.lines:
        if "Cores" in line:
            line["Cores"] = listed(sorted({(int(core) + step) % total for core in line["Cores"].split(",")}))


@slip
def takes_the_whole_package(config):
    packages = {core.numa: core.socket for core in config.cores}
    _set_cores(
        config, lambda gpu: [n for n, c in enumerate(config.cores) if c.socket == packages.get(gpu.numa, c.socket)]
    )


def _detect(config):
    # Debian's 20.11 has no NVML plugin.
    if config.version >= "21.08":
        config.head.append(config.rng.choice(["AutoDetect=nvml", "NodeName=n1 AutoDetect=nvml"]))
        return True
    return False


@slip
def detects_beside_lines(config):
    _detect(config)


@slip
def detects_alone(config):
    if _detect(config):
        config.lines = []


@slip
def detects_and_undercounts(config):
    detects_alone(config)
    config.gres[-1][1] -= 1


@slip
def misspells_autodetect(config):
    config.head.append(config.rng.choice(["AutoDetect=amdgpu", "AutoDetect=off", "AutoDetect=off Name=gpu"]))


@slip
def shares(config):
    name = config.rng.choice(["mps", "shard"])
    total = 12 * len(config.gpus)
    per_file = [f"NodeName=n1 Name={name} Count=12 File={line['File']}" for line in config.lines if "File" in line]
    whole = [f"NodeName=n1 Name={name} Count={total}"]
    config.tail += config.rng.choice(
        [[], whole, whole * 2, per_file, per_file, per_file[1:], per_file[:1] * len(per_file)]
    )
    config.types.append(name)
    config.more_gres.append(f"{name}:{total + config.rng.choice([0, 0, 0, 1, -12])}")


@slip
def adds_another_gres(config):
    config.types += config.rng.choice([["scratch"], ["scratch"], []])
    config.tail += ["NodeName=n1 Name=scratch Count=10G"] * config.rng.choice([0, 1, 1, 2])
    config.more_gres.append(f"scratch:{config.rng.choice(['10G', '20G', '1G'])}")


@slip
def forgets_gres_types(config):
    config.types[0] = "gpus"


@slip
def adds_stray_text(config):
    config.tail.append(
        config.rng.choice(["gpu", "NodeName=n9 Name=gpu Bogus=1", " Include x", "NodeName=n9 Name=gpu Count=x"])
    )


@slip
def sets_cluster_keys(config):
    choices = ["SelectType=select/cons_res", "AccountingStorageTRES=gres/gpu", "AccountingStorageTRES=gpu"]
    config.extra.append(config.rng.choice(choices))
