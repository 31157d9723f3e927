"""Decide whether nodes.conf may name our task prolog. Slurm takes only one, and a missing one fails every job."""

from collections.abc import Collection

from msgspec import Struct

from gresgen.deploy.slurm_site import SlurmSite
from gresgen.deploy.slurm_texts import SlurmTexts
from gresgen.errors import printable
from gresgen.targets.slurm.task_prolog import PROLOG
from gresgen.util.hostlist import fold

MAX_SHOWN = 5
_UNSET = "jobs that do not inherit CUDA_DEVICE_ORDER=PCI_BUS_ID from a login shell may count GPUs in another order"


class PrologChoice(Struct, frozen=True):
    is_named: bool = False
    # What the admin must do so that jobs get the variable.
    advice: str | None = None


def choose_prolog(site: SlurmSite, texts: SlurmTexts, hosts_with_prolog: Collection[str]) -> PrologChoice:
    reference = site.reference
    if not reference.has_slurm_conf:
        return PrologChoice()
    for copy in dict.fromkeys([reference, *site.own_copy.values()]):
        for line in copy.installed.slurm_conf.lines_with("taskprolog"):
            if copy.is_foreign(line.place.source.path):
                return PrologChoice(advice=_advice_on_sites_prolog(site, line.value, str(line.place)))
    if site.spank_plugins:
        return PrologChoice(advice=_advice_on_plugins(site.spank_plugins))
    conf = reference.view(None, texts.for_copy(reference)).slurm_conf
    if lacking := conf.line_of.keys() - set(hosts_with_prolog):
        advice = (
            f"Slurm has no TaskProlog yet, so {_UNSET}. The prolog {PROLOG} mends that, but Slurm may use it only once "
            f"every node has it. It is not known to be on {fold(lacking)}. Run the play on them, or put the file into "
            "their image"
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


def _advice_on_plugins(plugins: list[str]) -> str:
    return printable(
        f"Slurm has no TaskProlog, so {_UNSET}. The play adds none, because Slurm loads the SPANK plugin "
        f"{', '.join(plugins[:MAX_SHOWN])}. A plugin that starts containers, such as pyxis, looks for the prolog "
        f"inside the container, and the job fails. If yours starts none, and every node has {PROLOG}, add to "
        f"slurm.conf: TaskProlog={PROLOG}"
    )


def _advice_on_sites_prolog(site: SlurmSite, path: str, place: str) -> str | None:
    surveys = (
        report.inspection.before for copy in site.own_copy.values() for report in copy.hosts if report.inspection
    )
    if path == PROLOG or any(path in survey.prologs_that_set_order for survey in surveys):
        return None
    return (
        f"{place}: your TaskProlog stays, and it does not set the order, so {_UNSET}. Add this line to {path}: "
        f'echo "export CUDA_DEVICE_ORDER=PCI_BUS_ID". Or set slurm.task_prolog: {path}, run the play on every node, '
        f"and then change that line of slurm.conf to: TaskProlog={PROLOG}"
    )
