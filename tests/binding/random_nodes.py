"""Seeded nodes with hand-written Slurm files. They come from the machine's ground truth, and not from the product."""

import random

import msgspec

from gresgen.facts.schema import FORMAT, Facts
from tests.sim import catalog
from tests.sim.machine import Gpu

PROLOG = "/usr/local/libexec/gresgen-task-prolog"
MODEL_TYPES = dict(zip(catalog.MODELS, ["a100-sxm4-40gb", "a100-sxm4-80gb", "v100", "a10", "l40s"], strict=True))
FREE_TYPES = dict(zip(catalog.MODELS, ["big", "bigger", "old", "small", "new"], strict=True))


def listed(numbers):
    return ",".join(map(str, numbers))


def path_of(gpu):
    return f"/dev/nvidia{gpu.minor}" if gpu.vendor == "nvidia" else f"/dev/dri/renderD{gpu.minor}"


def gres_line(line):
    words = (f"{key}={value}" for key, value in line.items() if value and key != "gpu")
    return " ".join(["NodeName=n1 Name=gpu", *words])


def instance_files(gpu, number):
    return [f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in gpu.capability_minors(number)]


def facts_of(machine):
    """What the collector would report. Running it would take a process for each node."""
    cores = machine.cpus.cores()
    packages = [
        {"id": socket, "cores": [listed(core.cpus) for core in cores if core.socket == socket]}
        for socket in range(machine.cpus.sockets)
    ]
    numa_nodes = [{"id": numa, "cpus": listed(machine.cpus.of_numa(numa))} for numa in range(machine.cpus.numa_count)]
    gpus = [_gpu_facts(machine, rank, gpu) for rank, gpu in enumerate(machine.usable())]
    document = {"format": FORMAT, "node": machine.name, "gpus": gpus}
    return msgspec.convert(document | {"cpu": {"packages": packages, "numa_nodes": numa_nodes}}, Facts)


def _gpu_facts(machine, rank, gpu):
    facts = {"vendor": gpu.vendor, "pci": gpu.pci, "minor": gpu.minor, "model": gpu.model}
    facts["local_cpus"] = listed(machine.cpus.of_numa(gpu.numa))
    if gpu.vendor == "amd":
        return facts | {"kfd_node": rank + 1}
    instances = [
        {"gpu_instance": n, "compute_instance": 0, "profile": name, "capability_minors": gpu.capability_minors(n)}
        for name, n in gpu.mig or ()
    ]
    cuda_index = machine.in_cuda_order().index(gpu) if machine.cuda == "ok" else None
    mig = {"mig_mode": gpu.mig is not None, "mig_devices": instances}
    return facts | mig | {"nvml_index": rank, "cuda_index": cuda_index}


class RandomNode:
    """`lines` has a mapping of keys for each gpu line, with its GPU under "gpu". `fixed` replaces what is drawn."""

    def __init__(self, seed, **fixed):
        self.rng = rng = random.Random(f"binding {seed}")
        self.version = rng.choice(["20.11", "22.05", "23.11", "24.11", "24.11", "26.05"])
        self.machine = self._machine(seed)
        vars(self).update(fixed)
        self.gpus, self.cores = self.machine.usable(), self.machine.cpus.cores()
        self.confined = rng.random() < 0.5
        self.order_from = rng.choice(["prolog", "login", "nothing", "nothing"])
        self.withheld = [rng.choice(self.gpus)] if len(self.gpus) > 1 and rng.random() < 0.1 else []
        self.detector = rng.choice([None] * 6 + ["nvml", "nvidia" if self.version >= "24.11" else None])
        self.counts_rightly = rng.random() < 0.9
        self.uses_stable_paths = not self.detector and rng.random() < (0.6 if self.version < "21.08" else 0.1)
        self.has_linux_cpus = rng.random() < 0.08
        vars(self).update(fixed)
        self.lines = self._lines()
        self.has_lines = not self.detector or rng.random() < 0.4

    def _machine(self, seed):
        machine, rng = catalog.random_machine(seed), self.rng
        machine.cuda = rng.choice(["ok", "missing"])
        if rng.random() < 0.08:
            machine.gpus.append(Gpu("00ff:01:00.0", 128, machine.gpus[0].numa, "AMD Instinct MI210", vendor="amd"))
        elif self.version >= "21.08" and rng.random() < 0.1:
            rng.choice(machine.gpus).mig = rng.choice([[("7g.40gb", 0)], [("3g.20gb", 1), ("3g.20gb", 2)]])
            machine.cuda = "missing"
        return machine

    def _lines(self):
        rng = self.rng
        by_minor, shuffled = sorted(self.gpus, key=lambda gpu: gpu.minor), rng.sample(self.gpus, len(self.gpus))
        by_cuda = sorted(self.gpus, key=lambda gpu: -gpu.speed)
        order = rng.choice([self.gpus, self.gpus, self.gpus, by_minor, by_minor, by_cuda, shuffled])
        # What a line says may be true of its file, or of the card that has its number.
        described = rng.choice([order, order, order, self.gpus, by_cuda, shuffled])
        types, has_cores = rng.choice([None, MODEL_TYPES, MODEL_TYPES, FREE_TYPES]), rng.random() < 0.6
        by_linux = self.has_linux_cpus
        flags = rng.choice([None] * 8 + ["nvidia_gpu_env", "amd_gpu_env", "env_uuid"])
        lines = []
        for gpu, other in zip(order, described, strict=True):
            path = f"/dev/gresgen/gpu{self.gpus.index(gpu)}" if self.uses_stable_paths else path_of(gpu)
            line = {"gpu": gpu, "Type": types and types.get(other.model, "mi210"), "File": path, "Flags": flags}
            if has_cores:
                line["Cores"] = listed(self.machine.cpus.of_numa(other.numa) if by_linux else self.socket_cores(other))
            if gpu in self.withheld and rng.random() < 0.7:
                line["Cores"] = '""'
            lines += self._instance_lines(line) if gpu.mig and rng.random() < 0.8 else [line]
        if len(lines) > 1 and rng.random() < 0.15:
            del lines[rng.choice([0, -1])]
        return lines

    def _instance_lines(self, line):
        gpu = line["gpu"]
        files = ((name, listed([line["File"], *instance_files(gpu, number)])) for name, number in gpu.mig)
        wrong_profile = self.rng.choice([None, None, None, "1g.5gb"])
        return [
            line | {"File": None, "MultipleFiles": paths, "Type": line["Type"] and (wrong_profile or name)}
            for name, paths in files
        ]

    def socket_cores(self, gpu):
        sockets = {core.socket for core in self.cores if gpu.numa in (-1, core.numa)}
        return [number for number, core in enumerate(self.cores) if core.socket in sockets]

    def in_slurms_order(self):
        """Slurm takes the lines of each Type in turn."""
        types = [line["Type"] for line in self.lines]
        return sorted(self.lines, key=lambda line: types.index(line["Type"]))

    def files(self):
        cpus, types = self.machine.cpus, [line["Type"] for line in self.lines]
        gres = [f"gpu:{name}:{types.count(name)}" if name else f"gpu:{len(types)}" for name in dict.fromkeys(types)]
        sockets = cpus.sockets if self.counts_rightly else 1
        counts = f"Sockets={sockets} CoresPerSocket={len(self.cores) // sockets} ThreadsPerCore={cpus.threads}"
        slurm_conf = [
            "ClusterName=c",
            "SlurmctldHost=head",
            "SelectType=select/cons_tres",
            "TaskPlugin=task/cgroup,task/affinity",
            "SelectTypeParameters=CR_Core",
            "PartitionName=p Nodes=ALL",
            "GresTypes=gpu",
            f"TaskProlog={PROLOG}" if self.order_from == "prolog" else "",
            f"NodeName=n1 {counts} Gres={','.join(gres)}",
        ]
        gres_conf = [f"AutoDetect={self.detector}" if self.detector else ""]
        if self.has_lines:
            gres_conf += map(gres_line, self.lines)
        texts = {"slurm.conf": slurm_conf, "gres.conf": gres_conf}
        texts["cgroup.conf"] = [f"ConstrainDevices={'yes' if self.confined else 'no'}"]
        return {name: "\n".join(lines) + "\n" for name, lines in texts.items()}

    def settings(self):
        slurm = {"version": self.version, "constrain_devices": self.confined}
        return {"withhold": [gpu.pci for gpu in self.withheld], "slurm": slurm}
