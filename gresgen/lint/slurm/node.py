"""One class of equal nodes, as slurmd and the controller come to see it."""

from collections import defaultdict
from typing import TYPE_CHECKING

from gresgen.errors import GresgenError
from gresgen.lint.slurm import merge, values
from gresgen.lint.slurm.gres_conf import GresConf, Line
from gresgen.lint.slurm.merge import Record
from gresgen.lint.slurm.slurm_conf import NodeLine, Promise, SlurmConf
from gresgen.lint.versions import Versions

if TYPE_CHECKING:
    from gresgen.lint.slurm.machine import Machine

MAX_RECORDS = 4096
MAX_TYPES = 256


class Node:
    """First the lines that apply to it. merge() then gives its devices."""

    def __init__(
        self, gres_conf: GresConf, slurm_conf: SlurmConf, lines: list[Line], line: NodeLine | None, versions: Versions
    ) -> None:
        self.slurm_conf, self.line, self.versions = slurm_conf, line, versions
        self.version = versions.slurmd
        self.lines = lines
        self.place = line.place if line else lines[0].place if lines else gres_conf.start
        self.topology = line.spec.topology if line else None
        self.cloud = bool(line and line.spec.cloud)
        self.machine: Machine | None = None
        if sum([len(each.entry.paths) or 1 for each in lines]) > MAX_RECORDS:
            raise GresgenError(
                f"{lines[-1].place}: more than the limit of {MAX_RECORDS:,} lines and files for one node"
            )

        self.autodetect_lines = [each for each in lines if each.entry.autodetect and not each.for_all_nodes]
        self.global_autodetect = gres_conf.autodetect
        self.autodetect_line = self.autodetect_lines[-1] if self.autodetect_lines else gres_conf.autodetect
        written = self.autodetect_line and self.autodetect_line.entry.autodetect
        detector = values.detector_of(written, self.version) if written else None
        self.detector = None if detector == "off" else detector

        self.declared = slurm_conf.gres_types()
        # Slurm puts the lines for every node before a node's own.
        self.lines_of: defaultdict[str, list[Line]] = defaultdict(list)
        spelt = {name.lower(): name for name in self.declared or [p.name for p in (line.spec.promises if line else ())]}
        for each in sorted(lines, key=lambda each: not each.for_all_nodes) if gres_conf.common else lines:
            name = each.entry.name
            if name and (self.declared is None or name in spelt):
                self.lines_of[spelt.get(name, name)].append(each)
        self.promises: defaultdict[str, list[Promise]] = defaultdict(list)
        for promise in line.spec.promises if line else self._implied_promises():
            if self.declared is None or promise.name in self.declared:
                self.promises[promise.name].append(promise)
        if any(len(each) > MAX_TYPES and len({p.type for p in each}) > MAX_TYPES for each in self.promises.values()):
            raise GresgenError(f"{self.place}: more than the limit of {MAX_TYPES} types of one GRES for one node")

        self.taken: dict[str, merge.Taken] = {}
        self.gpus: list[Record] = []
        self.mismatched: list[tuple[Record, Record]] = []
        self.detected: list[Record] | None = None
        # AutoDetect is on, and what it finds is not known.
        self.blind = self.detector is not None

    def is_shared(self, name: str) -> bool:
        return values.is_shared(name, self.version)

    def promised(self, name: str) -> int:
        return sum([promise.amount for promise in self.promises.get(name, ())])

    def tells_gpus_apart(self) -> bool:
        """The controller keeps no table of the single GPUs unless something tells them apart."""
        shared = any(self.is_shared(name) and self.promised(name) for name in self.promises)
        return shared or any(gpu.type or gpu.cores is not None for gpu in self.gpus)

    def merge(self) -> None:
        for name in {**self.promises, **self.lines_of}:
            lines = self.lines_of.get(name, [])
            self.taken[name] = merge.take(lines, self.promises.get(name, ()), self.place, self.version)
        configured = self.taken["gpu"].records if "gpu" in self.taken else []
        if self.detected is None:
            self.gpus = [record for record in configured if record.files]
        else:
            self.gpus, self.mismatched = merge.with_detected(configured, self.detected, self.version)

    def set_detected(self, detected: list[Record] | None) -> None:
        """None means that the library is absent, so that Slurm goes by the lines alone."""
        if detected and not self.line:
            if "gpu" not in self.promises:
                self.promises["gpu"] = [Promise("gpu", None, len(detected))]
            elif self.promised("gpu") < len(detected):
                # Only Gres= could tell which of the others Slurm takes.
                return
        self.detected, self.blind = detected, False

    def devices(self) -> list[tuple[str, list[Record]]]:
        """The records that have files, of each GRES that is not a share of another."""
        others = (name for name in self.taken if name != "gpu" and not self.is_shared(name))
        return [("gpu", self.gpus), *((name, [r for r in self.taken[name].records if r.files]) for name in others)]

    def _implied_promises(self) -> list[Promise]:
        """Without a node line, the Gres= that fits the lines."""
        entries = ((name, line.entry) for name, lines in self.lines_of.items() for line in lines)
        return [Promise(name, entry.type, entry.count or 0) for name, entry in entries]
