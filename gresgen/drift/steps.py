"""Split the way from a node's old facts to its new ones into steps with one cause each.

Rendering the facts after each step tells which files that cause changes. What follows from a cause, such as the links
that MIG mode turns off, is taken in the same step and so never becomes a finding of its own.
"""

import operator
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from gresgen.common.vendors import NVIDIA
from gresgen.drift import matching, nic_changes
from gresgen.drift.drift_kinds import DriftAction
from gresgen.facts.cuda_order import knows_cuda_order, without_cuda_order
from gresgen.facts.losses import lanes_up, nvlink_is_disabled
from gresgen.facts.schema import Driver, Facts, GpuFacts
from gresgen.normalize.mig_layouts import declared_layout
from gresgen.normalize.model import Node
from gresgen.present import describe
from gresgen.present.describe import arrow, changed_options

LINKS = ("links", "switch_lanes", "cpu_lanes")
LOCALITY = ("numa_node", "local_cpus")
MIG = ("mig_mode", "mig_devices")
_SLOT = operator.attrgetter("pci", "partition")
_WORDING = {"locality": describe.locality, "links": describe.links}

# A GPU's position among the old ones, and its new facts.
Pairs = Sequence[tuple[int, GpuFacts]]


class FactsChange(Struct, frozen=True):
    kind: str
    detail: str
    # Where this change takes more than its kind always does.
    minimum_action: DriftAction = "none"
    # Whether it is worth telling only if it changes files.
    only_with_files: bool = False


def driver_change(old: Facts, new: Facts) -> list[FactsChange]:
    before, after = (facts.driver.version if facts.driver else None for facts in (old, new))
    return [FactsChange("driver", arrow(before, after))] if before != after else []


def minors_detail(old: Sequence[GpuFacts], new: Sequence[GpuFacts]) -> str:
    return f"{describe.minors(old)} -> {describe.minors(new)}"


def _locality_changed(old: GpuFacts, new: GpuFacts) -> bool:
    known = all(gpu.local_cpus or gpu.numa_node is not None for gpu in (old, new))
    return known and (old.numa_node, old.local_cpus) != (new.numa_node, new.local_cpus)


def _instances(gpu: GpuFacts, field: str) -> dict[tuple[int, int], object]:
    return {(device.gpu_instance, device.compute_instance): getattr(device, field) for device in gpu.mig_devices}


def _mig_change(old: GpuFacts, new: GpuFacts) -> tuple[str, str] | None:
    before, after = _instances(old, "profile"), _instances(new, "profile")
    if bool(old.mig_mode) != bool(new.mig_mode) or before.keys() != after.keys():
        same = describe.mig(old) == describe.mig(new)
        return "mig-layout", "its instances have new ids" if same else arrow(describe.mig(old), describe.mig(new))
    renamed = [(name, after[key]) for key, name in before.items() if name and after[key] and name != after[key]]
    if renamed:
        # The slices stand before the dot; a driver renames only the size after it.
        resliced = any(str(a).rpartition("g.")[0] != str(b).rpartition("g.")[0] for a, b in renamed)
        return "mig-layout" if resliced else "mig-profile", ", ".join(arrow(*pair) for pair in dict.fromkeys(renamed))
    uuids = _instances(new, "uuid")
    if any(uuid and uuids[key] not in (uuid, None) for key, uuid in _instances(old, "uuid").items()):
        return "mig-layout", "its instances have new UUIDs"
    return None


class ChangeSplitter:
    """Turns the old facts into the new ones, one cause at a time. `facts` are those after the last step."""

    def __init__(self, old: Node, new: Node) -> None:
        if not knows_cuda_order(old.facts):
            # An order that is only newly known is no change.
            new = replace(new, gpu_facts=without_cuda_order(new.gpu_facts))
        self.old, self.new = old, new
        self.facts = replace(old.facts, gpus=old.gpu_facts)
        self.steps: list[tuple[list[FactsChange], Facts]] = []
        self.matching = matching.match(old.gpu_facts, new.gpu_facts)
        self.same_slots = list(map(_SLOT, old.gpu_facts)) == list(map(_SLOT, new.gpu_facts))
        self.same_card: Pairs = sorted(
            (old.gpu_facts.index(before), after)
            for pair in self.matching.pairs
            if len(pair[0]) == len(pair[1]) and not matching.is_replaced(*pair)
            for before, after in zip(*pair, strict=True)
        )
        unmoved = [(position, gpu) for position, gpu in self.same_card if old.gpu_facts[position].pci == gpu.pci]
        self.same_slot: Pairs = list(enumerate(new.gpu_facts)) if self.same_slots else unmoved

    def split(self) -> list[tuple[list[FactsChange], Facts]]:
        """Give each step's changes and the facts after it. The last step ends at the new facts."""
        self._software()
        self._memory()
        self._slots()
        self._cards()
        self._modes()
        self._identities()
        self._unusable_cards()
        self._nics()
        self._remainder()
        return self.steps

    def _take(self, *changes: FactsChange, **values: object) -> None:
        """End a step, in which these fields of the node get their new values."""
        if changes:
            self.facts = replace(self.facts, **values)
            self.steps.append((list(changes), self.facts))

    def _copy(self, pairs: Pairs, fields: Sequence[str]) -> None:
        gpus = list(self.facts.gpus)
        for position, gpu in pairs:
            gpus[position] = replace(gpus[position], **{field: getattr(gpu, field) for field in fields})
        self.facts = replace(self.facts, gpus=tuple(gpus))

    def _differing(self, pairs: Pairs, *fields: str) -> Pairs:
        """Keep the pairs that differ in one of the fields, where both sides know the first field's value."""
        values, first, old = operator.attrgetter(*fields), operator.attrgetter(fields[0]), self.facts.gpus
        known = [(at, gpu) for at, gpu in pairs if None not in (first(old[at]), first(gpu))]
        return [(at, gpu) for at, gpu in known if values(old[at]) != values(gpu)]

    def _take_gpus(self, kind: str, pairs: Pairs, fields: Sequence[str], action: DriftAction = "none") -> None:
        """Make a step of these GPUs' new values in the fields, if there are any such GPUs."""
        word = _WORDING.get(kind, operator.attrgetter(fields[0]))
        if arrows := [(new, arrow(word(self.facts.gpus[position]), word(new))) for position, new in pairs]:
            self._copy(pairs, fields)
            self._take(FactsChange(kind, describe.for_gpus(arrows, self.new.gpu_facts), action))

    def _software(self) -> None:
        old, new = self.old.facts, self.new.facts
        if old.slurm_version != new.slurm_version:
            change = FactsChange("slurm", arrow(old.slurm_version, new.slurm_version))
            self._take(change, slurm_version=new.slurm_version)
        if old.slurm_lacks != new.slurm_lacks:
            lacking = (", ".join(side.slurm_lacks) or "none" for side in (old, new))
            self._take(FactsChange("slurm", f"missing plugins: {arrow(*lacking)}"), slurm_lacks=new.slurm_lacks)
        if options := changed_options(old, new):
            unmet = {name: f" (the settings give {value})" for name, value in self._unmet_options().items()}
            detail = "; ".join(f"{name} {arrow(*values)}{unmet.get(name, '')}" for name, values in options.items())
            if nvlink_is_disabled(old) != nvlink_is_disabled(new) and self.same_slots:
                self._copy(self.same_slot, LINKS)
            driver = replace(old.driver or Driver(), params=(new.driver or Driver()).params)
            action: DriftAction = "none"
            if self._nvlink_cut_unasked():
                action, detail = "render", f"{detail}; without NVLink, jobs on several GPUs run slower"
            action = "reboot" if unmet.keys() & options.keys() else action
            self._take(FactsChange("module-option", detail, action), driver=driver)
        # Options come and go with the version. Any other field of the driver is left for _remainder().
        updated = new.driver and replace(old.driver or new.driver, version=new.driver.version, params=new.driver.params)
        self._take(*driver_change(old, new), driver=updated)

    def _unmet_options(self) -> dict[str | None, str]:
        """Give the values that the settings have and the running module lacks, by their names in the facts."""
        from gresgen.formats import driver_keys
        from gresgen.targets import modprobe

        wanted = modprobe.wanted_options(self.new.hardware)
        return {driver_keys.loaded_name(key): wanted[key] for key in modprobe.not_loaded(wanted, self.new.facts.driver)}

    def _nvlink_cut_unasked(self) -> bool:
        """Say whether NVLink went off against the settings. Behind NVSwitches or under AutoDetect, no file shows it."""
        had_links = any(lanes_up(gpu) for gpu in self.old.gpu_facts if gpu.vendor == NVIDIA.name)
        return had_links and nvlink_is_disabled(self.new.facts) and self.new.hardware.settings.nvlink != "disabled"

    def _memory(self) -> None:
        before, after = self.old.facts.memory_mib, self.new.facts.memory_mib
        if before and after and before != after:
            detail = arrow(describe.memory(before), describe.memory(after))
            self._take(FactsChange("memory-added" if after > before else "memory-lost", detail), memory_mib=after)

    def _slots(self) -> None:
        old, new = self.old.facts, self.new.facts
        if old.cpu and new.cpu and old.cpu != new.cpu:
            before, after = describe.cpus(old.cpu), describe.cpus(new.cpu)
            in_detail = describe.fields(describe.changed_fields(old.cpu, new.cpu, "cpu"))
            self._copy(self.same_slot, LOCALITY)
            self._take(FactsChange("cpus", arrow(before, after) if before != after else in_detail), cpu=new.cpu)
        moved = [(at, gpu) for at, gpu in self.same_slot if _locality_changed(self.facts.gpus[at], gpu)]
        self._take_gpus("locality", moved, LOCALITY)
        if not self.same_slots:
            return
        if self._differing(self.same_slot, "minor"):
            # Capability files are numbered by the GPU's minor.
            self._copy([(at, gpu) for at, gpu in self.same_slot if not _mig_change(self.old.gpu_facts[at], gpu)], MIG)
            self._copy(self.same_slot, ["minor"])
            self._take(FactsChange("minors", minors_detail(self.old.gpu_facts, self.new.gpu_facts)))
        if self._differing(self.same_slot, "cuda_index"):
            orders = (describe.listed(gpu.cuda_index for gpu in node.gpu_facts) for node in (self.old, self.new))
            self._copy(self.same_slot, ["cuda_index"])
            self._take(FactsChange("cuda-order", arrow(*orders)))

    def _cards(self) -> None:
        if self._differing(self.same_card, "model"):
            self.facts = replace(self.facts, mig_profiles=self.new.facts.mig_profiles)
        for kind, field in (("model", "model"), ("memory", "memory_mib")):
            self._take_gpus(kind, self._differing(self.same_card, field), [field])
        texts: defaultdict[str, dict[tuple[int, GpuFacts], str]] = defaultdict(dict)
        for at, gpu in self.same_card:
            if change := _mig_change(self.old.gpu_facts[at], gpu):
                # The lines follow the declaration, and each boot makes those instances anew.
                is_declared = declared_layout(gpu, self.new.hardware.settings) is not None
                texts["mig-remade" if is_declared else change[0]][at, gpu] = change[1]
        for kind, text_by_pair in texts.items():
            if self.same_slots and any(self.old.gpu_facts[at].mig_mode != gpu.mig_mode for at, gpu in text_by_pair):
                self._copy(self.same_slot, LINKS)
            self._copy(list(text_by_pair), MIG)
            statements = ((gpu, text) for (_, gpu), text in text_by_pair.items())
            self._take(FactsChange(kind, describe.for_gpus(statements, self.new.gpu_facts)))
        if self.same_slots:
            self._take_gpus("links", self._differing(self.same_slot, *LINKS), LINKS)

    def _modes(self) -> None:
        wanted = {gpu.pci: gpu.wanted_mode for gpu in self.new.hardware.gpus}
        changed = self._differing(self.same_slot, "compute_mode")
        wrong = any(gpu.compute_mode != wanted[gpu.pci] for _, gpu in changed)
        self._take_gpus("compute-mode", changed, ["compute_mode"], "render" if wrong else "none")
        changed = self._differing(self.same_slot, "persistence_mode")
        wrong = any(self.new.hardware.settings.persistence_mode not in (None, g.persistence_mode) for _, g in changed)
        self._take_gpus("persistence-mode", changed, ["persistence_mode"], "render" if wrong else "none")

    def _card_changes(self) -> list[FactsChange]:
        """Name the cards that came, went, moved, were replaced or were partitioned anew."""
        said: defaultdict[str, list[tuple[GpuFacts, str]]] = defaultdict(list)
        reasons = {card.pci: f", before unusable ({card.reason})" for card in self.old.facts.unavailable}
        for gpu, *_ in self.matching.added:
            said["gpu-added"].append((gpu, describe.shown(gpu.model) + reasons.get(gpu.pci, "")))
        for gpu, *_ in self.matching.gone:
            said["gpu-lost"].append((gpu, "its card is no longer in the node"))
        for before, after in self.matching.pairs:
            if matching.is_replaced(before, after):
                same = before[0].model == after[0].model
                text = "another card of the same model" if same else arrow(before[0].model, after[0].model)
                said["gpu-replaced"].append((before[0], text))
            if before[0].pci != after[0].pci:
                said["gpu-moved"].append((before[0], f"now at {after[0].pci}"))
            if len(before) != len(after):
                said["partitions"].append((before[0], arrow(len(before), describe.counted(len(after), "partition"))))
        return [FactsChange(kind, describe.for_gpus(each, self.old.gpu_facts)) for kind, each in said.items()]

    def _identities(self) -> None:
        old, new = self.old, self.new
        changes = self._card_changes()
        if not changes and not self.same_slots:
            orders = (describe.listed(dict.fromkeys(gpu.pci for gpu in node.gpu_facts)) for node in (old, new))
            changes = [FactsChange("order", arrow(*orders))]
        cards_changed = bool(changes)
        before_withheld, now_withheld = (
            ", ".join(dict.fromkeys(gpu.pci for gpu in node.hardware.gpus if gpu.withheld)) or "none"
            for node in (old, new)
        )
        if before_withheld != now_withheld:
            changes.append(FactsChange("withholding", arrow(before_withheld, now_withheld)))
        gpus = new.gpu_facts if cards_changed else self.facts.gpus
        self._take(*changes, gpus=gpus, undescribed_gpus=new.facts.undescribed_gpus, had_gpus=new.facts.had_gpus)

    def _unusable_cards(self) -> None:
        new = self.new.facts
        before, after = ({card.pci: card.reason for card in facts.unavailable} for facts in (self.facts, new))
        usable = {gpu.pci for gpu in (*self.old.gpu_facts, *new.gpus)}
        arrows = [
            f"{address}: {arrow(before.get(address, 'absent'), after.get(address, 'absent'))}"
            for address in sorted({*before, *after} - usable)
            if before.get(address) != after.get(address)
        ]
        if arrows:
            self._take(FactsChange("unavailable", "; ".join(arrows)), unavailable=new.unavailable)
        elif before != after:
            # These cards became usable or unusable, which an earlier step has told.
            self.facts = replace(self.facts, unavailable=new.unavailable)

    def _nics(self) -> None:
        old, new = self.old.facts.network, self.new.facts.network
        if not old or not new or old == new:
            return
        if old.nics == new.nics and not self.same_slots:
            # Only GPUs came, went or moved, which an earlier step has told.
            self.facts = replace(self.facts, network=new)
            return
        changes = [FactsChange("nic-renamed", renamed)] if (renamed := nic_changes.renamed(old, new)) else []
        paired_anew = nic_changes.new_pairs(self.old, self.new)
        if detail := "; ".join(filter(None, [*nic_changes.others(old, new), paired_anew])):
            changes.append(FactsChange("nics", detail, "render" if paired_anew else "none"))
        self._take(*changes, network=new)

    def _remainder(self) -> None:
        """Name every field that no other step has taken, so that no change goes untold."""
        new = replace(self.new.facts, gpus=self.new.gpu_facts)
        if self.facts != new:
            changed = list(describe.changed_fields(self.facts, new))
            one_sided = ", ".join({path.rpartition(".")[2]: None for path, *values in changed if None in values})
            others = describe.fields(change for change in changed if None not in change)
            detail = "; ".join(filter(None, [one_sided and f"known on one side only: {one_sided}", others]))
            self.steps.append(([FactsChange("details", detail)], new))
