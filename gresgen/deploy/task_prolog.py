"""Decide whether nodes.conf may name our task prolog. Slurm takes only one, and a missing one fails every job."""

from collections.abc import Collection

from msgspec import Struct

from gresgen.deploy.slurm_site import SlurmSite
from gresgen.deploy.slurm_texts import SlurmTexts
from gresgen.errors import printable
from gresgen.formats.slurm import Statement
from gresgen.targets.slurm.task_prolog import PROLOG
from gresgen.util.hostlist import fold

MAX_SHOWN = 5
_UNSET = "jobs that do not inherit CUDA_DEVICE_ORDER=PCI_BUS_ID from a login shell may count GPUs in another order"


class PrologChoice(Struct, frozen=True):
    is_named: bool = False
    # What the admin must do so that jobs get the variable.
    advice: str | None = None


def choose_prolog(
    site: SlurmSite, texts: SlurmTexts, hosts_with_prolog: Collection[str], at_risk: Collection[str]
) -> PrologChoice:
    """`at_risk` are the nodes that keep lines of the site's, which may be right only without the variable."""
    reference = site.reference
    if not reference.has_slurm_conf:
        return PrologChoice()
    if line := _sites_line(site):
        return PrologChoice(advice=_advice_on_sites_prolog(site, line))
    changes_cards = bool(at_risk) and reference.installed.slurm_conf.value("taskprolog") != PROLOG
    if site.spank_plugins:
        advice = (
            f"Slurm has no TaskProlog, so {_UNSET}. The play adds none, because {why_plugins_forbid_prolog(site)}. "
        )
        if changes_cards:
            return PrologChoice(advice=f"{advice}Do not add one yourself while {_why_at_risk(at_risk)}")
        step = f"If yours starts none, and every node has {PROLOG}, add to slurm.conf: TaskProlog={PROLOG}"
        return PrologChoice(advice=advice + step)
    conf = reference.view(None, texts.for_copy(reference)).slurm_conf
    if lacking := conf.line_of.keys() - set(hosts_with_prolog):
        advice = (
            f"Slurm has no TaskProlog yet, so {_UNSET}. The prolog {PROLOG} mends that, but Slurm may use it only once "
            f"every node has it. It is not known to be on {fold(lacking)}. Run the play on them"
        )
        if changes_cards:
            return PrologChoice(advice=f"{advice}. Do not add one yourself while {_why_at_risk(at_risk)}")
        return PrologChoice(advice=f"{advice}, or put the file into their image")
    if changes_cards:
        advice = (
            f"Slurm has no TaskProlog yet, so {_UNSET}. The play adds none while {_why_at_risk(at_risk)}. Once those "
            "lines are gresgen's, the play adds it"
        )
        return PrologChoice(advice=advice)
    if not conf.lists_all_nodes() or any(line.spec.cloud for line in conf.node_lines):
        advice = (
            f"Slurm has no TaskProlog, so {_UNSET}. The script {PROLOG} mends that, but jobs fail where it is missing. "
            f"Make sure that nodes which join later or boot from an image have it too. Then add to slurm.conf: "
            f"TaskProlog={PROLOG}"
        )
        return PrologChoice(advice=advice)
    if reference.includes_nodes_conf:
        return PrologChoice(is_named=True)
    advice = (
        f"Slurm has no TaskProlog, so {_UNSET}. After this play, every node has the script that mends that. Unless a "
        f"host fails, add to slurm.conf: TaskProlog={PROLOG}"
    )
    return PrologChoice(advice=advice)


def sites_prolog(site: SlurmSite) -> str | None:
    """The script of the site's own that is Slurm's TaskProlog."""
    line = _sites_line(site)
    return line.value if line and line.value != PROLOG else None


def _sites_line(site: SlurmSite) -> Statement | None:
    for copy in dict.fromkeys([site.reference, *site.own_copy.values()]):
        for line in copy.installed.slurm_conf.lines_with("taskprolog"):
            if copy.is_foreign(line.place.source.path):
                return line
    return None


def why_plugins_forbid_prolog(site: SlurmSite) -> str:
    return printable(
        f"Slurm loads the SPANK plugin {', '.join(site.spank_plugins[:MAX_SHOWN])}. A plugin that starts containers, "
        "such as pyxis, looks for the prolog inside the container, and the job fails"
    )


def _why_at_risk(nodes: Collection[str]) -> str:
    return f"{fold(nodes)} keeps your lines, because jobs on a node with mixed models could then get another card"


def _advice_on_sites_prolog(site: SlurmSite, line: Statement) -> str | None:
    if site.prolog_sets_order(line.value):
        return None
    return printable(
        f"{line.place}: your TaskProlog stays, and it does not set the order, so {_UNSET}. To change that, set "
        f"slurm.task_prolog: {line.value}, and run the play on every node until it holds none back. Then change that "
        f"line of slurm.conf to: TaskProlog={PROLOG}"
    )
