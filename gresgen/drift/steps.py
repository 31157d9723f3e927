"""Split the way from a node's old facts to its new ones into steps with one cause each.

Rendering the facts after each step tells which files that cause changes. What follows from a cause, such as the links
that MIG mode turns off, is taken in the same step and so never becomes a finding of its own.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gresgen.drift import matching
from gresgen.drift.options import unmet_options
from gresgen.drift.report import Action, Kind
from gresgen.facts.baseline import lanes_up, nvlink_is_disabled
from gresgen.facts.schema import Driver, Facts, GpuFacts
from gresgen.normalize.model import Node
from gresgen.present import describe
from gresgen.present.describe import changed_options

LINKS = ("links", "switch_lanes", "cpu_lanes")
LOCALITY = ("numa_node", "local_cpus")
MIG = ("mig_mode", "mig_devices")

# A GPU's position among the old ones, and its new facts.
Pairs = Sequence[tuple[int, GpuFacts]]


class Change(Struct, frozen=True):
    kind: Kind
    # Empty for a step that is worth telling only if it changes files.
    detail: str
    # Where this change takes more than its kind always does.
    least: Action = "none"


class Step(Struct, frozen=True):
    changes: list[Change]
    facts: Facts


def driver_change(old: Facts, new: Facts) -> list[Change]:
    before, after = (facts.driver.version if facts.driver else None for facts in (old, new))
    return [Change("driver", _arrow(before, after))] if before != after else []


def minors_detail(old: Sequence[GpuFacts], new: Sequence[GpuFacts]) -> str:
    return f"{describe.minors(old)} -> {describe.minors(new)}"


def steps_between(old: Node, new: Node) -> list[Step]:
    """The first step is that of Slurm's version, whether or not it changed. The last one ends at the new facts."""
    walk = _Walk(old, new)
    walk.software()
    walk.slots()
    walk.cards()
    walk.modes()
    walk.identities()
    walk.remainder()
    return walk.steps


def _arrow(before: object, after: object) -> str:
    return f"{describe.shown(before)} -> {describe.shown(after)}"


def _slots(gpus: Sequence[GpuFacts]) -> list[tuple[str, int | None]]:
    return [(gpu.pci, gpu.partition) for gpu in gpus]


def _instances(gpu: GpuFacts, field: str) -> dict[tuple[int, int], object]:
    return {(device.gpu_instance, device.compute_instance): getattr(device, field) for device in gpu.mig_devices}


def _mig_change(old: GpuFacts, new: GpuFacts) -> tuple[Kind, str] | None:
    before, after = _instances(old, "profile"), _instances(new, "profile")
    if bool(old.mig_mode) != bool(new.mig_mode) or before.keys() != after.keys():
        same = describe.mig(old) == describe.mig(new)
        return "mig-layout", "its instances have new ids" if same else _arrow(describe.mig(old), describe.mig(new))
    renamed = [(name, after[key]) for key, name in before.items() if name and after[key] and name != after[key]]
    if renamed:
        # The slices stand before the dot; a driver renames only the size after it.
        resliced = any(str(a).rpartition("g.")[0] != str(b).rpartition("g.")[0] for a, b in renamed)
        return "mig-layout" if resliced else "mig-profile", ", ".join(_arrow(*pair) for pair in dict.fromkeys(renamed))
    uuids = _instances(new, "uuid")
    if any(uuid and uuids[key] not in (uuid, None) for key, uuid in _instances(old, "uuid").items()):
        return "mig-layout", "its instances have new UUIDs"
    return None


class _Walk:
    def __init__(self, old: Node, new: Node) -> None:
        self.old, self.new = old, new
        self.facts = replace(old.facts, gpus=old.gpu_facts)
        self.steps: list[Step] = []
        self.matching = matching.match(old.gpu_facts, new.gpu_facts)
        self.same_slots = _slots(old.gpu_facts) == _slots(new.gpu_facts)
        self.same_card: Pairs = sorted(
            (old.gpu_facts.index(before), after)
            for pair in self.matching.pairs
            if len(pair[0]) == len(pair[1]) and not matching.is_replaced(*pair)
            for before, after in zip(*pair, strict=True)
        )
        unmoved = [(position, gpu) for position, gpu in self.same_card if old.gpu_facts[position].pci == gpu.pci]
        self.same_slot: Pairs = list(enumerate(new.gpu_facts)) if self.same_slots else unmoved

    def _take(self, changes: list[Change], pairs: Pairs = (), fields: Sequence[str] = (), **values: object) -> None:
        if changes:
            self._copy(pairs, fields)
            self.facts = replace(self.facts, **values)
            self.steps.append(Step(changes, self.facts))

    def _copy(self, pairs: Pairs, fields: Sequence[str]) -> None:
        gpus = list(self.facts.gpus)
        for position, gpu in pairs:
            gpus[position] = replace(gpus[position], **{field: getattr(gpu, field) for field in fields})
        self.facts = replace(self.facts, gpus=tuple(gpus))

    def _differing(self, pairs: Pairs, fields: Sequence[str], known: str | None) -> Pairs:
        """A value that was or became unknown has not been seen to change; `known` names the field that tells."""
        return [
            (position, new)
            for position, new in pairs
            for old in [self.facts.gpus[position]]
            if any(getattr(old, field) != getattr(new, field) for field in fields)
            and (known is None or None not in (getattr(old, known), getattr(new, known)))
        ]

    def _described(self, pairs: Pairs, word: Callable[[GpuFacts], object]) -> str:
        arrows = ((new, _arrow(word(self.facts.gpus[position]), word(new))) for position, new in pairs)
        return describe.for_gpus(arrows, self.new.gpu_facts)

    def _field(self, kind: Kind, pairs: Pairs, field: str, wrong: Callable[[GpuFacts], bool] | None = None) -> None:
        if changed := self._differing(pairs, [field], field):
            least: Action = "render" if wrong and any(wrong(gpu) for _, gpu in changed) else "none"
            self._take([Change(kind, self._described(changed, lambda g: getattr(g, field)), least)], changed, [field])

    def software(self) -> None:
        old, new = self.old.facts, self.new.facts
        detail = _arrow(old.slurm_version, new.slurm_version) if old.slurm_version != new.slurm_version else ""
        self._take([Change("slurm", detail)], slurm_version=new.slurm_version)
        if options := changed_options(old, new):
            unmet = {name: f" (the settings give {value})" for name, value in unmet_options(self.new).items()}
            detail = "; ".join(f"{name} {_arrow(*values)}{unmet.get(name, '')}" for name, values in options.items())
            links = LINKS if nvlink_is_disabled(old) != nvlink_is_disabled(new) and self.same_slots else ()
            driver = replace(old.driver or Driver(), params=(new.driver or Driver()).params)
            least: Action = "none"
            if unmet.keys() & options.keys():
                least = "reboot"
            elif self._nvlink_cut_unasked():
                least = "render"
            self._take([Change("module-option", detail, least)], self.same_slot, links, driver=driver)
        self._take(driver_change(old, new), driver=new.driver)

    def _nvlink_cut_unasked(self) -> bool:
        """Behind NVSwitches or under AutoDetect, no file shows the links."""
        had_links = any(lanes_up(gpu) for gpu in self.old.gpu_facts if gpu.vendor == "nvidia")
        return had_links and nvlink_is_disabled(self.new.facts) and self.new.hardware.settings.nvlink != "disabled"

    def slots(self) -> None:
        old, new = self.old.facts, self.new.facts
        if old.cpu and new.cpu and old.cpu != new.cpu:
            before, after = describe.cpus(old.cpu), describe.cpus(new.cpu)
            detail = _arrow(before, after) if before != after else f"{after}, now grouped or numbered otherwise"
            self._take([Change("cpus", detail)], self.same_slot, LOCALITY, cpu=new.cpu)
        moved = [
            (position, gpu)
            for position, gpu in self._differing(self.same_slot, LOCALITY, None)
            if all(each.local_cpus or each.numa_node is not None for each in (gpu, self.facts.gpus[position]))
        ]
        if moved:
            self._take([Change("locality", self._described(moved, describe.locality))], moved, LOCALITY)
        if not self.same_slots:
            return
        if self._differing(self.same_slot, ["minor"], "minor"):
            # Capability files are numbered by the GPU's minor.
            self._copy([(at, gpu) for at, gpu in self.same_slot if not _mig_change(self.old.gpu_facts[at], gpu)], MIG)
            self._take(
                [Change("minors", minors_detail(self.old.gpu_facts, self.new.gpu_facts))], self.same_slot, ["minor"]
            )
        if self._differing(self.same_slot, ["cuda_index"], "cuda_index"):
            orders = (describe.listed(gpu.cuda_index for gpu in node.gpu_facts) for node in (self.old, self.new))
            self._take([Change("cuda-order", _arrow(*orders))], self.same_slot, ["cuda_index"])

    def cards(self) -> None:
        self._field("model", self.same_card, "model")
        self._field("memory", self.same_card, "memory_mib")
        found = [
            (pair, change) for pair in self.same_card if (change := _mig_change(self.old.gpu_facts[pair[0]], pair[1]))
        ]
        for kind in dict.fromkeys(kind for _, (kind, _) in found):
            ours = [(pair, text) for pair, (its_kind, text) in found if its_kind == kind]
            detail = describe.for_gpus(((gpu, text) for (_, gpu), text in ours), self.new.gpu_facts)
            if self.same_slots and any(self.old.gpu_facts[at].mig_mode != gpu.mig_mode for (at, gpu), _ in ours):
                self._copy(self.same_slot, LINKS)
            self._take([Change(kind, detail)], [pair for pair, _ in ours], MIG)
        if self.same_slots and (changed := self._differing(self.same_slot, LINKS, "links")):
            self._take([Change("links", self._described(changed, describe.links))], changed, LINKS)

    def modes(self) -> None:
        wanted = {gpu.pci: gpu.wanted_mode for gpu in self.new.hardware.gpus}
        self._field("compute-mode", self.same_slot, "compute_mode", lambda gpu: gpu.compute_mode != wanted[gpu.pci])
        persistent = self.new.hardware.settings.persistence_mode
        self._field(
            "persistence-mode",
            self.same_slot,
            "persistence_mode",
            lambda gpu: persistent not in (None, gpu.persistence_mode),
        )

    def identities(self) -> None:
        old, new = self.old, self.new
        reasons = {card.pci: f", before unusable ({card.reason})" for card in old.facts.unavailable}
        said: dict[Kind, list[tuple[GpuFacts, str]]] = {
            "gpu-added": [
                (gpu, describe.shown(gpu.model) + reasons.get(gpu.pci, "")) for gpu, *_ in self.matching.added
            ],
            "gpu-lost": [(gpu, "its card is no longer in the node") for gpu, *_ in self.matching.gone],
            "gpu-replaced": [],
            "gpu-moved": [],
            "partitions": [],
        }
        for before, after in self.matching.pairs:
            if matching.is_replaced(before, after):
                same = before[0].model == after[0].model
                text = "another card of the same model" if same else _arrow(before[0].model, after[0].model)
                said["gpu-replaced"].append((before[0], text))
            if before[0].pci != after[0].pci:
                said["gpu-moved"].append((before[0], f"now at {after[0].pci}"))
            if len(before) != len(after):
                said["partitions"].append((before[0], _arrow(len(before), describe.counted(len(after), "partition"))))
        changes = [Change(kind, describe.for_gpus(each, old.gpu_facts)) for kind, each in said.items() if each]
        if not changes and not self.same_slots:
            orders = (describe.listed(dict.fromkeys(gpu.pci for gpu in node.gpu_facts)) for node in (old, new))
            changes = [Change("order", _arrow(*orders))]
        cards_changed = bool(changes)
        before_withheld, now_withheld = (
            ", ".join(dict.fromkeys(gpu.pci for gpu in node.hardware.gpus if gpu.withheld)) or "none"
            for node in (old, new)
        )
        if before_withheld != now_withheld:
            changes.append(Change("withholding", _arrow(before_withheld, now_withheld)))
        gpus = new.gpu_facts if cards_changed else self.facts.gpus
        self._take(changes, gpus=gpus, undescribed_gpus=new.facts.undescribed_gpus)

    def remainder(self) -> None:
        new = replace(self.new.facts, gpus=self.new.gpu_facts)
        before, after = ({card.pci: card.reason for card in facts.unavailable} for facts in (self.facts, new))
        usable = {gpu.pci for gpu in (*self.old.gpu_facts, *new.gpus)}
        arrows = [
            f"{address}: {_arrow(before.get(address, 'absent'), after.get(address, 'absent'))}"
            for address in sorted({*before, *after} - usable)
            if before.get(address) != after.get(address)
        ]
        self._take([Change("unavailable", "; ".join(arrows))] if arrows else [], unavailable=new.unavailable)
        learned = {
            field: None
            for old_part, new_part in [(self.facts, new), *zip(self.facts.gpus, new.gpus, strict=True)]
            for field in old_part.__struct_fields__
            if (getattr(old_part, field) is None) != (getattr(new_part, field) is None)
        }
        if self.facts != new:
            detail = f"known on one side only: {', '.join(learned)}" if learned else ""
            self.steps.append(Step([Change("details", detail)], new))
