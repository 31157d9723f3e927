"""A node's hardware in Slurm's terms, and what AutoDetect finds on it."""

import functools
import re

from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.lint.slurm.merge import Record
from gresgen.lint.slurm.node import Node
from gresgen.lint.slurm.slurm_conf import Topology
from gresgen.lint.slurm.values import span
from gresgen.normalize.cores import local_cores, slurm_cores
from gresgen.normalize.model import Gpu, Hardware, SlurmCores, SocketKind
from gresgen.normalize.names import detected_mig_type, detected_type

VENDOR_OF_DETECTOR = {"nvml": "nvidia", "nvidia": "nvidia", "rsmi": "amd"}
_GPU_PATH = re.compile(rf"/dev/(nvidia|dri/renderD)[0-9]+|{STABLE_FOLDER}/gpu[0-9]+")


class Machine:
    """Making one also gives the node its detected GPUs and the topology that Slurm goes by."""

    def __init__(self, node: Node, hardware: Hardware, constrained: bool | None) -> None:
        self.hardware, self.gpus = hardware, hardware.gpus
        if constrained is None and hardware.settings.slurm.is_constrained:
            constrained = True
        self.constrained = constrained
        self.vendors = {gpu.vendor for gpu in self.gpus}
        self.lacks_minors = any(gpu.minor is None for gpu in self.gpus)
        self._at = {path: gpu for gpu in self.gpus for path in _paths(gpu) if path}
        parameters = (
            f"{node.slurm_conf.value('slurmdparameters').lower()},{node.line.spec.parameters if node.line else ''}"
        )
        self.overridden = "config_overrides" in parameters
        self.counted = counted = self._count_cores(node, parameters)
        self.topology = (
            Topology(counted.sockets, counted.cores_per_socket, counted.threads_per_core) if counted else None
        )
        self.cpus = counted.online_cpus if counted else 0
        if node.topology is None or self._replaces_configured(node, node.topology):
            node.topology = self.topology
        node.machine = self
        self._detect(node)

    def gpu_of(self, record: Record) -> Gpu | None:
        return record.found or self._at.get(record.files[0])

    def lacks(self, path: str) -> bool:
        """Whether the facts show that the node has no such file."""
        match = None if path in self._at else _GPU_PATH.fullmatch(path)
        if match is None or (match[1] and self.lacks_minors):
            return False
        # Other vendors' cards have render nodes too.
        return match[1] != "dri/renderD" or self.vendors == {"amd"}

    def near(self, gpu: Gpu) -> tuple[int, int] | None:
        """Masks of the GPU's local cores, and of the cores of their packages."""
        return _near(self.counted, gpu.cpus) if self.counted and gpu.cpus else None

    def _count_cores(self, node: Node, parameters: str) -> SlurmCores | None:
        topology, slurm = self.hardware.topology, self.hardware.settings.slurm
        if topology is None:
            return None
        sockets: SocketKind = "package" if node.slurm_conf.whole else slurm.sockets
        if "l3cache_as_socket" in parameters and node.version >= "21.08":
            sockets = "l3"
        elif "numa_node_as_socket" in parameters and node.version >= "22.05":
            sockets = "numa"
        ecores = node.version < "23.02" or "allow_ecores" in parameters
        if not ecores and not node.slurm_conf.whole:
            # The node line is believed where slurm.conf was not read.
            without = len(slurm_cores(topology, sockets, False).cores)
            ecores = slurm.allow_ecores or bool(node.topology and node.topology.cores > without)
        return slurm_cores(topology, sockets, ecores)

    def _replaces_configured(self, node: Node, configured: Topology) -> bool:
        """Older releases take the hardware's sockets where the node line only groups the same cores otherwise."""
        real = self.topology
        fits = real is not None and (real.cores, real.threads) == (configured.cores, configured.threads)
        return fits and node.slurm_conf.whole and not self.overridden and node.version < "25.11"

    def _detect(self, node: Node) -> None:
        detector = node.detector
        if detector == "full" and len(self.vendors) == 1:
            detector = "nvml" if "nvidia" in self.vendors else "rsmi"
        if detector not in VENDOR_OF_DETECTOR or not node.autodetect_line:
            return
        if self.lacks_minors and any(line.entry.has_file for lines in node.lines_of.values() for line in lines):
            return
        gpus = [gpu for gpu in self.gpus if gpu.vendor == VENDOR_OF_DETECTOR[detector]]
        if not all(gpu.model and all(instance.profile for instance in gpu.mig) for gpu in gpus):
            return
        if all(gpu.nvml_index is not None for gpu in gpus):
            gpus.sort(key=lambda gpu: gpu.nvml_index or 0)
        records = []
        for gpu in gpus:
            path = gpu.kernel_path or gpu.stable_path
            cores = None if detector == "rsmi" else self._detected_cores(gpu, node.topology)
            whole = Record(node.autodetect_line.place, detected_type(gpu.model or ""), 1, (path,), cores, None, gpu)
            if gpu.mig_mode and detector == "nvml" and node.version >= "21.08":
                records += _instances(whole, gpu, node.versions.exact)
            elif detector == "nvidia":
                records.append(whole)
            else:
                lanes = gpu.links if detector == "nvml" else None
                links = tuple(-1 if peer is gpu else lanes[peer.index] if lanes else 0 for peer in gpus)
                records.append(whole._replace(links=links))
        node.set_detected(records if gpus else None)

    def _detected_cores(self, gpu: Gpu, configured: Topology | None) -> int | None:
        if not (self.counted and configured and gpu.cpus):
            return None
        return _in_configured_cores(self.counted, gpu.cpus, configured) or None


class Comparison:
    """A merged node, with the real GPU behind each of its records."""

    def __init__(self, node: Node, machine: Machine) -> None:
        self.node, self.machine = node, machine
        self.pairs = [(record, gpu) for record in node.gpus if (gpu := machine.gpu_of(record))]
        # A path of the site's own making may be any of the GPUs.
        self.is_complete = not node.blind and len(self.pairs) == len(node.gpus)


def _paths(gpu: Gpu) -> list[str | None]:
    return [gpu.kernel_path, gpu.stable_path, *(path for instance in gpu.mig for path in instance.files)]


def _instances(whole: Record, gpu: Gpu, exact_version: str | None) -> list[Record]:
    from gresgen.targets.slurm.releases import releases_for

    from_size = releases_for(exact_version, None).invents_mig_profiles
    return [
        whole._replace(
            type=detected_mig_type(gpu.model or "", instance.profile or "", instance.memory_mib, from_size),
            files=whole.files + (instance.files or (f"instance {instance.gpu_instance}/{instance.compute_instance}",)),
        )
        for instance in gpu.mig
    ]


@functools.lru_cache(maxsize=1 << 12)
def _near(counted: SlurmCores, cpus: str) -> tuple[int, int] | None:
    local = local_cores(counted, cpus)
    packages = {counted.cores[core].package for core in local}
    in_packages = sum(1 << number for number, core in enumerate(counted.cores) if core.package in packages)
    return (sum(1 << core for core in local), in_packages) if local else None


@functools.lru_cache(maxsize=1 << 12)
def _in_configured_cores(counted: SlurmCores, cpus: str, configured: Topology) -> int:
    """slurmd groups the local threads by the node line's ThreadsPerCore, whatever the hardware has."""
    threads = counted.threads_per_core
    local = (core * threads + thread for core in local_cores(counted, cpus) for thread in range(threads))
    mask = sum({1 << cpu // configured.threads for cpu in local})
    return mask & span(0, min(configured.cores, mask.bit_length()))
