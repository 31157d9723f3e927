"""What adopt tells the admin."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from gresgen.adopt.choices import CORES, NODE_LINES
from gresgen.adopt.decision import Decision
from gresgen.adopt.patch import Patch
from gresgen.cluster import cuda_order
from gresgen.errors import printable
from gresgen.util.hostlist import fold


def about_existing_settings(source: str, lacking: str) -> str:
    """What to say in front of the entries that existing settings are `lacking`."""
    if not lacking:
        return f"{source} exists, so it stays. It lacks nothing."
    return f"{source} exists, so it stays. Add these entries at the end of its lists of the same names:"


def advice(
    decisions: Sequence[Decision],
    not_gpu_nodes: Collection[str],
    uncollected: Collection[str],
    gres_patch: Patch | None,
    move_patch: Patch | None,
) -> str:
    nodes_of: defaultdict[str, list[str]] = defaultdict(list)
    for decision in decisions:
        for note in _notes(decision):
            nodes_of[note] += decision.nodes.names
    nodes_of["no node line gives Slurm their GPUs, so gresgen leaves them as they are."] += not_gpu_nodes
    nodes_of["they have no facts yet, so they keep their lines."] += uncollected
    blocks = [printable(f"{fold(names)}: {note}") for note, names in nodes_of.items() if names]
    if gres_patch:
        names = (
            name for each in decisions if each.outcome == "kept" and each.trial.new_gres for name in each.nodes.names
        )
        blocks.append(
            f"\n{fold(names)}: their Gres= must list every card, with the Types in PCI order. gresgen.gpu.site holds "
            "them back until it does. Make this edit in every copy of the file, then run the play, and only then "
            f"restart Slurm:\n\n{_shown(gres_patch)}"
        )
    if move_patch:
        blocks.append(
            "\nTo move the node lines, first run gresgen.gpu.site on every host that has a slurm.conf, until it holds "
            "no node back. Then make this edit in every copy of the file, and restart Slurm:"
            f"\n\n{_shown(move_patch)}"
        )
    return "\n".join(blocks)


def on_prolog(decisions: Sequence[Decision], ours: str, sites_prolog: str) -> str:
    needing = (each for each in decisions if each.outcome == "kept" and each.trial.needs_prolog)
    names = fold(name for each in needing for name in each.nodes.names)
    return names and f"{names}: {cuda_order.WHY_PROLOG_IS_NEEDED}. {cuda_order.how_to_name_prolog(ours, sites_prolog)}."


def _notes(decision: Decision) -> Iterator[str]:
    trial = decision.trial
    if decision.outcome == "left alone":
        yield f"they work, and keep their own lines, because gresgen cannot write the same: {decision.cause}."
    elif decision.outcome == "held":
        yield (
            "their lines do not fit the hardware as gresgen orders it, and cannot be mended without a loss, so "
            f"gresgen.gpu.site holds them back: {decision.cause}."
        )
        yield from (f"{warning}." for warning in trial.warnings)
    else:
        if CORES in decision.choices and not decision.choices[CORES].value and not decision.nodes.node.detector:
            yield (
                "they get no Cores=, so their jobs may run on cores far from their GPU. In the settings, the comment "
                "above `cores: false` says why, and how to change that."
            )
        if NODE_LINES in decision.choices and not decision.choices[NODE_LINES].suits_fleet:
            yield decision.choices[NODE_LINES].why


def _shown(patch: Patch) -> str:
    """A command to paste. Only tabs and line ends pass unescaped, since the text is the site's."""
    diff = "".join(char if char in "\t\n" else printable(char) for char in patch.diff.replace("\r\n", "\\r\n"))
    if "\r\n" in patch.diff:
        # Neither Ansible's display nor a terminal passes a CR on, so the text spells it out and sed puts it back.
        return f"sed 's/\\\\r$/\\r/' <<'END' | {patch.command}\n{diff}END"
    return f"{patch.command} <<'END'\n{diff}END"
