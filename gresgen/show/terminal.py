"""Views as lines of text, with colours that a pipe does not get."""

from click import style

from gresgen.show.tables import Cell, Table
from gresgen.show.views import ClassView, FleetView, Lines, NodeView


def node_text(view: NodeView) -> str:
    lines = _class(view.summary, view.summary.hostlist)
    for table in view.tables:
        lines += ["", style(table.title, bold=True), *table_lines(table)]
    if view.bindings:
        lines += ["", style("For a job that has the whole node", bold=True), *_labelled(view.bindings)]
    return "\n".join(lines) + "\n"


def fleet_text(view: FleetView) -> str:
    lines = [style(view.headline, bold=True)]
    for each in view.classes:
        lines += ["", *_class(each, f"{each.hostlist} ({each.size})")]
    if view.omitted:
        lines += ["", view.omitted]
    if view.racks:
        lines += ["", style("NVLink racks", bold=True), *_labelled(view.racks), *filter(None, [view.racks_hint])]
    lines += ["", style(view.conclusion, bold=True, fg="yellow" if view.outliers else "green")]
    lines += [f"  {style(nodes, bold=True)}: {text}" for nodes, text in view.outliers]
    return "\n".join(lines) + "\n"


def _class(view: ClassView, name: str) -> list[str]:
    return [f"{style(name, bold=True, fg='yellow' if view.odd else 'cyan')}: {view.gpus}", *_labelled(view.lines)]


def _labelled(lines: Lines) -> list[str]:
    width = max(len(label) for label, _ in lines)
    return [f"  {style(label.ljust(width), dim=True)}  {text}" for label, text in lines]


def table_lines(table: Table) -> list[str]:
    """Lay out a table. It is never wrapped or cut, so that each GPU stays one line for grep."""
    rows = [[Cell(header) for header in table.headers], *table.rows]
    widths = [max(len(cell.text) for cell in column) for column in zip(*rows, strict=True)]
    header, *body = (
        "".join(f"  {_cell(cell)}{' ' * (width - len(cell.text))}" for cell, width in zip(row, widths, strict=True))
        for row in rows
    )
    note = [style(f"  {table.note}", dim=True)] if table.note else []
    return [style(header.rstrip(), dim=True), *map(str.rstrip, body), *note]


def _cell(cell: Cell) -> str:
    return style(cell.text, fg="yellow", bold=True) if cell.marked else cell.text
