"""Judge a node whose slurmd has not loaded its installed lines by those under which its jobs run now."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from gresgen.audit.files import describe
from gresgen.audit.report import FAILING, Audit, Judgement
from gresgen.audit.verdicts import judge_class
from gresgen.cluster.view import OrderSources
from gresgen.normalize.model import Fleet
from gresgen.plan.loaded import WORDING
from gresgen.plan.state.host import Host
from gresgen.plan.state.slurm_copy import SlurmCopy

_DOES_NOT_FIT = Judgement("unknown", "The lines that its slurmd has loaded no longer fit the node.")


def audit_loaded(
    audit: Audit, hosts: Mapping[str, Host], fleet: Fleet, order_sources: OrderSources, ignored: Collection[str]
) -> None:
    """These hosts have been judged by their installed files. Where those fail, that stays an error."""
    readers: defaultdict[SlurmCopy, list[str]] = defaultdict(list)
    for name, host in hosts.items():
        if host.owes:
            text = WORDING[host.owes]
            audit.note("not-loaded", f"{text[0].upper()}{text[1:]}.", [name])
            if host.loaded and host.loaded is not host.slurm.next_read:
                readers[host.loaded].append(name)
                _note_failure(audit, name)
    for copy, of_copy in readers.items():
        for names, node, _ in copy.view(fleet, of_copy, order_sources).node_classes():
            judgement = judge_class(node, ignored)
            # slurmd will not read these files again, and their lines are no longer there to be mended.
            now = _DOES_NOT_FIT if judgement.verdict == "broken" else Judgement(judgement.verdict, judgement.summary)
            audit.judgements |= dict.fromkeys(names, now)


def _note_failure(audit: Audit, name: str) -> None:
    later = audit.judgements[name]
    if later.verdict in FAILING:
        causes = (describe(finding) for finding in later.findings if finding.severity == "error")
        audit.note("not-loaded", " ".join([f"Under the installed lines: {later.summary}", *causes]), [name], "error")
