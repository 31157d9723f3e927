"""Decide what gres.conf and nodes.conf say of one class of nodes."""

import functools
from collections import Counter

from msgspec import Struct

from gresgen.normalize.cores import slurm_cores
from gresgen.normalize.model import Fleet, Hardware, SlurmCores
from gresgen.settings.schema import Sharing
from gresgen.settings.site import OLDEST_SLURM
from gresgen.targets.rendering import LayoutError, NodeRenderError
from gresgen.targets.slurm import affinity
from gresgen.targets.slurm import devices as slurm_devices
from gresgen.targets.slurm.devices import Device
from gresgen.targets.slurm.releases import Releases, releases_for
from gresgen.util.hostlist import expand

SOCKET_PARAMETERS = {"numa": ("numa_node_as_socket", "22.05"), "l3": ("l3cache_as_socket", "21.08")}
CONSTRAINED = "ConstrainDevices=yes in cgroup.conf, with TaskPlugin=task/cgroup"
# An empty core set ties a GPU to no socket, so it keeps its index and its cgroup rule and no request gets it.
NO_CORES = '""'


class Layout(Struct, frozen=True):
    """Lines lack their NodeName=, so that equal nodes fold."""

    notes: tuple[str, ...]
    gres_lines: tuple[str, ...]
    node_line: str
    gres_types: tuple[str, ...]
    # What the site's own files must say for these lines to be right.
    requirements: tuple[str, ...]
    warnings: tuple[str, ...]
    # What the boot program must find unchanged, in the words of boot.conf.
    relies_on: tuple[str, ...]


@functools.lru_cache(maxsize=1)
def lay_out_fleet(fleet: Fleet) -> dict[Hardware, Layout]:
    layouts = {}
    for hardware, names in fleet.classes.items():
        # GRES that an override gives a node are meant for it, GPUs or not; the fleet's own are for GPU nodes.
        has_own_gres = hardware.settings.slurm.gres not in ((), fleet.site.settings.slurm.gres)
        if (hardware.is_gpu_node or has_own_gres) and "slurm" in hardware.settings.targets:
            try:
                layouts[hardware] = _LayoutBuilder(
                    hardware, releases_for(hardware.slurm_version, fleet.slurm_releases.newest)
                ).layout()
            except LayoutError as error:
                raise NodeRenderError(names, error) from error
    return layouts


class _LayoutBuilder:
    def __init__(self, hardware: Hardware, releases: Releases) -> None:
        self.hardware, self.slurm, self.releases = hardware, hardware.settings.slurm, releases
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.requirements: list[str] = []
        self._needs(OLDEST_SLURM, "gresgen's gres.conf")
        self.counted = self._count_cores()
        self.devices = slurm_devices.devices_of(slurm_devices.scheduled_gpus(hardware, self.warnings), releases)
        self.vendors = sorted({device.gpu.vendor for device in self.devices}, reverse=True)
        self.has_mig = any(device.mig for device in self.devices)
        self.autodetect = self._choose_autodetect()
        self._settle_types()
        self.stable = self._choose_stable_paths()
        if self.autodetect:
            self._check_autodetect()

    def layout(self) -> Layout:
        gres = [f"gpu:{name}:{count}" if name else f"gpu:{count}" for name, count in self._type_counts().items()]
        detector = "nvml" if self.vendors == ["nvidia"] else "rsmi"
        lines = [f"AutoDetect={detector if self.autodetect else 'off'}"]
        if self.autodetect and (self.has_mig or not self.slurm.cross_check):
            self.notes.append("Slurm finds these GPUs itself; nodes.conf has the types and counts that it will detect.")
        else:
            lines += self._gpu_lines()
        self._add_shares(lines, gres)
        self._add_other_gres(lines, gres)
        if len(self.vendors) > 1:
            self.requirements.append(CONSTRAINED)
        return Layout(
            notes=tuple(self.notes),
            gres_lines=tuple(lines),
            node_line=self._node_line(gres),
            gres_types=tuple(entry.partition(":")[0] for entry in gres),
            requirements=tuple(self.requirements),
            warnings=tuple(self.warnings),
            relies_on=self._relies_on(lines),
        )

    def _relies_on(self, lines: list[str]) -> tuple[str, ...]:
        # The names of MIG's capability files come from the GPU's minor, even where its own path is a stable link.
        static_mig = not self.autodetect and any(gpu.mig for gpu in self.hardware.gpus)
        kernel_paths = not self.stable and any("File=" in line for line in lines)
        minor = static_mig or kernel_paths
        kinds = {"minor": minor, "links": self.stable, "numa": self.slurm.cores, "mig": not self.autodetect}
        return tuple(kind for kind, relied_on in kinds.items() if relied_on)

    def _needs(self, release: str, feature: str) -> None:
        if self.releases.predates(release):
            raise LayoutError(f"{feature} needs Slurm {release} or later, and this is {self.releases.slurmd}")

    def _count_cores(self) -> SlurmCores | None:
        if self.slurm.sockets in SOCKET_PARAMETERS:
            parameter, since = SOCKET_PARAMETERS[self.slurm.sockets]
            self._needs(since, f"slurm.sockets: {self.slurm.sockets}")
            self.requirements.append(f"SlurmdParameters={parameter} in slurm.conf")
        if self.slurm.allow_ecores:
            self.requirements.append("SlurmdParameters=allow_ecores in slurm.conf")
        if self.hardware.topology is None:
            self.warnings.append(
                "its facts have no CPU topology, so there is no Cores=, and no CPU count in nodes.conf"
            )
            return None
        ecores = self.slurm.allow_ecores or self.releases.predates("23.02")
        counted = slurm_cores(self.hardware.topology, self.slurm.sockets, ecores)
        if counted.even and counted.cpus < counted.online_cpus:
            self.warnings.append(
                f"its cores have different numbers of threads, so Slurm counts {counted.cpus} of its "
                f"{counted.online_cpus} CPUs. If a CPU is offline, bring it online"
            )
        return counted

    def _choose_autodetect(self) -> bool:
        """Also keeps why, for messages."""
        if self.has_mig:
            self._needs("21.08", "MIG")
            self.requirements.append(CONSTRAINED)
            self.why_autodetect = "slurm.mig: autodetect"
            if self.slurm.mig == "static" and not self.slurm.is_constrained:
                raise LayoutError(
                    f"slurm.mig: static gives jobs numbers in place of MIG UUIDs, which is right only with "
                    f"{CONSTRAINED}. Set slurm.constrain_devices: true if you have that"
                )
            if not self.slurm.is_constrained and not all(device.mig for device in self.devices):
                self.warnings.append(
                    f"it has whole GPUs beside MIG instances, and Slurm names those rightly only with {CONSTRAINED}. "
                    "Set slurm.constrain_devices: true if you have that"
                )
            return self.slurm.mig == "autodetect"
        if self.vendors != ["nvidia"]:
            return False
        self.why_autodetect = "slurm.cross_check" if self.slurm.cross_check else "slurm.interleaved_types: autodetect"
        for_types = self.slurm.interleaved_types == "autodetect" and slurm_devices.is_interleaved(self.devices)
        return self.slurm.cross_check or for_types

    def _check_autodetect(self) -> None:
        self._needs("21.08", self.why_autodetect)
        self.requirements.append("a Slurm that was built with NVML")
        if any(device.gpu.withheld for device in self.devices):
            raise LayoutError(f"`withhold` needs static lines, and {self.why_autodetect} leaves the GPUs to Slurm")
        slurm_devices.check_detectable(self.devices)
        if {affinity.WIDENED, affinity.NARROWED, affinity.UNEVEN} & set(self._affinity()[1]):
            if not self.releases.needs_whole_sockets:
                return
            raise LayoutError(
                f"{self.why_autodetect} would drain the node on Slurm 24.11 and later, because a GPU's local cores are "
                "not one whole socket. Use SlurmdParameters=numa_node_as_socket with slurm.sockets: numa, set "
                "slurm.version if yours is older, or choose static lines"
            )

    def _settle_types(self) -> None:
        if not all(device.type for device in self.devices):
            self._drop_types("a GPU's model is unknown, so its GPUs have no Type=. Collect with NVML, or pin `types`")
        elif not self.autodetect and slurm_devices.is_interleaved(self.devices):
            if self.has_mig or self.slurm.interleaved_types == "constrained":
                self.devices = slurm_devices.grouped_by_type(self.devices)
                self.requirements.append(CONSTRAINED)
                self.notes.append("Slurm groups lines by Type, so here its index is not the PCI rank.")
            else:
                self._drop_types(
                    "its GPU models alternate in PCI order, and Slurm would regroup typed lines and bind wrongly, so "
                    "they have no Type=. To keep types, set slurm.interleaved_types to autodetect or constrained"
                )

    def _drop_types(self, warning: str) -> None:
        self.warnings.append(warning)
        self.notes.append("No Type=: a model is unknown, or Slurm would regroup the lines by it.")
        for device in self.devices:
            device.type = None

    def _type_counts(self) -> Counter[str | None]:
        return Counter(device.type for device in self.devices)

    def _choose_stable_paths(self) -> bool:
        gpus = [device.gpu for device in self.devices]
        if self.autodetect:
            # Slurm matches lines to what it detects by kernel path.
            if self.slurm.device_paths == "stable":
                self.warnings.append(f"{self.why_autodetect} uses kernel paths, whatever slurm.device_paths says")
            if self.slurm.cross_check and any(gpu.minor is None for gpu in gpus):
                raise LayoutError("slurm.cross_check needs the minors, which its facts lack; collect on the node")
            return False
        if any(device.mig and len(device.mig.files) != 2 for device in self.devices):
            raise LayoutError("slurm.mig: static needs the capability files, which its facts lack; collect on the node")
        cause = None
        if any(gpu.minor is None for gpu in gpus):
            cause = "its facts lack the minors"
        elif self.releases.names_gpus_by_digits and any(gpu.minor != gpu.ordinal for gpu in gpus):
            cause = f"Slurm {self.releases.slurmd} would tell jobs the minors, which are not their GPUs' ordinals"
        if cause and self.slurm.device_paths == "kernel":
            raise LayoutError(f"kernel paths cannot be right, because {cause}; set slurm.device_paths to auto")
        stable = bool(gpus) and (bool(cause) or self.slurm.device_paths == "stable")
        if stable and self.releases.names_gpus_by_digits and gpus[0].index != gpus[0].ordinal:
            raise LayoutError(f"Slurm {self.releases.slurmd} cannot number AMD GPUs that follow withheld NVIDIA ones")
        if stable and not self.hardware.settings.boot_unit:
            raise LayoutError("stable device paths are made by the boot unit, and boot_unit is false")
        if stable:
            self.notes.append("gresgen-boot.service makes these links at each boot, whatever the minors are.")
        elif any(gpu.minor != gpu.ordinal for gpu in gpus):
            self.notes.append("The minors do not follow the GPUs' order here. Do not sort these lines by File=.")
        return stable

    def _affinity(self) -> tuple[tuple[str | None, ...], tuple[str, ...]]:
        if self.counted is None:
            return (None,) * len(self.devices), ()
        return affinity.cores_for(self.counted, tuple(device.gpu.cpus for device in self.devices), self.releases)

    def _file(self, device: Device) -> str:
        path = device.gpu.stable_path if self.stable else device.gpu.kernel_path
        return f"MultipleFiles={path},{','.join(device.mig.files)}" if device.mig else f"File={path}"

    def _gpu_lines(self) -> list[str]:
        cores, warnings = self._affinity() if self.slurm.cores else ((None,) * len(self.devices), ())
        self.warnings += warnings
        columns = [device.gpu.index for device in self.devices]
        # Slurm drops Links= from MIG devices, and all of a node's lines must have as many columns.
        linked = not self.has_mig and all(device.gpu.links for device in self.devices)
        # Without Flags=, Slurm sets every vendor's variable, and ROCm's two filter one another.
        flags = "Flags=" + ",".join(f"{vendor}_gpu_env" for vendor in self.vendors)
        lines = []
        for device, local in zip(self.devices, cores, strict=True):
            gpu = device.gpu
            words = ["Name=gpu", f"Type={device.type}" if device.type else "", self._file(device)]
            if gpu.withheld or local:
                words.append(f"Cores={NO_CORES if gpu.withheld else local}")
            if linked and gpu.links:
                words.append("Links=" + ",".join([str(gpu.links[column]) for column in columns]))
            lines.append(" ".join(filter(None, [*words, flags])))
        if any(device.gpu.withheld for device in self.devices):
            self.notes.append(f"Cores={NO_CORES} withholds a GPU: it keeps its place, and no GPU request is given it.")
        if any(device.gpu.withheld and not device.gpu.wanted_mode for device in self.devices):
            self.warnings.append(
                "Slurm gives a job with --exclusive every GPU, and an AMD or MIG card has no prohibited mode, so such "
                "a job can still use the withheld one. To close it wholly, unbind it from its driver"
            )
        return lines

    def _add_shares(self, lines: list[str], gres: list[str]) -> None:
        if self.slurm.shards:
            self._needs("22.05", "slurm.shards")
        mps = self.slurm.mps if self.vendors == ["nvidia"] else None
        if self.slurm.shards and mps:
            raise LayoutError("Slurm shares a GPU as shards or through MPS; set only one of slurm.shards and slurm.mps")
        name, sharing = ("mps", mps) if mps else ("shard", self.slurm.shards)
        offered = [device for device in self.devices if not device.gpu.withheld]
        if not sharing or not offered:
            return
        counts = [_shares(sharing, device) for device in offered]
        gres.append(f"{name}:{sum(counts)}")
        if len(set(counts)) == 1 and len(offered) == len(self.devices):
            # Slurm spreads the count evenly, which also serves devices that have no line of ours.
            lines.append(f"Name={name} Count={sum(counts)}")
        elif self.has_mig:
            raise LayoutError(f"MIG instances can only have equal {name} counts; use per_gpu, and withhold none")
        elif self.autodetect and any(device.gpu.minor is None for device in offered):
            raise LayoutError(f"unequal {name} counts need the minors, which its facts lack; collect on the node")
        else:
            lines += [f"Name={name} {self._file(d)} Count={n}" for d, n in zip(offered, counts, strict=True)]

    def _add_other_gres(self, lines: list[str], gres: list[str]) -> None:
        for other in self.slurm.gres:
            typed = f" Type={other.type}" if other.type else ""
            amount = f"File={other.file}" if other.file else f"Count={other.count}"
            lines.append(f"Name={other.name}{typed} {amount}")
            count = len(expand(other.file)) if other.file else other.count
            fields = [other.name, other.type, "no_consume" if other.no_consume else None, str(count)]
            gres.append(":".join(filter(None, fields)))

    def _node_line(self, gres: list[str]) -> str:
        ours: dict[str, object] = {}
        if counted := self.counted:
            ours = {
                "CPUs": counted.cpus,
                "Boards": 1,
                "SocketsPerBoard": counted.sockets,
                "CoresPerSocket": counted.cores_per_socket,
                "ThreadsPerCore": counted.threads_per_core,
            }
        # Slurm reads keys in any case. Of two spellings the first wins, which is an override's.
        theirs = {key.lower(): (key, value) for key, value in reversed(self.slurm.node_parameters.items())}
        merged = {key.lower(): (key, value) for key, value in ours.items()} | dict(sorted(theirs.items()))
        words = [f"{key}={value}" for key, value in merged.values() if value is not None]
        return " ".join([*words, f"Gres={','.join(gres)}"] if gres else words)


def _shares(sharing: Sharing, device: Device) -> int:
    if sharing.memory_mib is None:
        return sharing.per_gpu or 1
    if device.memory_mib is None:
        raise LayoutError(f"shares by memory need the memory of GPU {device.gpu.pci}, which its facts lack")
    return max(1, device.memory_mib // sharing.memory_mib)
