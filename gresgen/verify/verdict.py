"""One node's verdict, and the notes that explain it."""

import itertools
import os

from gresgen.common.faults import FAILS_ON, Part, Scope
from gresgen.common.order_scripts import ORDER_VARIABLE, has_mixed_models
from gresgen.errors import printable
from gresgen.facts.schema import Facts
from gresgen.verify.evidence import NodeEvidence
from gresgen.verify.judge import NodeJudge
from gresgen.verify.report import NodeReport, Verdict

# The scope of the fault that each check finds.
SCOPES = {
    "card": Scope.NUMBERS,
    "type": Scope.JOBS,
    "alone": Scope.JOBS,
    "cores": Scope.JOBS,
    "confined": Scope.JOBS,
    "whole_node": Scope.NUMBERS,
}


def node_report(found: NodeEvidence, stored: Facts | None) -> NodeReport:
    notes = [*filter(None, [found.unavailable]), *dict.fromkeys(found.problems)]
    if not (found.single_jobs or found.whole_job):
        return NodeReport(node=found.node.name, verdict="not checked", notes=list(map(printable, notes)))
    judge = NodeJudge(found)
    gpus = [judge.report(binding) for binding in judge.bindings]
    counted = [name for name, scope in SCOPES.items() if scope in FAILS_ON[Part.VERIFY]]
    outcomes = {getattr(gpu.checks, name).outcome for gpu in gpus for name in counted}
    verdict: Verdict = "right"
    if "wrong" in outcomes:
        verdict = "wrong"
    elif found.unavailable or "right" not in outcomes:
        verdict = "not checked"
    elif "not checked" in outcomes or found.problems:
        verdict = "partly checked"
    notes += [
        *_file_notes(found, judge),
        *_pair_notes(found, judge),
        *_order_notes(found),
        *_facts_notes(found, stored),
    ]
    return NodeReport(node=found.node.name, verdict=verdict, notes=list(map(printable, notes)), gpus=gpus)


def _file_notes(found: NodeEvidence, judge: NodeJudge) -> list[str]:
    if any(binding.in_file not in (None, binding.meant) for binding in judge.bindings):
        return ["slurmd confines jobs to other cards than gres.conf names now. Restart slurmd, and verify again."]
    if found.gres_conf_is_newer:
        return ["gres.conf is newer than slurmd, so jobs may follow the old file. Restart slurmd, and verify again."]
    return []


def _pair_notes(found: NodeEvidence, judge: NodeJudge) -> list[str]:
    """Say whether the job for two got the best linked GPUs of their socket and Type."""
    if not found.pair:
        return []
    got, wiring = found.pair
    types = {binding.index: binding.type for binding in judge.bindings}
    near = [gpu for gpus in wiring.sockets if got[0] in gpus for gpu in gpus if types[gpu] == types[got[0]]]
    best = max([got, *itertools.combinations(near, 2)], key=wiring.links_among)
    said = f"a job for two GPUs got {wiring.describe(got)}"
    if best == got:
        return [f"{said}, and no pair beside them has more."]
    return [
        f"{said} and not {wiring.describe(best)}, so such jobs are slower than they need be. "
        "gresgen lint with --facts says whether another Links= helps."
    ]


def _order_notes(found: NodeEvidence) -> list[str]:
    """Say where CUDA_DEVICE_ORDER comes from, on a node whose mixed models need it."""
    job = found.whole_job or found.single_jobs[0]
    if not (found.hardware and has_mixed_models(found.hardware.hardware.gpus)):
        return []
    if job.tasks[0].environment.get(ORDER_VARIABLE) != "PCI_BUS_ID":
        return [
            f"the node mixes models, and CUDA counts the fastest first. Give all jobs {ORDER_VARIABLE}=PCI_BUS_ID "
            "through a TaskProlog, at the same restart as lines in PCI order."
        ]
    if ORDER_VARIABLE in os.environ:
        return [f"these jobs got {ORDER_VARIABLE} from your shell, and other jobs may not. Unset it, and verify again."]
    return []


def _facts_notes(found: NodeEvidence, stored: Facts | None) -> list[str]:
    if not (stored and found.hardware):
        return []
    then, now = ({(gpu.pci, gpu.minor) for gpu in facts.gpus} for facts in (stored, found.hardware.facts))
    return [] if then == now else ["the node's facts are out of date, so the verdict goes by the cards that jobs saw"]
