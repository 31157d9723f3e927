"""The report as text: a table for each node, and what was not right."""

from collections import Counter, defaultdict

from click import style
from msgspec.structs import asdict

from gresgen.common.number_list import format_list
from gresgen.show.tables import Cell, Table
from gresgen.show.terminal import table_lines
from gresgen.verify.report import Checks, GpuReport, NodeReport, VerifyReport

HEADERS = ["GPU", "Type", "Slurm meant", "Job got", "CPUs", *(n.replace("_", " ") for n in Checks.__struct_fields__)]
CELLS = {"right": Cell("ok"), "wrong": Cell("WRONG", True), "not checked": Cell("?", True), "does not apply": Cell("-")}
COLOURS = {"right": "green", "wrong": "red", "partly checked": "yellow", "not checked": "yellow"}


def as_text(report: VerifyReport) -> str:
    counts: Counter[str] = Counter(node.verdict for node in report.nodes)
    summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in COLOURS if verdict in counts)
    return "\n".join([*(line for node in report.nodes for line in _node(node)), f"Nodes: {summary}.", ""])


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
        lines.append(f"  Of the same kind, and not checked: {node.same_kind}")
    return [*lines, ""]


def _row(gpu: GpuReport) -> list[Cell]:
    facts = [Cell(text or "-") for text in (str(gpu.index), gpu.type, gpu.meant, gpu.got, gpu.cpus)]
    return facts + [CELLS[check.outcome] for check in asdict(gpu.checks).values()]
