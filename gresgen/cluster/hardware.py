"""A node's hardware in Slurm's terms."""

import functools
import re
from typing import cast

from gresgen.cluster.slurm_conf import NodeLine, SlurmConf
from gresgen.common.autodetect import GresRecord
from gresgen.common.binding import RealGpu, RealInstance
from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.common.node_cores import NodeCores, NodeLineTopology, node_cores, socket_kind
from gresgen.common.slurm_releases import SlurmRelease
from gresgen.common.vendors import VENDORS
from gresgen.normalize.cores import slurm_cores
from gresgen.normalize.model import Gpu, Hardware, SlurmCores, SocketKind

_DEVICE_PREFIXES = "|".join(vendor.device_prefix for vendor in VENDORS.values())
_GPU_PATH = re.compile(rf"({_DEVICE_PREFIXES})[0-9]+|{STABLE_FOLDER}/gpu[0-9]+")


class ActualHardware:
    """What the facts say of a class of nodes, counted as its slurmd counts under this slurm.conf."""

    def __init__(self, hardware: Hardware, slurm_conf: SlurmConf, line: NodeLine | None, release: SlurmRelease) -> None:
        self.settings, self.gpus, self._release = hardware.settings, hardware.gpus, release
        self.slurm_lacks = hardware.slurm_lacks
        self.cards = tuple(map(_real_gpu, self.gpus))
        self.vendors = {gpu.vendor for gpu in self.gpus}
        self.lacks_minors = any(gpu.minor is None for gpu in self.gpus)
        self.memory_mib = None if hardware.has_cpuless_numa_nodes else hardware.memory_mib
        self._at = {path: gpu for gpu in self.gpus for path in (gpu.kernel_path, gpu.stable_path) if path}
        self._at |= {path: gpu for gpu in self.gpus for instance in gpu.mig for path in instance.files}
        parameters = f"{slurm_conf.value('slurmdparameters').lower()},{line.spec.parameters if line else ''}"
        self.config_overrides = "config_overrides" in parameters
        configured = line.spec.topology if line else None
        self.cores: NodeCores | None = None
        if counted := self._count_cores(hardware, parameters, slurm_conf.is_main_config, configured):
            trusts_line = self.config_overrides or not slurm_conf.is_main_config
            self.cores = node_cores(counted, configured, release, slurm_conf.value("taskplugin"), trusts_line)
        self.topology = self.cores.real if self.cores else None

    def gpu_of(self, record: GresRecord) -> Gpu | None:
        return self.gpus[record.detected_gpu.place] if record.detected_gpu else self._at.get(record.files[0])

    def lacks(self, path: str) -> bool:
        """Whether the facts show that the node has no such file."""
        match = None if path in self._at else _GPU_PATH.fullmatch(path)
        if not (match and match[1]):
            return match is not None
        # Where all vendors share the minors, the file may be that of a card that is no GPU.
        has_only_such_gpus = {VENDORS[name].device_prefix for name in self.vendors} == {match[1]}
        is_one_vendors = any(each.minors_count_from_zero for each in VENDORS.values() if each.device_prefix == match[1])
        return not self.lacks_minors and (is_one_vendors or has_only_such_gpus)

    def _count_cores(
        self, hardware: Hardware, parameters: str, is_main_config: bool, configured: NodeLineTopology | None
    ) -> SlurmCores | None:
        """Count cores by SlurmdParameters. Where slurm.conf was not read, the settings and the node line stand in."""
        if hardware.topology is None:
            return None
        usual = "package" if is_main_config else self.settings.slurm.sockets
        sockets = cast(SocketKind, socket_kind(parameters, self._release) or usual)
        ecores = self._release.counts_efficiency_cores("allow_ecores" in parameters)
        if not ecores and not is_main_config:
            without = len(slurm_cores(hardware.topology, sockets, False).cores)
            ecores = self.settings.slurm.allow_ecores or bool(configured and configured.cores > without)
        return slurm_cores(hardware.topology, sockets, ecores)


@functools.lru_cache(maxsize=1 << 12)
def _real_gpu(gpu: Gpu) -> RealGpu:
    return RealGpu(
        place=gpu.index,
        vendor=gpu.vendor,
        pci=gpu.pci,
        path=gpu.kernel_path or gpu.stable_path,
        model=gpu.model,
        type=gpu.type,
        memory_mib=gpu.memory_mib,
        cpus=gpu.cpus,
        cuda_index=gpu.cuda_index,
        nvml_index=gpu.nvml_index,
        links=gpu.links,
        withheld=gpu.withheld,
        mig_mode=gpu.mig_mode,
        mig=tuple(RealInstance(each.profile, each.memory_mib, each.files) for each in gpu.mig),
    )
