"""One class of equal nodes, as slurmd and the controller come to see it."""

from collections import defaultdict
from operator import attrgetter
from typing import TYPE_CHECKING

from gresgen.cluster import merge
from gresgen.cluster.gres_conf import GresConf, GresLine
from gresgen.cluster.slurm_conf import NodeLine, SlurmConf
from gresgen.common import gres_flags
from gresgen.common.autodetect import GresRecord, Mismatch, detect, with_detected
from gresgen.common.gres_values import GresRequest, is_shared
from gresgen.common.job_environment import JobEnvironment, job_environment
from gresgen.common.slurm_releases import NEWEST, Since, SlurmRelease
from gresgen.errors import GresgenError

if TYPE_CHECKING:
    from gresgen.cluster.hardware import ActualHardware

MAX_RECORDS = 4096
MAX_TYPES = 256


class SlurmNodeView:
    """A class of nodes' lines, and the devices that they give. `gpus` is in the order of the GRES index."""

    def __init__(
        self,
        gres_conf: GresConf,
        slurm_conf: SlurmConf,
        lines: list[GresLine],
        line: NodeLine | None,
        release: SlurmRelease,
        hardware: "ActualHardware | None",
        confined: bool | None,
        in_pci_order: bool | None,
    ) -> None:
        self.slurm_conf, self.lines, self.line, self.hardware = slurm_conf, lines, line, hardware
        self.release, self.version = release, release.slurmd
        # As in JobEnvironment.
        self.confined, self._in_pci_order = confined, in_pci_order
        self.place = line.place if line else lines[0].place if lines else gres_conf.start
        configured = line.spec.topology if line else None
        # The topology by which Slurm reads Cores=.
        self.topology = hardware.cores.effective if hardware and hardware.cores else configured
        self.cloud = bool(line and line.spec.cloud)

        self.autodetect_lines = [each for each in lines if each.entry.autodetect and not each.for_all_nodes]
        self.global_autodetect = gres_conf.autodetect
        self.autodetect_line = self.autodetect_lines[-1] if self.autodetect_lines else gres_conf.autodetect
        written = self.autodetect_line and self.autodetect_line.entry.autodetect
        detector = gres_flags.detector_of(written, self.version) if written else None
        self.detector = None if detector == "off" else detector
        self.detected: list[GresRecord] | None = None
        self.autodetect_unknown = self.detector is not None

        declared = slurm_conf.gres_types()
        self.lines_of = self._lines_by_name(declared)
        self.requests = self._requests_by_name(declared)
        self._detect()
        self.merge()

    @property
    def environment(self) -> JobEnvironment:
        lines = [line.entry.pairs for line in self.lines_of.get("gpu", ())]
        return job_environment(self.confined, self._in_pci_order, lines, self.detector is not None, self.version)

    @property
    def why_nothing_is_detected(self) -> str | None:
        """What keeps this node's AutoDetect from finding any GPU, whatever cards it has."""
        if self.hardware and self.detector in self.hardware.slurm_lacks:
            return f"its Slurm has no gpu_{self.detector}.so"
        if self.detector == "oneapi" and Since.ONEAPI_FINDS_NOTHING <= self.version <= NEWEST:
            return f"Slurm {self.version} seeks the devices of AutoDetect=oneapi under a wrong path"
        return None

    def is_shared(self, name: str) -> bool:
        return is_shared(name, self.version)

    def configured_count(self, name: str) -> int:
        return sum([request.amount for request in self.requests.get(name, ())])

    def tells_gpus_apart(self) -> bool:
        """Whether the controller keeps a table of the single GPUs, which takes types, cores or shares."""
        shared = any(self.is_shared(name) and self.configured_count(name) for name in self.requests)
        return shared or any(gpu.type or gpu.cores is not None for gpu in self.gpus)

    def minors_matter(self) -> bool:
        """Whether Slurm reads the digits of the device files. AutoDetect sorts by them, and 20.11 passes them on."""
        return self.detector is not None or not self.release.slurmd_has(Since.GPUS_NAMED_BY_INDEX)

    def merge(self) -> None:
        """Work out the devices from the lines, Gres= and the detected GPUs."""
        self.matched = {
            name: merge.match_lines(self.lines_of.get(name, []), self.requests.get(name, ()), self.place, self.version)
            for name in {**self.requests, **self.lines_of}
        }
        configured = self.matched["gpu"].records if "gpu" in self.matched else []
        self.gpus = [record for record in configured if record.files]
        self.mismatched: list[Mismatch] = []
        if self.detected is not None:
            self.gpus, self.mismatched = with_detected(configured, self.detected, self.version)
        if self.release.slurmd_has(Since.SHARES_PER_GPU):
            for name in filter(self.is_shared, self.lines_of):
                if matched := merge.match_per_gpu(self.lines_of[name], self.gpus):
                    self.matched[name] = matched

    def set_detected(self, detected: list[GresRecord] | None) -> None:
        """Say what AutoDetect finds, before merge(). None means that its library is absent."""
        if detected and not self.line:
            if "gpu" not in self.requests:
                self.requests["gpu"] = [GresRequest("gpu", None, len(detected))]
            elif self.configured_count("gpu") < len(detected):
                # Only Gres= could tell which of the others Slurm takes.
                return
        self.detected, self.autodetect_unknown = detected, False

    def devices(self) -> list[tuple[str, list[GresRecord]]]:
        """The records that have files, of each GRES that is not a share of another."""
        others = (name for name in self.matched if name != "gpu" and not self.is_shared(name))
        return [("gpu", self.gpus), *((name, [r for r in self.matched[name].records if r.files]) for name in others)]

    def _lines_by_name(self, declared: list[str] | None) -> dict[str, list[GresLine]]:
        """Group the lines of each declared GRES. Slurm puts the lines for every node before a node's own."""
        if sum([len(line.entry.paths) or 1 for line in self.lines]) > MAX_RECORDS:
            limit = f"{MAX_RECORDS:,} lines and files for one node"
            raise GresgenError(f"{self.lines[-1].place}: more than the limit of {limit}")
        requested = [request.name for request in self.line.spec.requests] if self.line else []
        spelt = {name.lower(): name for name in declared or requested}
        grouped = defaultdict(list)
        for line in sorted(self.lines, key=attrgetter("for_all_nodes"), reverse=True):
            name = line.entry.name
            if name and (declared is None or name in spelt):
                grouped[spelt.get(name, name)].append(line)
        return grouped

    def _requests_by_name(self, declared: list[str] | None) -> dict[str, list[GresRequest]]:
        """Group the entries of Gres=. Without a node line, they are those that fit the lines."""
        entries = ((name, line.entry) for name, lines in self.lines_of.items() for line in lines)
        implied = (GresRequest(name, entry.type, entry.count or 0) for name, entry in entries)
        requests = self.line.spec.requests if self.line else implied
        grouped = defaultdict(list)
        for request in requests:
            if declared is None or request.name in declared:
                grouped[request.name].append(request)
        if any(len(each) > MAX_TYPES and len({r.type for r in each}) > MAX_TYPES for each in grouped.values()):
            raise GresgenError(f"{self.place}: more than the limit of {MAX_TYPES} types of one GRES for one node")
        return grouped

    def _detect(self) -> None:
        hardware = self.hardware
        if self.why_nothing_is_detected:
            self.set_detected(None)
            return
        if not (hardware and self.detector and self.autodetect_line):
            return
        if hardware.lacks_minors and any(line.entry.has_file for lines in self.lines_of.values() for line in lines):
            return
        found = detect(hardware.cards, self.detector, hardware.cores, self.release, self.autodetect_line.place)
        if found is not None:
            self.set_detected(found or None)
