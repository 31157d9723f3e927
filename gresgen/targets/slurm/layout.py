"""Decide what gres.conf and nodes.conf say of one class of nodes."""

import functools
from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from gresgen.cluster import placement
from gresgen.common.slurm_releases import OLDEST_WRITTEN, SOCKET_PARAMETERS, Since, SlurmRelease
from gresgen.common.slurm_syntax import core_mask
from gresgen.common.vendors import NVIDIA, VENDORS
from gresgen.formats.slurm_node_line import number_of
from gresgen.normalize.cores import counted_cores
from gresgen.normalize.model import Hardware, SlurmCores
from gresgen.settings.node_parameters import by_lower_key
from gresgen.settings.schema import OtherGres
from gresgen.targets.rendering import LayoutError
from gresgen.targets.slurm import affinity, other_gres
from gresgen.targets.slurm import devices as slurm_devices
from gresgen.targets.slurm.devices import Device

CONSTRAINED = "ConstrainDevices=yes in cgroup.conf, with TaskPlugin=task/cgroup"
# An empty core set ties a GPU to no socket, so it keeps its index and its cgroup rule and no request gets it.
NO_CORES = '""'

# For each setting that leaves the GPUs to AutoDetect, the step that gives static lines instead.
_STATIC_LINES = {
    "slurm.cross_check": "set slurm.cross_check: false",
    "slurm.autodetect": "set slurm.autodetect: false",
    "slurm.interleaved_types: autodetect": "take slurm.interleaved_types out",
}


class Layout(Struct, frozen=True):
    """What Slurm's files say of a class of nodes. Lines lack their NodeName=, so that equal nodes fold."""

    notes: tuple[str, ...]
    gres_lines: tuple[str, ...]
    # The node line's sockets, cores and threads by key, and the entries of its Gres=.
    cpu_counts: dict[str, int]
    gres: tuple[str, ...]
    gres_types: tuple[str, ...]
    # What the site's own files must say for these lines to be right.
    requirements: tuple[str, ...]
    warnings: tuple[str, ...]
    # Whether the lines name the symlinks that the boot program makes.
    uses_stable_paths: bool
    # Whether the lines are right only while the MIG instances stay as they are.
    relies_on_mig: bool
    # Whether the GPUs go without Types because their models alternate.
    drops_alternating_types: bool


@functools.lru_cache(maxsize=1 << 12)
def _links_word(row: tuple[int, ...]) -> str:
    return "Links=" + ",".join(map(str, row))


class LayoutBuilder:
    """Its lines have {N} for the kernel's path of GPU N, which lay_out_fleet() fills in."""

    def __init__(self, hardware: Hardware, release: SlurmRelease) -> None:
        self.hardware, self.slurm, self.release = hardware, hardware.settings.slurm, release
        # Borrowed facts have no minors to check against, so there AutoDetect stands alone.
        self.cross_check = self.slurm.cross_check and not hardware.is_borrowed
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.requirements: list[str] = []
        self._needs(OLDEST_WRITTEN, "gresgen's gres.conf")
        self.counted = self._count_cores()
        self.devices = slurm_devices.devices_of(slurm_devices.scheduled_gpus(hardware, self.warnings), release)
        self.vendors = [vendor for name, vendor in VENDORS.items() if any(d.gpu.vendor == name for d in self.devices)]
        self.has_mig = any(device.mig for device in self.devices)
        autodetect_setting = self._choose_autodetect()
        self.autodetect = bool(autodetect_setting)
        self.drops_alternating_types = False
        self._choose_types()
        self.local_cpus = tuple(device.gpu.cpus for device in self.devices)
        self.stable = not self.autodetect and self._choose_stable_paths()
        if autodetect_setting:
            self._check_autodetect(autodetect_setting)

    def layout(self, others: tuple[OtherGres, ...]) -> Layout:
        type_counts = Counter(device.type for device in self.devices)
        gres = [f"gpu:{name}:{count}" if name else f"gpu:{count}" for name, count in type_counts.items()]
        lines = [f"AutoDetect={NVIDIA.slurm_detector if self.autodetect else 'off'}"]
        if self.autodetect and (self.has_mig or not self.cross_check):
            self.notes.append("Slurm finds these GPUs itself; nodes.conf has the types and counts that it will detect.")
        else:
            lines += self._gpu_lines()
        self._add_shares(lines, gres)
        other_gres.add_lines(others, lines, gres)
        if len(self.vendors) > 1:
            self.requirements.append(CONSTRAINED)
        return Layout(
            notes=tuple(self.notes),
            gres_lines=tuple(lines),
            cpu_counts=self._cpu_counts(),
            gres=tuple(gres),
            gres_types=tuple(entry.partition(":")[0] for entry in gres),
            requirements=tuple(self.requirements),
            warnings=tuple(self.warnings),
            uses_stable_paths=self.stable,
            relies_on_mig=not self.autodetect,
            drops_alternating_types=self.drops_alternating_types,
        )

    def _needs(self, since: str, feature: str) -> None:
        if not self.release.slurmd_has(since):
            raise LayoutError(
                f"{feature} needs Slurm {since} or later, and this is {self.release.slurmd}. Upgrade Slurm, or do "
                "without that on this node. If that version is wrong, set slurm.version"
            )

    def _count_cores(self) -> SlurmCores | None:
        if self.slurm.sockets in SOCKET_PARAMETERS:
            parameter, since = SOCKET_PARAMETERS[self.slurm.sockets]
            self._needs(since, f"slurm.sockets: {self.slurm.sockets}")
            self.requirements.append(f"SlurmdParameters={parameter} in slurm.conf")
        if self.slurm.allow_ecores:
            self.requirements.append("SlurmdParameters=allow_ecores in slurm.conf")
        counted = counted_cores(self.hardware, self.release)
        if counted is None:
            self.warnings.append(
                "its facts have no CPU topology, so there is no Cores=, and no CPU count in nodes.conf. Jobs can run "
                "far from their GPU. Collect on the node"
            )
        elif counted.cpus < counted.online_cpus:
            uneven = "cores have different numbers of threads" if counted.even else "sockets differ in size"
            self.warnings.append(
                f"its {uneven}, so Slurm counts {counted.cpus} of its "
                f"{counted.online_cpus} CPUs. If a CPU is offline, bring it online"
            )
        return counted

    def _choose_autodetect(self) -> str | None:
        """The setting that leaves the GPUs to Slurm's AutoDetect, if one does."""
        if self.has_mig:
            self._needs(Since.MIG, "MIG")
            self.requirements.append(CONSTRAINED)
            if self.slurm.mig == "static" and not self.slurm.is_constrained:
                raise LayoutError(
                    f"slurm.mig: static gives jobs numbers in place of MIG UUIDs, which is right only with "
                    f"{CONSTRAINED}. Set slurm.constrain_devices: true if you have that"
                )
            if not self.slurm.is_constrained:
                self._check_whole_gpus_beside_mig()
            return "slurm.mig: autodetect" if self.slurm.mig == "autodetect" else None
        if self.vendors != [NVIDIA]:
            return None
        if self.slurm.cross_check or self.slurm.autodetect:
            return "slurm.cross_check" if self.slurm.cross_check else "slurm.autodetect"
        for_types = self.slurm.interleaved_types == "autodetect" and slurm_devices.is_interleaved(self.devices)
        return "slurm.interleaved_types: autodetect" if for_types else None

    def _check_whole_gpus_beside_mig(self) -> None:
        """Refuse a whole GPU that an unconfined job would be told of by another GPU's number."""
        if self.release.slurmd_has(Since.UUIDS_BESIDE_MIG) and not self.release.assumed:
            return
        for index, device in enumerate(self.devices):
            if not device.mig and index != device.gpu.ordinal:
                raise LayoutError(
                    f"GPU {device.gpu.pci} is whole and follows a MIG card, so Slurm before {Since.UUIDS_BESIDE_MIG} "
                    f"would tell its jobs another card's number. If you have {CONSTRAINED}, set "
                    "slurm.constrain_devices: true. Otherwise turn that on first, or use MIG on the last cards only"
                )
        # There, only GPU 0 keeps its place, and only if its device file sorts first.
        is_displaced = any(
            not device.mig and (device.gpu.ordinal, device.gpu.minor) != (0, 0) for device in self.devices
        )
        if self.hardware.has_mig_layout and is_displaced and not self.release.slurmd_has(Since.WHOLE_GPUS_BEFORE_MIG):
            raise LayoutError(
                f"Slurm before {Since.WHOLE_GPUS_BEFORE_MIG} counts whole GPUs in among MIG instances, and would tell "
                f"their jobs another card's number. If you have {CONSTRAINED}, set slurm.constrain_devices: true. "
                "Otherwise turn that on first, or split every card of the node"
            )

    def _how_to_get_static_lines(self) -> str:
        """All that it takes at once, so that no other setting is refused next."""
        if self.has_mig:
            confined = "" if self.slurm.is_constrained else f" and slurm.constrain_devices: true, given {CONSTRAINED}"
            return f"set slurm.mig: static{confined}"
        for_types = self.slurm.interleaved_types == "autodetect" and slurm_devices.is_interleaved(self.devices)
        are_on = (self.slurm.cross_check, self.slurm.autodetect, for_types)
        return " and ".join(step for step, is_on in zip(_STATIC_LINES.values(), are_on, strict=True) if is_on)

    def _check_autodetect(self, setting: str) -> None:
        static = self._how_to_get_static_lines()
        # Slurm matches lines to what it detects by kernel path.
        if self.slurm.device_paths == "stable":
            self.warnings.append(
                f"{setting} uses kernel paths, whatever slurm.device_paths says. Jobs are bound rightly all the same. "
                f"For stable paths, {static}"
            )
        if self.cross_check and any(device.gpu.minor is None for device in self.devices):
            raise LayoutError("slurm.cross_check needs the minors, which its facts lack; collect on the node")
        self._needs(Since.GPUS_NAMED_BY_INDEX, setting)
        if self.vendors != [NVIDIA]:
            raise LayoutError(f"{setting} would find only NVIDIA's GPUs, and it has others too; {static}")
        if NVIDIA.slurm_detector in self.hardware.slurm_lacks:
            raise LayoutError(
                f"{setting} needs AutoDetect=nvml, and its Slurm has no gpu_nvml.so. Install that plugin, or {static}"
            )
        self.requirements.append("a Slurm that was built with NVML")
        if any(device.gpu.withheld for device in self.devices):
            raise LayoutError(
                f"`withhold` needs static lines, and {setting} leaves the GPUs to Slurm, so jobs would get the "
                f"withheld card. To keep them off it, {static}"
            )
        slurm_devices.check_detectable(self.devices)
        _, inexact = affinity.cores_for(self.counted, self.local_cpus, self.release)
        if affinity.TRIMMED in inexact:
            raise LayoutError(
                f"{setting} would drain the node or bind wrongly, because its sockets have different numbers of "
                f"cores. Bring offline CPUs online, or {static}"
            )
        if inexact and affinity.controller_may_have(self.release, Since.WHOLE_SOCKETS):
            raise LayoutError(
                f"{setting} would drain the node on Slurm 24.11 and later, because a GPU's local cores are "
                "not one whole socket. So would any lines with AutoDetect that it has now. For lines that work, "
                f"{static}{'. If your Slurm is older, set slurm.version instead' if self.release.assumed else ''}"
            )

    def _choose_types(self) -> None:
        if any(sharing and sharing.typed for sharing in (self.slurm.shards, self.slurm.mps)):
            # Typed shares need some for each Type, and a withheld GPU has none.
            slurm_devices.give_withheld_neighbours_type(self.devices)
        if not self.slurm.typed:
            for device in self.devices:
                device.type = None
        elif not all(device.type for device in self.devices):
            self._drop_types(
                "a GPU's model is unknown, so its GPUs have no Type=, and jobs cannot ask for one. Collect with NVML, "
                "or pin `types`"
            )
        elif not self.autodetect and slurm_devices.is_interleaved(self.devices):
            if self.has_mig or self.slurm.interleaved_types == "constrained":
                self.devices = slurm_devices.grouped_by_type(self.devices)
                self.requirements.append(CONSTRAINED)
                self.notes.append("Slurm groups lines by Type, so here its index is not the PCI rank.")
            else:
                self.drops_alternating_types = True
                self._drop_types(
                    "its GPU models alternate in PCI order, and Slurm would regroup typed lines and bind wrongly, so "
                    "they have no Type=. To keep types, set slurm.interleaved_types to autodetect, or to "
                    "constrained if jobs are confined to their GPUs"
                )

    def _drop_types(self, warning: str) -> None:
        self.warnings.append(warning)
        self.notes.append("No Type=: a model is unknown, or Slurm would regroup the lines by it.")
        for device in self.devices:
            device.type = None

    def _choose_stable_paths(self) -> bool:
        """Whether File= names the links that the boot unit makes, and not the kernel's device files."""
        gpus = [device.gpu for device in self.devices]
        named_by_digits = not self.release.slurmd_has(Since.GPUS_NAMED_BY_INDEX)
        out_of_order = any(gpu.minor != gpu.ordinal for gpu in gpus)
        cause = self._why_not_kernel_paths(named_by_digits and out_of_order)
        for_image = self.hardware.may_share_image and self.hardware.settings.boot_unit is not False
        is_wanted = self.slurm.device_paths == "stable" or (self.slurm.device_paths == "auto" and for_image)
        stable = bool(gpus) and (bool(cause) or is_wanted)
        if stable and named_by_digits and gpus[0].index != gpus[0].ordinal:
            vendor, first = gpus[0].vendor.upper(), self.hardware.gpus[0].vendor.upper()
            raise LayoutError(
                f"Slurm {self.release.slurmd} cannot number {vendor} GPUs that follow withheld {first} ones, so jobs "
                f"would get the wrong card. Upgrade Slurm to {Since.GPUS_NAMED_BY_INDEX} or later, or unbind the "
                "withheld cards from their driver"
            )
        if stable and self.hardware.settings.boot_unit is False:
            step = f"They are needed because {cause}. Set" if cause else "Set slurm.device_paths: auto, or"
            raise LayoutError(
                "stable device paths are made by the boot unit, and boot_unit is false, so slurmd would not start. "
                f"{step} boot_unit: true"
            )
        if stable:
            self.notes.append("gresgen-boot.service makes these links at each boot, whatever the minors are.")
        elif out_of_order:
            self.notes.append("The minors do not follow the GPUs' order here. Do not sort these lines by File=.")
        return stable

    def _why_not_kernel_paths(self, jobs_would_misread_minors: bool) -> str | None:
        cause = None
        if any(device.gpu.minor is None for device in self.devices):
            cause = "its facts lack the minors"
        elif jobs_would_misread_minors:
            cause = f"Slurm {self.release.slurmd} would tell jobs the minors, which are not their GPUs' ordinals"
        if cause and self.slurm.device_paths == "kernel":
            raise LayoutError(f"kernel paths cannot be right, because {cause}; set slurm.device_paths to auto")
        return cause

    def _file(self, device: Device) -> str:
        if device.mig and len(device.mig.files) != 2:
            raise LayoutError("slurm.mig: static needs the capability files, which its facts lack; collect on the node")
        path = device.gpu.stable_path if self.stable else f"{{{device.gpu.index}}}"
        return f"MultipleFiles={path},{','.join(device.mig.files)}" if device.mig else f"File={path}"

    def _gpu_lines(self) -> list[str]:
        cores, warnings = affinity.cores_for(self.counted if self.slurm.cores else None, self.local_cpus, self.release)
        self.warnings += warnings
        links = self._choose_links(cores)
        # Without Flags=, Slurm sets every vendor's variable, and ROCm's two filter one another.
        usual = [vendor.slurm_env_flag for vendor in self.vendors]
        flags = other_gres.flags_word(usual if self.slurm.flags is None else self.slurm.flags)
        lines = []
        for position, (device, local) in enumerate(zip(self.devices, cores, strict=True)):
            gpu = device.gpu
            words = ["Name=gpu", f"Type={device.type}" if device.type else "", self._file(device)]
            if gpu.withheld or local:
                words.append(f"Cores={NO_CORES if gpu.withheld else local}")
            if links:
                words.append(_links_word(links[position]))
            lines.append(" ".join(filter(None, [*words, flags])))
        if any(device.gpu.withheld for device in self.devices):
            self.notes.append(f"Cores={NO_CORES} withholds a GPU: it keeps its place, and no GPU request is given it.")
        if any(device.gpu.withheld and not device.gpu.wanted_mode for device in self.devices):
            self.warnings.append(
                "Slurm gives a job with --exclusive every GPU, and an AMD or MIG card has no prohibited mode, so such "
                "a job can still use the withheld one. To close it wholly, unbind it from its driver"
            )
        return lines

    def _choose_links(self, cores: tuple[str | None, ...]) -> placement.Matrix | None:
        gpus, controller = [device.gpu for device in self.devices], self.release.controller
        if self.autodetect:
            # Slurm drops a GPU whose line differs from what it detects, and it detects no link through a switch.
            return placement.lanes_of(gpus, OLDEST_WRITTEN)
        if not (lanes := placement.lanes_of(gpus, controller)):
            return None
        masks = [
            0 if gpu.withheld else core_mask(near) if near else None for gpu, near in zip(gpus, cores, strict=True)
        ]
        wiring = placement.Wiring.of(lanes, masks, self.counted.cores_per_socket if self.counted else None)
        links = placement.best_links(wiring, controller)
        if links is None:
            self.notes.append(f"No Links=: Slurm {controller} gives jobs better linked GPUs without them.")
        elif links != lanes:
            self.notes.append(f"Links= are not link counts here. They lead Slurm {controller} to the linked GPUs.")
        return links

    def _add_shares(self, lines: list[str], gres: list[str]) -> None:
        if self.slurm.shards:
            self._needs(Since.SHARDS, "slurm.shards")
        mps = self.slurm.mps if self.vendors == [NVIDIA] else None
        if self.slurm.shards and mps:
            raise LayoutError("Slurm shares a GPU as shards or through MPS; set only one of slurm.shards and slurm.mps")
        name, sharing = ("mps", mps) if mps else ("shard", self.slurm.shards)
        offered = [device for device in self.devices if not device.gpu.withheld]
        if not sharing or not offered:
            return
        if self.has_mig and not self.slurm.is_constrained:
            raise LayoutError(
                f"Slurm tells a job with {name} a number in place of its MIG instance's UUID, which is right only with "
                f"{CONSTRAINED}. Set slurm.constrain_devices: true if you have that"
            )
        counts = other_gres.shares_of(sharing, offered)
        is_spread = counts == other_gres.spread(sum(counts), len(self.devices))
        is_typed = sharing.typed and self._shares_can_have_types(name, offered, counts)
        shared = [(d, d.type if is_typed else None, n) for d, n in zip(offered, counts, strict=True) if n]
        totals: Counter[str | None] = Counter()
        for _, type_name, count in shared:
            totals[type_name] += count
        gres += [other_gres.gres_entry(name, type_name, count) for type_name, count in totals.items()]
        if is_spread and len(totals) == 1 and not is_typed:
            # Slurm spreads the count itself, which also serves devices that have no line of ours.
            lines.append(other_gres.line(name, None, f"Count={sum(counts)}", sharing.flags))
        else:
            self._check_unequal_shares(name, offered)
            lines += [other_gres.line(name, t, f"{self._file(d)} Count={n}", sharing.flags) for d, t, n in shared]

    def _shares_can_have_types(self, name: str, offered: list[Device], counts: list[int]) -> bool:
        if not all(device.type for device in offered):
            return False
        unshared = {d.type for d in self.devices} - {d.type for d, n in zip(offered, counts, strict=True) if n}
        if unshared and affinity.controller_may_have(self.release, Since.SHARES_FOR_EVERY_TYPE):
            self.warnings.append(
                f"one of its GPU Types has no {name}, and Slurm would then drain the node, so its {name} have no Type. "
                "To keep their Types, give each model some"
            )
            return False
        return True

    def _check_unequal_shares(self, name: str, offered: list[Device]) -> None:
        if self.has_mig:
            raise LayoutError(
                f"MIG instances can only have equal {name} counts without a Type; use per_gpu, and withhold none"
            )
        if self.autodetect and any(device.gpu.minor is None for device in offered):
            raise LayoutError(f"unequal {name} counts need the minors, which its facts lack; collect on the node")

    def _cpu_counts(self) -> dict[str, int]:
        if not (counted := self.counted):
            return {}
        _, written = by_lower_key(self.hardware.settings).get("threadspercore", ("", None))
        threads = (written and number_of("threadspercore", written)) or counted.threads_per_core
        if threads != counted.threads_per_core:
            self._check_threads(threads, counted)
        return {
            "CPUs": counted.sockets * counted.cores_per_socket * threads,
            "Boards": 1,
            "SocketsPerBoard": counted.sockets,
            "CoresPerSocket": counted.cores_per_socket,
            "ThreadsPerCore": threads,
        }

    def _check_threads(self, threads: int, counted: SlurmCores) -> None:
        """Refuse a ThreadsPerCore of the site's that would drain the node, or change what Cores= means."""
        setting = f"ThreadsPerCore: {threads} in slurm.node_parameters"
        if threads > counted.threads_per_core:
            raise LayoutError(f"{setting} would drain the node, which has {counted.threads_per_core}; remove it")
        one_cpu_a_core = f"Put CPUs: {counted.sockets * counted.cores_per_socket} in its place, for one CPU to a core"
        if counted.sockets > 1 and self.autodetect:
            raise LayoutError(f"with {setting}, AutoDetect would find the wrong cores. {one_cpu_a_core}")
        has_cores = counted.sockets > 1 and self.slurm.cores and any(self.local_cpus)
        if has_cores and not self.release.slurmd_has(Since.PINS_BY_REAL_THREADS):
            raise LayoutError(
                f"with {setting}, Slurm before {Since.PINS_BY_REAL_THREADS} can pin jobs far from their GPU. "
                f"{one_cpu_a_core}, or set slurm.cores: false"
            )


def can_autodetect(hardware: Hardware, release: SlurmRelease) -> bool:
    """Whether `slurm.cross_check: true` would leave these GPUs to AutoDetect, and not be refused."""
    settings = replace(hardware.settings, slurm=replace(hardware.settings.slurm, cross_check=True))
    try:
        return LayoutBuilder(replace(hardware, settings=settings), release).autodetect
    except LayoutError:
        return False
