"""Judge gres.conf against the hardware: does each job get the GPU that Slurm means, near its cores?"""

import os
import re
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

from gresgen.common.boot_conf import BootConf
from gresgen.common.cores import SlurmCores, Topology, socket_of
from gresgen.common.device_paths import capability_path, kernel_path, stable_path
from gresgen.common.gpu_map import UNKNOWN
from gresgen.common.number_list import format_list, parse_list
from gresgen.common.slurm_syntax import pairs_of
from gresgen.common.vendors import NVIDIA, VENDORS
from gresgen.node.boot.health import MapRow, ProbedGpu
from gresgen.node.boot.slurm_files import GpuLines, GresDevice, SlurmdConfig


def lines_written(conf: BootConf) -> GpuLines:
    """The lines that gresgen wrote for this node."""
    return GpuLines("the gres.conf that gresgen wrote", [pairs_of(line) for line in conf.gres_lines])


class Binding:
    """`pairs` has every row of the map with its GPU, so that a position in it is the GPU's index."""

    def __init__(
        self, pairs: List[Tuple[MapRow, ProbedGpu]], cpu: Optional[Dict[str, Any]], conf: BootConf, files: SlurmdConfig
    ) -> None:
        self._gpus, self._slurm, self._files = [gpu for _, gpu in pairs], conf.slurm, files
        ecores = conf.slurm.get("efficiency_cores") == "counted"
        self._counted = SlurmCores(Topology(cpu), conf.slurm.get("sockets", "package"), ecores) if cpu else None
        written = lines_written(conf)
        self._lines = files.gpu_lines or written
        # The GPU that each of our own lines was meant for.
        meant = {stable_path(index): index for index in range(len(pairs))}
        known = ((index, row) for index, (row, _) in enumerate(pairs) if row["minor"] != UNKNOWN)
        meant.update((kernel_path(row["vendor"], int(row["minor"])), index) for index, row in known)
        self._written = [(meant[device.files[0]], device) for device in written.devices if device.files[0] in meant]
        # The GPU behind each of Slurm's indexes, where its file is one.
        at = {kernel_path(gpu["vendor"], gpu.get("minor", -1)): index for index, gpu in enumerate(self._gpus)}
        self._found = [at.get(os.path.realpath(device.files[0])) for device in self._lines.devices]

    def slurm_indexes(self) -> Dict[int, str]:
        """Slurm's indexes of each GPU. Under AutoDetect with MIG, only Slurm knows them."""
        found = self._found
        if self._lines.detector:
            found = [] if any(gpu.get("mig_mode") for gpu in self._gpus) else list(self._detected_order())
        gpus = {gpu for gpu in found if gpu is not None}
        return {gpu: ",".join(str(index) for index, other in enumerate(found) if other == gpu) for gpu in gpus}

    def problems(self) -> List[str]:
        source, devices = self._lines.source, self._lines.devices
        missing = [f"{path} does not exist" for device in devices for path in device.files if not os.path.exists(path)]
        if missing:
            return [f"{source}: {problem}" for problem in missing[:1]]
        if self._lines.detector:
            # Slurm itself refuses lines that differ from what it detects.
            order = self._detected_order()
            problems = [] if order == sorted(order) else ["AutoDetect counts by minor, which is not the GPUs' order"]
        elif not devices:
            problems = [f"it has no GPU for the node {self._files.name}"]
        else:
            problems = self._wrong_order() or list(self._wrong_lines())
        return [f"{source}: {problem}" for problem in problems]

    def _detected_order(self) -> List[int]:
        detector = self._lines.detector
        by_minor = detector == NVIDIA.name or self._slurm.get("names_gpus_by") == "file"
        vendors = [name for name, vendor in VENDORS.items() if detector in (name, vendor.slurm_detector, "full")]
        order = [index for index, gpu in enumerate(self._gpus) if gpu["vendor"] in vendors]
        return sorted(order, key=lambda index: self._gpus[index].get("minor", index)) if by_minor else order

    def _name(self, index: int) -> str:
        return f"GPU {index} at {self._gpus[index]['pci']}"

    def _wrong_order(self) -> List[str]:
        """A job is told a number, and its runtime counts the vendor's GPUs in order."""
        # Where we wrote another order, it rests on the cgroup.
        if self._files.confined is not False and self._found == [index for index, _ in self._written]:
            return []
        by_file = self._slurm.get("names_gpus_by") == "file" and not self._files.confined
        for position, (device, index) in enumerate(zip(self._lines.devices, self._found)):
            if index is None:
                return [f"{device.files[0]} is no GPU of this node"]
            vendor = self._gpus[index]["vendor"]
            ordinal = sum(gpu["vendor"] == vendor for gpu in self._gpus[:index])
            told = int("0" + re.findall("[0-9]*$", device.files[0])[0]) if by_file else position
            if told != ordinal:
                return [f"Slurm's GPU {told} is {device.files[0]}, which {VENDORS[vendor].runtime} counts as {ordinal}"]
        return []

    def _wrong_lines(self) -> Iterator[str]:
        for device, index in zip(self._lines.devices, self._found):
            if index is not None:
                ours = next((line for meant, line in self._written if meant == index), None)
                problem = self._wrong_type(device, index) or self._wrong_instance(device, index)
                problem = problem or self._wrong_cores(device.cores, index, ours)
                if problem:
                    yield f"{self._name(index)} {problem}"

    def _has_type(self, index: int, name: str) -> bool:
        model = (self._gpus[index].get("model") or "").lower().replace(" ", "_")
        return name in model or any(meant == index and line.type == name for meant, line in self._written)

    def _wrong_type(self, device: GresDevice, index: int) -> Optional[str]:
        """A site may name its Types freely, so a Type is wrong only if it is that of another model in the node."""
        model = self._gpus[index].get("model")
        others = (other for other, gpu in enumerate(self._gpus) if gpu.get("model") != model)
        if not self._has_type(index, device.type) and any(self._has_type(other, device.type) for other in others):
            return f"has Type={device.type}, which is another card's"
        return None

    def _wrong_instance(self, device: GresDevice, index: int) -> Optional[str]:
        """The names of a MIG instance's files come from its GPU's minor."""
        named = {os.path.realpath(path) for path in device.files[1:] if "nvidia-cap" in path}
        instances = self._gpus[index].get("mig_devices", ())
        if named and not any(named == set(map(capability_path, mig["capability_minors"])) for mig in instances):
            return f"has no MIG instance with the file {min(named)}"
        return None

    def _wrong_cores(self, mask: Optional[int], index: int, ours: Optional[GresDevice]) -> Optional[str]:
        if ours and ours.cores == 0 and mask != 0:
            return "is withheld, and its line offers it"
        counted, local = self._counted, set(parse_list(self._gpus[index].get("local_cpus", "")))
        near = counted.numbers_of(local) if counted else ()
        if not counted or not near or mask == 0 or (mask is None and (not ours or ours.cores is None)):
            return None
        if mask is None:
            far = self._has_far_core(counted, near, set(range(len(counted.cores))))
            return f"is near the cores {format_list(near)}, and has no Cores=" if far else None
        numbers = {core for core in range(mask.bit_length()) if mask >> core & 1}
        pinned = numbers
        if self._files.threads and self._slurm.get("pins_by_threads_of") == "node_line":
            pinned = {core * self._files.threads // counted.threads_per_core for core in numbers}
        if numbers.isdisjoint(near) or self._has_far_core(counted, near, pinned):
            return f"is near the cores {format_list(near)}, and has Cores={format_list(numbers)}"
        return None

    def _has_far_core(self, counted: SlurmCores, near: Tuple[int, ...], numbers: Set[int]) -> bool:
        """Slurm places jobs by socket. A number past the last core wraps round."""
        kind = self._slurm.get("sockets", "package") if counted.even else "package"
        sockets = {socket_of(counted.cores[core], kind) for core in near}
        return any(socket_of(counted.cores[core % len(counted.cores)], kind) not in sockets for core in numbers)
