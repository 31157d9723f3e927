"""Decide whether nodes.conf may name our task prolog. Slurm takes only one, and a missing one fails every job."""

from collections.abc import Collection

from msgspec import Struct

from gresgen.errors import printable
from gresgen.formats.slurm import Statement
from gresgen.plan.install.slurm_texts import SlurmTexts
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.wording import MAX_SHOWN
from gresgen.targets.slurm.task_prolog import PROLOG
from gresgen.util.hostlist import fold

_UNSET = "jobs that do not inherit CUDA_DEVICE_ORDER=PCI_BUS_ID from a login shell may count GPUs in another order"
_NONE, _NONE_YET = f"Slurm has no TaskProlog, so {_UNSET}", f"Slurm has no TaskProlog yet, so {_UNSET}"


class PrologChoice(Struct, frozen=True):
    is_named: bool = False
    # What the admin must do so that jobs get the variable.
    advice: str | None = None


def choose_prolog(
    known: KnownFleet, texts: SlurmTexts, with_prolog: Collection[str], may_rely_on_cudas_order: Collection[str]
) -> PrologChoice:
    """The nodes that `may_rely_on_cudas_order` keep lines of the site's, which may be right only without the prolog."""
    reference = known.reference
    if not reference.has_slurm_conf:
        return PrologChoice()
    if line := _sites_line(known):
        return PrologChoice(advice=_advice_on_sites_prolog(known, line))
    harmed = () if reference.task_prolog == PROLOG else may_rely_on_cudas_order
    not_yourself = f"Do not add one yourself while {_why_harmed(harmed)}" if harmed else ""
    if known.spank_plugins:
        why = why_plugins_forbid_prolog(known.spank_plugins)
        step = f"If yours starts none, and every node has {PROLOG}, add to slurm.conf: TaskProlog={PROLOG}"
        return PrologChoice(advice=f"{_NONE}. The play adds none, because {why}. {not_yourself or step}")
    conf = texts.applied_to(reference, None).slurm_conf
    if lacking := conf.line_of.keys() - set(with_prolog):
        advice = (
            f"{_NONE_YET}. The prolog {PROLOG} mends that, but Slurm may use it only once every node has it. It is "
            f"not known to be on {fold(lacking)}. Run the play on them"
        )
        return PrologChoice(
            advice=f"{advice}. {not_yourself}" if harmed else f"{advice}, or put the file into their image"
        )
    if harmed:
        advice = f"{_NONE_YET}. The play adds none while {_why_harmed(harmed)}"
        return PrologChoice(advice=f"{advice}. Once those lines are gresgen's, the play adds it")
    if not conf.lists_all_nodes() or any(line.spec.cloud for line in conf.node_lines):
        advice = (
            f"{_NONE}. The script {PROLOG} mends that, but jobs fail where it is missing. Make sure that nodes which "
            f"join later or boot from an image have it too. Then add to slurm.conf: TaskProlog={PROLOG}"
        )
        return PrologChoice(advice=advice)
    if reference.includes_nodes_conf:
        return PrologChoice(is_named=True)
    advice = (
        f"{_NONE}. After this play, every node has the script that mends that. Unless a host fails, add to "
        f"slurm.conf: TaskProlog={PROLOG}"
    )
    return PrologChoice(advice=advice)


def sites_prolog(known: KnownFleet) -> str | None:
    """The script of the site's own that is Slurm's TaskProlog."""
    line = _sites_line(known)
    return line.value if line and line.value != PROLOG else None


def _sites_line(known: KnownFleet) -> Statement | None:
    for copy in dict.fromkeys([known.reference, *known.hosts_by_copy]):
        for line in copy.slurm_conf.lines_with("taskprolog"):
            if copy.is_foreign(line.place.source.path):
                return line
    return None


def why_plugins_forbid_prolog(plugins: list[str]) -> str:
    return printable(
        f"Slurm loads the SPANK plugin {', '.join(plugins[:MAX_SHOWN])}. A plugin that starts containers, such as "
        "pyxis, looks for the prolog inside the container, and the job fails"
    )


def _why_harmed(nodes: Collection[str]) -> str:
    return f"{fold(nodes)} keeps your lines, because jobs on a node with mixed models could then get another card"


def _advice_on_sites_prolog(known: KnownFleet, line: Statement) -> str | None:
    if known.prolog_sets_order(None, line.value):
        return None
    return printable(
        f"{line.place}: your TaskProlog stays, and it does not set the order, so {_UNSET}. To change that, set "
        f"slurm.task_prolog: {line.value}, and run the play on every node until it holds none back. Then change that "
        f"line of slurm.conf to: TaskProlog={PROLOG}"
    )
