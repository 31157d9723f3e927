"""A plan in words, folded by node."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from gresgen.cluster.changes import OfferChange
from gresgen.deploy.fleet_plan import FleetPlan
from gresgen.errors import printable
from gresgen.util.hostlist import fold

MAX_GROUPS = 50


def describe_plan(plan: FleetPlan, leave_out: Collection[str] = ()) -> str:
    """What changes for Slurm's users, and what would have on the nodes that are held back. Empty if nothing does."""
    changes = plan.slurm.changes if plan.slurm and plan.known.reports.keys() - plan.held.keys() else {}
    made = {name: each for name, each in changes.items() if name not in plan.held and name not in leave_out}
    held = {name: each for name, each in plan.held_changes.items() if each and name not in leave_out}
    lines = []
    for heading, of_nodes in (("What changes for Slurm's users:", made), ("Held back, so this does not change:", held)):
        if of_nodes:
            lines += [heading, *_folded(of_nodes)]
    moves = plan.slurm.topology.changes if plan.slurm and plan.host_plans else []
    if moves:
        more = [f"and {len(moves) - MAX_GROUPS} more"] if len(moves) > MAX_GROUPS else []
        lines += ["What changes in Slurm's blocks:", *(f"  {line}" for line in moves[:MAX_GROUPS] + more)]
    return "\n".join(map(printable, lines))


def describe_changes(changes: Mapping[str, list[OfferChange]]) -> str:
    return "\n".join(map(printable, ["What changes for Slurm's users:", *_folded(changes)])) if changes else ""


def by_cause(causes: Mapping[str, str]) -> list[str]:
    """One message for each cause, with its nodes."""
    nodes: defaultdict[str, list[str]] = defaultdict(list)
    for name, cause in sorted(causes.items()):
        nodes[cause].append(name)
    return [printable(f"{fold(names)}: {cause}") for cause, names in nodes.items()]


def _folded(changes: Mapping[str, list[OfferChange]]) -> list[str]:
    nodes: defaultdict[tuple[OfferChange, ...], list[str]] = defaultdict(list)
    for name in sorted(changes):
        nodes[tuple(changes[name])].append(name)
    groups = sorted(nodes.items(), key=lambda group: -len(group[1]))
    lines = []
    for of_group, names in groups[:MAX_GROUPS]:
        lines += [f"  {fold(names)}", *(f"    {change.kind}: {change.text}" for change in of_group)]
    if rest := [name for _, names in groups[MAX_GROUPS:] for name in names]:
        kinds = {change.kind: None for of_group, _ in groups[MAX_GROUPS:] for change in of_group}
        lines += [f"  {fold(rest)}", f"    other changes, of these kinds: {', '.join(kinds)}"]
    return lines
