"""A node's hardware in Slurm's terms, and what AutoDetect finds on it."""

import functools
import re
from typing import cast

from gresgen.cluster.merge import GresRecord
from gresgen.cluster.slurm_conf import NodeLine, NodeLineTopology, SlurmConf
from gresgen.cluster.values import span
from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.common.slurm_releases import SOCKET_PARAMETERS, Since, SlurmRelease
from gresgen.common.vendors import NVIDIA, VENDORS
from gresgen.formats.sources import SourceLocation
from gresgen.normalize.cores import local_cores, slurm_cores
from gresgen.normalize.model import Gpu, Hardware, SlurmCores, SocketKind
from gresgen.normalize.names import detected_mig_type, detected_type

# AutoDetect=nvidia reads the driver's files, and so finds neither links nor MIG instances.
_VENDOR_OF_DETECTOR = {"nvidia": NVIDIA.name} | {vendor.slurm_detector: name for name, vendor in VENDORS.items()}
_VENDOR_OF_PREFIX = {vendor.device_prefix: vendor for vendor in VENDORS.values()}
_GPU_PATH = re.compile(rf"({'|'.join(_VENDOR_OF_PREFIX)})[0-9]+|{STABLE_FOLDER}/gpu[0-9]+")


class ActualHardware:
    """What the facts say of a class of nodes, counted as its slurmd counts under this slurm.conf."""

    def __init__(self, hardware: Hardware, slurm_conf: SlurmConf, line: NodeLine | None, release: SlurmRelease) -> None:
        self.settings, self.gpus, self._release = hardware.settings, hardware.gpus, release
        self.vendors = {gpu.vendor for gpu in self.gpus}
        self.lacks_minors = any(gpu.minor is None for gpu in self.gpus)
        self.memory_mib = None if hardware.has_cpuless_numa_nodes else hardware.memory_mib
        self._has_affinity_plugin = "affinity" in slurm_conf.value("taskplugin")
        self._at = {path: gpu for gpu in self.gpus for path in (gpu.kernel_path, gpu.stable_path) if path}
        self._at |= {path: gpu for gpu in self.gpus for instance in gpu.mig for path in instance.files}
        parameters = f"{slurm_conf.value('slurmdparameters').lower()},{line.spec.parameters if line else ''}"
        self.config_overrides = "config_overrides" in parameters
        configured = line.spec.topology if line else None
        self.slurm_cores = cores = self._count_cores(hardware, parameters, slurm_conf.is_main_config, configured)
        self.topology = (
            NodeLineTopology(cores.sockets, cores.cores_per_socket, cores.threads_per_core) if cores else None
        )
        # The topology by which Slurm reads Cores=.
        self.effective_topology = configured or self.topology
        if configured and self.topology and slurm_conf.is_main_config and self._replaces(configured):
            self.effective_topology = self.topology._replace(threads=configured.threads)

    def gpu_of(self, record: GresRecord) -> Gpu | None:
        return record.detected_gpu or self._at.get(record.files[0])

    def lacks(self, path: str) -> bool:
        """Whether the facts show that the node has no such file."""
        match = None if path in self._at else _GPU_PATH.fullmatch(path)
        vendor = _VENDOR_OF_PREFIX.get(match[1]) if match else None
        if vendor is None:
            return match is not None
        # Where all vendors share the minors, the file may be that of a card that is no GPU.
        return not self.lacks_minors and (vendor.minors_count_from_zero or self.vendors == {vendor.name})

    def near(self, gpu: Gpu) -> tuple[int, int] | None:
        """Masks of the GPU's local cores, and of the cores of their packages."""
        return _near(self.slurm_cores, gpu.cpus) if self.slurm_cores and gpu.cpus else None

    def pins_far(self, gpu: Gpu, cores: int, configured: NodeLineTopology) -> bool:
        """Whether one of these cores of the node line is surely in another package than the GPU."""
        near, real = self.near(gpu), self.topology
        if not (near and real and self.slurm_cores):
            return False
        numbers = [core for core in range(cores.bit_length()) if cores >> core & 1]
        by_line = [core * configured.threads // real.threads for core in numbers]
        readings = [numbers, by_line]
        if self._counts_only_cpus(configured) or (
            self._has_affinity_plugin and self._release.pins_by_node_line_threads
        ):
            readings = [by_line]
        elif self._has_affinity_plugin and self._release.slurmd_has(Since.PINS_BY_REAL_THREADS):
            readings = [numbers]
        # A number beyond the hardware's cores wraps round.
        return all(any(not near[1] >> core % real.cores & 1 for core in reading) for reading in readings)

    def gpus_for(self, detector: str) -> list[Gpu] | None:
        """The GPUs that this AutoDetect= finds, in its order; None if the facts do not tell enough."""
        is_only_vendor = detector == "full" and len(self.vendors) == 1
        vendor = self.gpus[0].vendor if is_only_vendor else _VENDOR_OF_DETECTOR.get(detector)
        gpus = [gpu for gpu in self.gpus if gpu.vendor == vendor]
        if vendor is None or not all(gpu.model and all(instance.profile for instance in gpu.mig) for gpu in gpus):
            return None
        if all(gpu.nvml_index is not None for gpu in gpus):
            gpus.sort(key=lambda gpu: gpu.nvml_index or 0)
        return gpus

    def detect(self, gpus: list[Gpu], detector: str, place: SourceLocation) -> list[GresRecord]:
        """Describe these GPUs as AutoDetect does. Only NVIDIA's detectors tell cores, and only NVML tells lanes."""
        records = []
        for gpu in gpus:
            is_nvidia = gpu.vendor == NVIDIA.name
            cores = self._detected_cores(gpu) if is_nvidia else None
            files = (gpu.kernel_path or gpu.stable_path,)
            whole = GresRecord(place, detected_type(gpu.model or ""), 1, files, cores, None, gpu)
            if detector == "nvidia":
                records.append(whole)
            elif gpu.mig_mode and self._release.slurmd_has(Since.MIG):
                records += _instances(whole, gpu, self._release)
            else:
                lanes = gpu.links if is_nvidia and gpu.links else [0] * len(self.gpus)
                records.append(whole._replace(links=tuple(-1 if peer is gpu else lanes[peer.index] for peer in gpus)))
        return records

    def _count_cores(
        self, hardware: Hardware, parameters: str, is_main_config: bool, configured: NodeLineTopology | None
    ) -> SlurmCores | None:
        """Count cores by SlurmdParameters. Where slurm.conf was not read, the settings and the node line stand in."""
        if hardware.topology is None:
            return None
        has = self._release.slurmd_has
        asked = (kind for kind, (word, since) in SOCKET_PARAMETERS.items() if word in parameters and has(since))
        sockets = cast(SocketKind, next(asked, "package" if is_main_config else self.settings.slurm.sockets))
        ecores = self._release.counts_efficiency_cores("allow_ecores" in parameters)
        if not ecores and not is_main_config:
            without = len(slurm_cores(hardware.topology, sockets, False).cores)
            ecores = self.settings.slurm.allow_ecores or bool(configured and configured.cores > without)
        return slurm_cores(hardware.topology, sockets, ecores)

    def _replaces(self, configured: NodeLineTopology) -> bool:
        """Whether slurmd takes the real sockets. Older ones do if the node line only groups the cores otherwise."""
        real = self.topology
        fits = real is not None and real.cores == configured.cores and not self._counts_only_cpus(configured)
        return fits and not self.config_overrides and self._release.slurmd < "25.11"

    def _counts_only_cpus(self, configured: NodeLineTopology) -> bool:
        """Whether the line has only CPUs=, at the true number. slurmd then takes each thread for a socket."""
        return self.topology is not None and configured == (self.topology.cpus, 1, 1)

    def _detected_cores(self, gpu: Gpu) -> int | None:
        if not (self.slurm_cores and self.effective_topology and gpu.cpus):
            return None
        return _in_configured_cores(self.slurm_cores, gpu.cpus, self.effective_topology) or None


def _instances(whole: GresRecord, gpu: Gpu, release: SlurmRelease) -> list[GresRecord]:
    from_size = not release.slurmd_has(Since.MIG_PROFILES_FROM_DRIVER)
    return [
        whole._replace(
            type=detected_mig_type(gpu.model or "", instance.profile or "", instance.memory_mib, from_size),
            files=whole.files + (instance.files or (f"instance {instance.gpu_instance}/{instance.compute_instance}",)),
        )
        for instance in gpu.mig
    ]


@functools.lru_cache(maxsize=1 << 12)
def _near(layout: SlurmCores, cpus: str) -> tuple[int, int] | None:
    local = local_cores(layout, cpus)
    packages = {layout.cores[core].package for core in local}
    in_packages = sum(1 << number for number, core in enumerate(layout.cores) if core.package in packages)
    return (sum(1 << core for core in local), in_packages) if local else None


@functools.lru_cache(maxsize=1 << 12)
def _in_configured_cores(layout: SlurmCores, cpus: str, configured: NodeLineTopology) -> int:
    """Turn local CPUs into a core mask. slurmd goes by the node line's ThreadsPerCore, whatever the hardware has."""
    threads = layout.threads_per_core
    local = (core * threads + thread for core in local_cores(layout, cpus) for thread in range(threads))
    mask = sum({1 << cpu // configured.threads for cpu in local})
    return mask & span(0, min(configured.cores, mask.bit_length()))
