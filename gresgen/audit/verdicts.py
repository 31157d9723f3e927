"""Give one class of equal nodes its verdict, from lint's findings and from what happens to its jobs."""

from collections.abc import Collection

from msgspec.structs import replace

from gresgen.audit import jobs
from gresgen.audit.report import AuditFinding, Judgement
from gresgen.cluster.node import SlurmNodeView
from gresgen.lint.findings import Finding, Findings
from gresgen.lint.rules import hardware
from gresgen.lint.slurm import lint_node
from gresgen.present.describe import counted

# Lint takes these for errors wherever they hold. Whether jobs suffer depends on the GPU that each one runs on.
_DEPENDS_ON_JOBS = ("gpu-order", "gpu-named-by-minor", "gpu-unlisted", "cores-far", "topology-misbinds")
_DEPENDS_ON_ORDER = (*_DEPENDS_ON_JOBS, "types-crossed", "links-wrong")
_ORDER_UNKNOWN = (
    "It has GPUs of several models, and nothing gives all jobs CUDA_DEVICE_ORDER. CUDA then counts the fastest model "
    "first. So whether a job gets the right card depends on which model is faster, and the files do not tell that. "
    "Run `gresgen verify`, which settles it with real jobs."
)
_CONFINED = (
    "Slurm counts the GPUs in another order than the hardware, and that is harmless: each job is confined to its own "
    "GPUs, and their cores and Types are right. Only SLURM_JOB_GPUS, and the numbers that a Prolog or Epilog gets, "
    "are not those of nvidia-smi."
)
_UNCONFINED = (
    "The device files are not those of the GPUs that jobs run on, and that is harmless while jobs are not confined: "
    "each job has a GPU to itself, and nothing that gres.conf says of it is wrong."
)
_UNLISTED = "Slurm does not list every GPU, and that is harmless to its jobs: each runs on the GPU that it is given."
_TASKS = (
    "In a job with several GPUs, --gpu-bind gives a task a GPU far from its cores, because Slurm counts them in "
    "another order than the hardware. Jobs with one GPU are bound rightly."
)


def judge_class(node: SlurmNodeView, ignored: Collection[str], order_is_known: bool) -> Judgement:
    """`order_is_known` is false where a job's card depends on which model CUDA takes to be the fastest."""
    findings = Findings(ignored)
    lint_node(node, [], findings)
    found = findings.listed()
    if stopped := judge_daemons(found):
        return stopped
    if not node.gpus and not node.configured_count("gpu"):
        warnings = (replace(AuditFinding.from_lint(each), severity="warning") for each in found)
        return Judgement("no-gpus", "Slurm gives no job a GPU here.", _first_of_each_rule(list(warnings)))
    assert node.hardware, "only nodes with facts are judged"
    if not order_is_known:
        return _judge_without_order(found)
    return _judge_binding(hardware.Comparison(node, node.hardware), found)


def judge_daemons(found: list[Finding]) -> Judgement | None:
    """The judgement of a node that gets no jobs at all under these findings."""
    for effect, summary in (
        ("fatal", "A Slurm daemon exits when it next reads these files."),
        ("drained", "The controller drains the node when it next registers."),
    ):
        if causes := [AuditFinding.from_lint(each) for each in found if each.rule.effect == effect]:
            return Judgement("broken", summary, _first_of_each_rule(causes))
    return None


def _judge_without_order(found: list[Finding]) -> Judgement:
    """Leave out what holds only for jobs that count by PCI address. Mending that alone could break the node."""
    listed = _first_of_each_rule(
        [AuditFinding.from_lint(each) for each in found if each.rule.id not in _DEPENDS_ON_ORDER]
    )
    if error := next((each for each in listed if each.severity == "error"), None):
        return Judgement("misbound", error.reason, listed)
    return Judgement("unknown", _ORDER_UNKNOWN, listed)


def _judge_binding(comparison: hardware.Comparison, found: list[Finding]) -> Judgement:
    errors = {each.rule.id for each in found if each.rule.severity == "error"}
    if jobs.can_follow_jobs(comparison):
        harm, excused = _describe_harm(comparison), errors.intersection(_DEPENDS_ON_JOBS)
    else:
        harm, excused = None, set() if comparison.is_unconfined else errors & {"gpu-order"}
    if not harm and "gpu-order" in errors and jobs.tasks_get_other_gpus(comparison):
        harm = _TASKS
    listed = _first_of_each_rule([AuditFinding.from_lint(each) for each in found])
    if harm:
        return Judgement("misbound", harm, listed)
    listed = tuple(replace(each, severity="warning") if each.rule in excused else each for each in listed)
    if errors - excused:
        return Judgement("misbound", next(each.reason for each in listed if each.severity == "error"), listed)
    if not comparison.is_complete:
        return Judgement("unknown", "The hardware does not tell which GPU each of Slurm's is.", listed)
    if excused:
        # Lint says that jobs suffer, and here they do not. One of its fixes without the other would make them.
        others = tuple(replace(each, reason="", fix="") if each.rule in excused else each for each in listed)
        return Judgement("harmless", _why_harmless(comparison, excused) + _note_on_cores(comparison), others)
    return Judgement("right", f"Each job runs on the GPU that it is given.{_note_on_cores(comparison)}", listed)


def _describe_harm(comparison: hardware.Comparison) -> str | None:
    each_job = jobs.one_job_for_each_gpu(comparison)
    harmed = [sentence for _, sentence in jobs.harm_to_jobs(comparison, each_job)]
    if not harmed:
        return None
    return f"{harmed[0]} This goes wrong for {len(harmed)} of {counted(len(each_job), 'GPU')}."


def _why_harmless(comparison: hardware.Comparison, excused: set[str]) -> str:
    if excused == {"gpu-unlisted"}:
        return _UNLISTED
    if not comparison.is_unconfined:
        return _CONFINED
    return _UNCONFINED + (" ConstrainDevices=yes would bind them wrongly." if "cores-far" in excused else "")


def _note_on_cores(comparison: hardware.Comparison) -> str:
    has_cores = any(record.cores for record, _ in comparison.pairs)
    if has_cores or len({gpu.cpus for _, gpu in comparison.pairs}) < 2:
        return ""
    return " There is no Cores=, so a job's cores may be far from its GPU."


def _first_of_each_rule(findings: list[AuditFinding]) -> tuple[AuditFinding, ...]:
    """Keep one finding of each rule, errors first. gresgen lint lists them all."""
    first: dict[str, AuditFinding] = {}
    for finding in findings:
        first.setdefault(finding.rule, finding)
    return tuple(sorted(first.values(), key=lambda finding: finding.severity))
