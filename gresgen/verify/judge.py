"""Judge what a node's jobs got. It is pure, and each of its checks is a column of the table."""

from msgspec.structs import astuple

from gresgen.common.autodetect import GresRecord
from gresgen.common.gpu_types import TypedJob, jobs_on_other_models, names_other_profile
from gresgen.common.mismatches import best_order
from gresgen.common.number_list import format_list, parse_list
from gresgen.common.order_scripts import ORDER_VARIABLE, has_mixed_models
from gresgen.common.slurm_syntax import span
from gresgen.common.vendors import VENDORS
from gresgen.errors import printable
from gresgen.facts.codec import cpu_set
from gresgen.formats.problems import clip
from gresgen.normalize.cores import local_cores, slurm_cores
from gresgen.normalize.model import SlurmCores
from gresgen.verify.answers import TaskAnswer
from gresgen.verify.bindings import Binding, bindings_of, devices_of
from gresgen.verify.cards import Card, cards_of
from gresgen.verify.evidence import JobEvidence, NodeEvidence
from gresgen.verify.report import Check, Checks, GpuReport, does_not_apply, not_checked, right, wrong

NO_JOB = "no job got this GPU"
MEANT_UNKNOWN = "the files that a job can read do not tell which card Slurm meant"


class NodeJudge:
    def __init__(self, found: NodeEvidence) -> None:
        self._found = found
        self._cards = cards_of(found.hardware) if found.hardware else []
        self._topology = found.hardware.hardware.topology if found.hardware else None
        self._layout = self._slurm_layout()
        self.bindings = bindings_of(found, self._cards)
        self._offered = [binding for binding in self.bindings if not binding.is_withheld]
        by_files = found.view.confined if found.view else None
        self._is_confined = found.config.confines_devices if by_files is None else by_files
        # Where the card that Slurm meant is unknown, the job's card stands in for it.
        whole = [each for each in self._offered if each.card and not each.card.instance]
        jobs = [TypedJob(each.type, _model(each.meant or each.got), _model(each.card)) for each in whole]
        self._on_other_models = {whole[position].index for position in jobs_on_other_models(jobs)}

    def report(self, binding: Binding) -> GpuReport:
        job, card, devices = binding.job, binding.card, binding.devices
        cpus = self._cpus(job) if job else None
        got = binding.got.name if binding.got else devices.addresses[0] if devices and devices.addresses else None
        return GpuReport(
            index=binding.index,
            type=binding.type and printable(binding.type),
            meant=binding.meant.name if binding.meant else None,
            got=got,
            model=printable(card.gpu.model) if card and card.gpu.model else None,
            job=job.id if job else None,
            cpus=format_list(cpus) if cpus else None,
            checks=Checks(*(Check(each.outcome, printable(each.detail)) for each in astuple(self._checks(binding)))),
        )

    def _checks(self, binding: Binding) -> Checks:
        job = binding.job
        if binding.is_withheld:
            return Checks(*[does_not_apply('Cores="" keeps this GPU from jobs')] * 6)
        type_check, whole_node = self._type(binding), self._whole_node(binding)
        if job is None:
            gap = does_not_apply("every job gets the whole node") if self._found.gives_whole_nodes else None
            gap = gap or not_checked(NO_JOB)
            return Checks(gap, type_check, gap, gap, gap, whole_node)
        card, alone = self._card(binding), self._alone(binding)
        return Checks(card, type_check, alone, self._cores(binding, job), self._confined(binding, job), whole_node)

    def _card(self, binding: Binding) -> Check:
        devices, meant = binding.devices, binding.meant
        if devices is None or devices.error is not None:
            return not_checked(clip(devices.error or "", 200) if devices else NO_JOB)
        if len(devices.addresses) != 1:
            return wrong(f"{devices.runtime} shows a job with one GPU {len(devices.addresses)} devices")
        if meant is None:
            return not_checked(MEANT_UNKNOWN)
        if meant not in devices.cards[0]:
            got = binding.got.name if binding.got else devices.addresses[0]
            return wrong(f"Slurm meant {meant.name}, and {devices.runtime} gave the job {got}")
        return right() if binding.got else not_checked(f"{devices.runtime} does not tell the parts of a card apart")

    def _type(self, binding: Binding) -> Check:
        card = binding.card
        if not binding.type:
            return does_not_apply()
        if not (binding.job or self._found.whole_job):
            return not_checked(NO_JOB)
        if card is None or card.gpu.model is None:
            return not_checked("the card's model is unknown")
        if card.instance:
            return _instance_type(binding.type, card.instance.profile)
        if binding.index not in self._on_other_models or binding.type == card.gpu.type:
            return right()
        return wrong(f"a job that asked for Type={clip(binding.type)} got the {clip(card.gpu.model)}")

    def _alone(self, binding: Binding) -> Check:
        held = [each for each in self._offered if each.job]
        if binding.got and (others := [each.index for each in held if each is not binding and each.got == binding.got]):
            return wrong(f"the job of GPU {format_list(others)} had {binding.got.name} at the same time")
        if len(held) < len(self._offered):
            return not_checked("not every GPU had a job at the same time")
        if any(each.card in (None, binding.card) for each in held if each is not binding) or binding.card is None:
            return not_checked("it is not known which card each job got")
        if all(each.got or (each.job and self._opens_only(each.job, each.meant)) for each in held):
            return right()
        # Without a runtime, only its variable keeps unconfined jobs apart.
        told = [self._told(each) for each in held]
        return right() if all(told) and len(set(told)) == len(told) else not_checked("no runtime tells the job's card")

    def _opens_only(self, job: JobEvidence, card: Card | None) -> bool:
        return [each for each in self._cards if each.is_among(job.tasks[0].open_files)] == [card]

    def _told(self, binding: Binding) -> str | None:
        if not (binding.job and binding.card):
            return None
        return binding.job.tasks[0].environment.get(VENDORS[binding.card.gpu.vendor].visible_devices_variable)

    def _cores(self, binding: Binding, job: JobEvidence) -> Check:
        card, cpus, record = binding.card, self._cpus(job), binding.record
        if card and not card.gpu.cpus:
            return does_not_apply("the kernel does not say which CPUs are near the card")
        if card and not self._asks_for_near_cores(record) and not cpus:
            return does_not_apply("gres.conf does not ask for near cores")
        if not (card and card.gpu.cpus and cpus and self._topology):
            return not_checked("the job's card is unknown" if cpus else "the job's CPUs are unknown")
        local = cpu_set(card.gpu.cpus)
        if cpus <= local:
            return right()
        far = f"the job has CPUs {clip(format_list(cpus))}, and {card.name} is near {clip(card.gpu.cpus)}"
        if not self._asks_for_near_cores(record):
            return does_not_apply(f"{far}; gres.conf does not ask for near cores")
        packages = {core.package for core in self._topology.cores if local.intersection(core.cpus)}
        if any(core.package not in packages for core in self._topology.cores if cpus.intersection(core.cpus)):
            return wrong(far)
        return self._cores_of_same_package(record, card.gpu.cpus, far)

    def _cores_of_same_package(self, record: GresRecord | None, local_cpus: str, far: str) -> Check:
        """Slurm hands out any core of a socket. Inside the card's package, only Cores= can be at fault."""
        layout = self._layout
        if not (record and record.cores and layout):
            return right() if layout and layout.sockets >= self._found.node.number("Sockets") else not_checked(far)
        return right() if any(record.cores >> core & 1 for core in local_cores(layout, local_cpus)) else wrong(far)

    def _asks_for_near_cores(self, record: GresRecord | None) -> bool:
        node = self._found.node
        if not node.ties_gpus_to_sockets:
            return False
        if record is None or self._found.gres_conf_is_newer:
            return True
        return record.cores not in (None, span(0, node.number("Sockets") * node.number("CoresPerSocket")))

    def _slurm_layout(self) -> SlurmCores | None:
        """The cores by Slurm's numbers; None if the controller counts another number of them than there is."""
        node, topology = self._found.node, self._topology
        layouts = [slurm_cores(topology, ecores=ecores) for ecores in (False, True)] if topology else []
        count = node.number("Sockets") * node.number("CoresPerSocket")
        return next((layout for layout in layouts if len(layout.cores) == count), None)

    def _cpus(self, job: JobEvidence) -> set[int] | None:
        """The CPUs that the job is pinned to, or else those that Slurm counts as the job's."""
        online = {cpu for core in self._topology.cores for cpu in core.cpus} if self._topology else set()
        try:
            mask = set(parse_list(job.tasks[0].cpus))
        except ValueError:
            return None
        # A mask with more cores than the allocation is slurmd's own, and no pinning.
        threads = max(len(core.cpus) for core in self._topology.cores) if self._topology else 1
        most = len(job.allocation.cpu_ids) * threads
        if self._found.config.pins_tasks and mask <= online and len(mask) <= most:
            return mask
        cores = {cpu // (self._found.node.number("ThreadsPerCore") or 1) for cpu in job.allocation.cpu_ids}
        if not self._layout or max(cores, default=0) >= len(self._layout.cores):
            return None
        return {cpu for core in cores for cpu in self._layout.cores[core].cpus}

    def _confined(self, binding: Binding, job: JobEvidence) -> Check:
        if not self._is_confined:
            return does_not_apply()
        # A vendor whose cards Slurm does not hand out at all may drive a display.
        vendors = {each.card.gpu.vendor for each in self.bindings if each.card}
        opened = [card for card in self._cards if card.gpu.vendor in vendors and card.is_among(job.tasks[0].open_files)]
        listed = [each.card for each in self.bindings]
        if None not in listed and sum(card in listed for card in opened) == 1 < len(opened):
            others = clip(", ".join(card.name for card in opened if card not in listed), 200)
            return does_not_apply(f"Slurm does not list {others}, so every job can open it")
        if len(opened) > 1:
            return wrong(f"a job with one GPU can open {clip(', '.join(card.name for card in opened), 200)}")
        if not vendors:
            return not_checked("the node's cards are unknown")
        return right() if opened else wrong("the job can open no card")

    def _whole_node(self, binding: Binding) -> Check:
        job, meant = self._found.whole_job, binding.meant
        if any(card.instance for card in self._cards):
            gap = not_checked if self._found.gives_whole_nodes else does_not_apply
            return gap("CUDA shows a process only one MIG instance")
        if job is None or binding.index not in job.allocation.types:
            return does_not_apply() if len(self._offered) == 1 else not_checked("the whole-node job did not run")
        held = [each for each in self.bindings if each.index in job.allocation.types]
        if meant is None or not all(each.meant for each in held):
            return not_checked(MEANT_UNKNOWN)
        expected = self._expected_order(
            [each for each in held if each.meant and each.meant.gpu.vendor == meant.gpu.vendor]
        )
        checks = [self._in_task(meant, expected, task) for task in job.tasks]
        for outcome in ("wrong", "not checked", "right"):
            if check := next((check for check in checks if check.outcome == outcome), None):
                return check
        return wrong(f"no task of the whole-node job sees {meant.name}")

    def _expected_order(self, held: list[Binding]) -> list[Card]:
        """Slurm's order, unless jobs are confined and Slurm could list the cards in no better one."""
        order = [binding.meant for binding in held if binding.meant]
        places = [self._cards.index(card) for card in order]
        is_best = best_order(places, [binding.type for binding in held], bool(self._is_confined)) == places
        return [self._cards[place] for place in sorted(places)] if is_best else order

    def _has_order_of_its_own(self, task: TaskAnswer) -> bool:
        """Whether a confined task counts its own cards by speed. No part takes that for a fault."""
        is_unset = task.environment.get(ORDER_VARIABLE) != "PCI_BUS_ID"
        return bool(self._is_confined) and is_unset and has_mixed_models(card.gpu for card in self._cards)

    def _in_task(self, meant: Card, expected: list[Card], task: TaskAnswer) -> Check:
        """Every task sees all of the job's GPUs, unless the site binds each task to some. Both are right."""
        devices = devices_of(task, meant, self._cards)
        if devices.error is not None:
            return not_checked(clip(devices.error, 200))
        if self._has_order_of_its_own(task):
            devices = devices.in_order_of(self._cards)
        if len(devices.cards) < len(expected):
            return right() if any(meant in candidates for candidates in devices.cards) else does_not_apply()
        place = expected.index(meant)
        if meant in devices.cards[place]:
            return right()
        there = f"{devices.runtime}'s device {place} is {devices.addresses[place]}"
        return wrong(f"in a job with all GPUs, {there}, and Slurm's is {meant.name}")


def _model(card: Card | None) -> str | None:
    return card.gpu.model if card else None


def _instance_type(type_name: str, profile: str | None) -> Check:
    is_other = names_other_profile(type_name, profile)
    if is_other is None:
        return not_checked("the instance's profile is unknown")
    return wrong(f"Type={type_name} stands for a {profile}") if is_other else right()
