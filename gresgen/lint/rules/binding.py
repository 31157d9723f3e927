"""The rules for the mismatches that the judge of the binding finds. Slurm itself reports none of these."""

from collections.abc import Collection

from gresgen.cluster.binding import binding_of
from gresgen.cluster.node import SlurmNodeView
from gresgen.common.faults import BindingFault, Part, failing
from gresgen.common.mismatches import mismatches
from gresgen.common.slurm_releases import Since
from gresgen.formats.problems import clip
from gresgen.formats.sources import SourceLocation
from gresgen.lint.findings import Findings, RuleSet
from gresgen.lint.rules.cluster import SET_TASK_PROLOG

RULES: RuleSet[SlurmNodeView] = RuleSet("Which card and cores a job gets, by the facts")

_CONSTRAINED = "ConstrainDevices=yes with TaskPlugin=task/cgroup"

RULES.declare(
    "gpu-order",
    "misbound",
    reason="Slurm gives a job a number from its own order, and CUDA reads that number in the hardware's. So the job "
    "can run on another GPU than the one that Slurm reserved.",
    fix="Give each GPU its own line, in the hardware's order, and list the Types in Gres= in that order too. If two "
    "Types would alternate, leave the Types out.",
)
RULES.declare(
    "gpu-named-by-minor",
    "misbound",
    before=Since.GPUS_NAMED_BY_INDEX,
    reason="These releases tell a job the digits of File=, which CUDA and ROCm read as another GPU.",
    fix=f"Use links whose digits are the ordinals (slurm.device_paths: stable), or {_CONSTRAINED}.",
)
RULES.declare(
    "index-needs-constraint",
    "misbound",
    reason="Slurm has one index for all of a node's devices, and unconfined jobs read it as the ordinal of "
    "a whole card of their vendor.",
    fix=f"Set {_CONSTRAINED}.",
)
RULES.declare(
    "flags-wrong-vendor",
    "misbound",
    since="21.08",
    reason="Jobs do not get their vendor's variable, so unconfined ones all use the first GPU.",
    fix="Add the flag of the GPUs' vendor to Flags=.",
)
RULES.declare(
    "flags-both-vendors",
    "misbound",
    since="21.08",
    reason="HIP applies one variable after the other, so a job that is not given the first GPU can see none.",
    fix="Put Flags=amd_gpu_env on the GPUs' lines. gresgen does so unless slurm.flags is set.",
)
_UNORDERED = RULES.declare(
    "mixed-models-unordered",
    "misbound",
    reason="CUDA then counts the fastest model first. A job that can see several models gets another GPU than Slurm "
    "gave it.",
    fix=SET_TASK_PROLOG,
)
_UNLISTED = RULES.declare(
    "gpu-unlisted",
    "misbound",
    reason="Slurm confines only the devices that it lists. This one is open to every job, and takes a CUDA ordinal.",
    fix='List every GPU in gres.conf and in Gres=. To keep jobs off one, give it Cores="" (the withhold setting).',
)
RULES.declare(
    "withheld-gpu-offered",
    "misbound",
    reason="Slurm gives jobs a card that your settings keep from them.",
    fix='Give its line Cores="", as gresgen does, or take the card out of the withhold setting.',
)
RULES.declare(
    "cores-far",
    "misbound",
    reason="Jobs run on cores far from their GPU, and nothing fails.",
    fix="Put the cores of the GPU's own socket into Cores=. Use Slurm's core numbers, not Linux CPU numbers.",
)
RULES.declare(
    "topology-misbinds",
    "misbound",
    reason="Slurm gives a job any core of the sockets that Cores= touches, and counts those by the node line. "
    "Jobs run on cores far from their GPU, and nothing fails.",
    fix="Count sockets, cores and threads as slurmd -C does, and bring offline CPUs online; or leave Cores= out.",
)
RULES.declare(
    "types-crossed",
    "misbound",
    reason="A job that asks for the type gets another model, and nothing fails.",
    fix="Check which file is which card; gresgen show lists them. If the name is meant, give it in the types setting.",
)
RULES.declare(
    "mig-as-whole-gpu",
    "misbound",
    reason="Slurm hands out the card as one GPU, and CUDA can use only an instance of it.",
    fix="Use AutoDetect=nvml and list the instances in Gres=, or turn MIG off.",
)
RULES.declare(
    "mig-instance-wrong",
    "misbound",
    reason="A job gets no instance, or one of another size than it asked for.",
    fix="Use AutoDetect=nvml, or write the lines again for the instances that the card has now.",
)


def lint(node: SlurmNodeView, findings: Findings, names: Collection[str]) -> None:
    """Add the judge's mismatches. Every harm to a job has one for its cause, so lint need not follow the jobs."""
    # A host that is no Slurm node may keep its GPUs to itself.
    keeps_its_gpus = not node.gpus and node.hardware and "slurm" not in node.hardware.settings.targets
    for fault in failing(mismatches(binding_of(node)), Part.LINT):
        # A rule that needs no facts, such as cores-dropped, has had its say.
        rule = RULES.by_id.get(fault.rule or "")
        if rule and not (keeps_its_gpus and rule is _UNLISTED):
            findings.add(rule, _place(node, fault), clip(fault.text, 450), names)


def _place(node: SlurmNodeView, fault: BindingFault) -> SourceLocation:
    if fault.position is not None:
        place: SourceLocation = node.gpus[fault.position].place
        return place
    settings = node.slurm_conf.settings
    if fault.rule == _UNORDERED.id and (line := settings.get("taskprolog") or settings.get("grestypes")):
        return line.place
    return node.place
