"""A plan's changes, holds and advice in words, folded by node."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from gresgen.errors import printable
from gresgen.holds import Hold
from gresgen.lint.findings import Finding
from gresgen.plan.causes import InstallCause
from gresgen.plan.kinds import Change
from gresgen.util.hostlist import fold

MAX_GROUPS = 50
# How many errors or losses one hold names.
MAX_SHOWN = 5
ADOPT_FINDS_SETTINGS = "The playbook gresgen.gpu.adopt works out such settings from your files"
ADVICE = {
    "drain": (
        "their GPU lines change, so after a restart Slurm could give a GPU that is in use to a second job, or end "
        "a running job. Drain them and wait until they are idle before the restart. A later run does not repeat this"
    ),
    "restart": (
        "their scheduler files change, and nothing was restarted. For the change to reach jobs, restart the "
        "scheduler's daemons when it suits you, the controller's first"
    ),
    "reboot": "reboot them once they are idle. Until then, jobs run with the driver's old options",
    "stale": "their scheduler files are now stale, because the other hosts have newer ones. Run the play on them too",
}


def describe_holds(holds: Sequence[Hold]) -> str:
    """All of one node's causes. That it waits for a later batch is said only if nothing else stands in its way."""
    lasting = [hold for hold in holds if hold.cause is not InstallCause.LATER_BATCH] or holds
    *first, last = dict.fromkeys(hold.describe() for hold in lasting)
    return printable(". There is another cause: ".join([*(text.removesuffix(".") for text in first), last]))


def nodes_by_code(holds: Mapping[str, Sequence[Hold]]) -> dict[str, str]:
    """A host list for each code."""
    nodes: defaultdict[str, list[str]] = defaultdict(list)
    for name, of_node in holds.items():
        for hold in of_node:
            nodes[hold.cause.code].append(name)
    return {code: fold(names) for code, names in sorted(nodes.items())}


def describe_errors(errors: list[Finding], with_nodes: bool = True) -> str:
    return " ".join(error.describe(with_nodes=with_nodes) for error in errors[:MAX_SHOWN])


def once_for_all_nodes(texts: Iterable[tuple[str, str]]) -> list[str]:
    """Turn pairs of a node and a text into one message for each text. An empty name stands for no node."""
    nodes: defaultdict[str, list[str]] = defaultdict(list)
    for name, text in texts:
        nodes[text].append(name)
    return [printable(f"{fold(filter(None, names))}: {text}" if any(names) else text) for text, names in nodes.items()]


def describe_changes(changes: Mapping[str, Sequence[Change]], heading: str = "What changes for Slurm's users:") -> str:
    """Empty if nothing changes."""
    nodes: defaultdict[tuple[Change, ...], list[str]] = defaultdict(list)
    for name in sorted(changes):
        if changes[name]:
            nodes[tuple(changes[name])].append(name)
    groups = sorted(nodes.items(), key=lambda group: -len(group[1]))
    lines = []
    for of_group, names in groups[:MAX_GROUPS]:
        lines += [f"  {fold(names)}", *(f"    {change.kind}: {change.text}" for change in of_group)]
    if rest := [name for _, names in groups[MAX_GROUPS:] for name in names]:
        kinds = {str(change.kind): None for of_group, _ in groups[MAX_GROUPS:] for change in of_group}
        lines += [f"  {fold(rest)}", f"    other changes, of these kinds: {', '.join(kinds)}"]
    return "\n".join(map(printable, [heading, *lines])) if lines else ""
