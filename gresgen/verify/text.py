"""The report as text: a table for each node, and what was not right."""

from collections import Counter, defaultdict

from click import style
from msgspec.structs import asdict

from gresgen.common.number_list import format_list
from gresgen.show.tables import Cell, Table
from gresgen.show.terminal import table_lines
from gresgen.util.hostlist import fold
from gresgen.verify.report import Checks, GpuReport, NodeReport, VerifyReport

HEADERS = ["GPU", "Type", "Slurm meant", "Job got", "CPUs", *(n.replace("_", " ") for n in Checks.__struct_fields__)]
CELLS = {"right": Cell("ok"), "wrong": Cell("WRONG", True), "not checked": Cell("?", True), "does not apply": Cell("-")}
COLOURS = {"right": "green", "wrong": "red", "partly checked": "yellow", "not checked": "yellow"}
# What a failed check means for the jobs of the cluster's users.
EFFECTS = {
    "card": "Jobs run on another card than the one that Slurm gave them.",
    "type": "Jobs get another kind of card than they ask for.",
    "alone": "Two jobs can run on the same card.",
    "cores": "Jobs run on cores that are far from their GPU.",
    "confined": "Jobs are not confined to their own GPUs.",
    "whole_node": "Jobs with several GPUs number them differently from Slurm.",
}


def as_text(report: VerifyReport) -> str:
    counts: Counter[str] = Counter(node.verdict for node in report.nodes)
    summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in COLOURS if verdict in counts)
    lines = [line for node in report.nodes for line in _node(node)]
    return "\n".join([*lines, f"Nodes: {summary}.", *_advice(report), ""])


def _advice(report: VerifyReport) -> list[str]:
    checks = (pair for node in report.nodes for gpu in node.gpus for pair in asdict(gpu.checks).items())
    failed = {name for name, check in checks if check.outcome == "wrong"}
    lines = [effect for name, effect in EFFECTS.items() if name in failed]
    if failed:
        lines.append("To find the lines at fault, run the playbook gresgen.gpu.audit. It changes nothing.")
    if unproven := fold(node.node for node in report.nodes if node.verdict in ("partly checked", "not checked")):
        lines.append(f"Jobs on {unproven} may still be bound wrongly. Remove the cause above, and verify again.")
    return lines


def _node(node: NodeReport) -> list[str]:
    lines = [f"{style(node.node, bold=True)}: {style(node.verdict, bold=True, fg=COLOURS[node.verdict])}"]
    if node.gpus:
        lines += table_lines(Table("", HEADERS, [_row(gpu) for gpu in node.gpus]))
    indices: defaultdict[str, set[int]] = defaultdict(set)
    for gpu in node.gpus:
        for check in asdict(gpu.checks).values():
            if check.detail:
                indices[check.detail].add(gpu.index)
    lines += [f"  GPU {format_list(numbers)}: {detail}" for detail, numbers in indices.items()]
    lines += [f"  Note: {note}" for note in node.notes]
    if node.same_kind:
        lines.append(f"  These nodes are of the same kind, and were not checked: {node.same_kind}")
    return [*lines, ""]


def _row(gpu: GpuReport) -> list[Cell]:
    facts = [Cell(text or "-") for text in (str(gpu.index), gpu.type, gpu.meant, gpu.got, gpu.cpus)]
    return facts + [CELLS[check.outcome] for check in asdict(gpu.checks).values()]
