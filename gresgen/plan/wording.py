"""A plan's changes, holds and advice in words, folded by node."""

import re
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
# In a text, this stands for all the nodes that the text is printed for.
THESE_NODES = "{these nodes}"
_END_OF_SENTENCE = re.compile(r"(?<=\.) (?=[A-Z`/])|(?<=\]) (?=[A-Z/])")
ADVICE = {
    "drain": (
        "their GPU lines change, so a restart could give a GPU that is in use to a second job, or end a running job. "
        "Wait until they are idle"
    ),
    "restart": (
        "their scheduler files change, and nothing was restarted. For the change to reach jobs, restart the "
        "scheduler's daemons when it suits you, the controller's first. Under Slurm, restart slurmctld last too"
    ),
    "reboot": "reboot them once they are idle. Until then, jobs run with the driver's old options",
    "stale": "their scheduler files are now stale, because the other hosts have newer ones. Run the play on them too",
}
# In place of those, under `slurm.gres_conf: site`.
FOR_TOOL = {
    "drain": (
        "your tool now gets other GPU lines for them. Writing those under running jobs could give a GPU that is in use "
        "to a second job. Keep them drained until the tool has run and slurmd has restarted"
    ),
    "restart": (
        "their new lines are ready for your tool, and nothing was restarted. Run the tool, and see that it restarts "
        "slurmctld, slurmd, and slurmctld again"
    ),
}
REBOOT_TO_SPLIT = (
    "their cards lack their mig_layout, so jobs cannot run there yet. Reboot them and run the play again, or run "
    "gresgen.gpu.rollout"
)


def describe_holds(holds: Sequence[Hold]) -> str:
    """All of one node's causes, on one line."""
    *first, last = dict.fromkeys(hold.describe() for hold in _lasting(holds))
    return printable(". There is another cause: ".join([*(text.removesuffix(".") for text in first), last]))


def _lasting(holds: Sequence[Hold]) -> Sequence[Hold]:
    """That a node waits for a later batch is said only if nothing else stands in its way."""
    return [hold for hold in holds if hold.cause is not InstallCause.LATER_BATCH] or holds


def point_to_refusals(name: str, holds: Sequence[Hold]) -> str:
    """What a held host's task fails with. Ansible prints it for each host, so describe_refusals() has the cause."""
    codes = ", ".join(dict.fromkeys(hold.cause.code for hold in _lasting(holds)))
    return f"{name} is held back ({codes}). The plan above says why"


def describe_refusals(holds: Mapping[str, Sequence[Hold]], heading: str = "Held back") -> str:
    """Each cause once, for all of its nodes. An empty name stands for no node."""
    texts: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name in sorted(holds):
        for hold in _lasting(holds[name]):
            texts[hold.cause.code][hold.words()].add(name)
    return "\n".join(_paragraph(f"{heading} ({code})", nodes_by_text) for code, nodes_by_text in texts.items())


def describe_danger(nodes: Iterable[str], text: str) -> str:
    """A warning that jobs are harmed unless these nodes are drained."""
    return _paragraph("DRAIN BEFORE ANY RESTART OR RECONFIGURE", {text: set(nodes)})


def _paragraph(heading: str, nodes_by_text: Mapping[str, set[str]]) -> str:
    """A line for each sentence of the texts. One that holds for only some of the nodes starts with their names."""
    nodes: defaultdict[str, set[str]] = defaultdict(set)
    position: defaultdict[str, int] = defaultdict(int)
    for text, names in nodes_by_text.items():
        for number, sentence in enumerate(_END_OF_SENTENCE.split(text)):
            bare = sentence.removesuffix(".")
            nodes[bare] |= names
            position[bare] = max(position[bare], number)
    everyone = set().union(*nodes_by_text.values())
    of_some = [sentence for sentence, names in nodes.items() if len(names) < len(everyone)]
    left_out = set(of_some[MAX_GROUPS:])
    lines = [f"{heading}: {fold(filter(None, everyone))}".rstrip()]
    for sentence in sorted((each for each in nodes if each not in left_out), key=position.__getitem__):
        listed = fold(filter(None, nodes[sentence]))
        whose = f"{listed}: " if listed and len(nodes[sentence]) < len(everyone) else ""
        lines.append(f"  {whose}{_with_full_stop(sentence.replace(THESE_NODES, listed))}")
    if left_out:
        rest = fold(name for sentence in left_out for name in nodes[sentence] if name)
        lines.append(f"  {rest}: there is more to say of these. Run the play on fewer nodes to see it.")
    return "\n".join(map(printable, lines))


def _with_full_stop(sentence: str) -> str:
    """A flag or a line of Slurm's gets none, since it would be copied too."""
    return sentence if "=" in sentence.rpartition(" ")[2] else f"{sentence}."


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
    listed = ((fold(filter(None, names)), text) for text, names in nodes.items())
    return [printable(f"{names}: {text.replace(THESE_NODES, names)}" if names else text) for names, text in listed]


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
