"""Compare the GPU counts on OpenPBS's server, and in the site's own vnode files, with ours.

A count that was set with qmgr wins over a vnode file, and the server does not show where a count came from.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from gresgen.deploy.consent import HELD_BACK
from gresgen.deploy.known_fleet import KnownFleet
from gresgen.deploy.protocol import OpenpbsSurvey
from gresgen.deploy.run_state import HostReport
from gresgen.errors import printable
from gresgen.targets import openpbs
from gresgen.targets.rendering import Rendering
from gresgen.util.host_names import HostNames
from gresgen.util.hostlist import fold

MAX_NODES_IN_A_COMMAND = 50
_OPT_OUT = 'set gresgen_openpbs_home: ""'


class OpenpbsCounts:
    """Only the run's own hosts are compared, since only they tell whether they get our vnode file."""

    def __init__(self, known: KnownFleet, rendering: Rendering) -> None:
        self._reports = known.reports
        self._surveys = {name: survey for name, report in known.reports.items() if (survey := _survey_of(report))}
        counts = openpbs.gpu_counts(rendering) if self._surveys else {}
        self._counts = {name: counts[name] for name in self._surveys if name in counts and self._gets_vnode_file(name)}
        hosts = HostNames(self._counts)
        self._vnodes: defaultdict[str, dict[str, int | None]] = defaultdict(dict)
        for vnode in (vnode for survey in self._surveys.values() for vnode in survey.vnodes):
            for name in {*hosts.matching(vnode.host), *hosts.matching(vnode.name)}:
                self._vnodes[name][vnode.name] = vnode.count

    def nodes_to_hold(self) -> dict[str, str]:
        """The cause for each node that would offer more GPUs than it has, or lose a count of the site's."""
        causes = {
            name: self._counted_by_own_file(name) or self._on_other_vnodes(name) or self._counted_too_high(name)
            for name in self._counts
            if not self._reports[name].planned
        }
        return {name: printable(cause) for name, cause in causes.items() if cause}

    def warnings(self, leave_out: Collection[str]) -> Iterator[str]:
        """Say which servers gave no answer, and which other nodes have a count that a restart alone may not mend."""
        for name, survey in self._surveys.items():
            if survey.server_error:
                yield printable(
                    f"{name}: `pbsnodes -av` failed ({survey.server_error}), so a GPU count from qmgr may win over a "
                    "vnode file unseen. Run the play again once OpenPBS's server answers"
                )
        nodes: defaultdict[tuple[int | None, int], list[str]] = defaultdict(list)
        split = {
            name: cause for name in self._counts if name not in leave_out and (cause := self._on_other_vnodes(name))
        }
        # Such a node was installed in an earlier batch, before the server was asked.
        yield from (printable(f"{name}: {cause}") for name, cause in split.items())
        for name, ours in sorted(self._counts.items()):
            theirs = self._vnodes[name].get(name, ours)
            is_settled = name in leave_out or name in split or (theirs or 0) == ours
            # Without a count on the server, nothing stands in the way of a file that the MOM has yet to read.
            if not is_settled and (theirs is not None or self._has_read(name, ours)):
                nodes[theirs, ours].append(name)
        for (theirs, ours), names in nodes.items():
            yield f"{fold(names)}: {_advice(names, theirs, ours)}"

    def _counted_by_own_file(self, name: str) -> str | None:
        for path, counts in self._surveys[name].other_files.items():
            if counts != {name: self._counts[name]}:
                return (
                    f"your vnode file {path} sets ngpus, and gresgen's would add to that count or replace it. "
                    f"{self._how_to_keep_sites_count(name)}. To use gresgen's count, take ngpus out of your file"
                )
        return None

    def _on_other_vnodes(self, name: str) -> str | None:
        vnodes = self._vnodes[name]
        # The server lists a host's own vnode first.
        own = name if name in vnodes else next(iter(vnodes), name)
        if others := [vnode for vnode, count in vnodes.items() if count and vnode != own]:
            return (
                f"OpenPBS's server counts its GPUs on the vnode {others[0]}, as the cgroups hook may arrange. "
                f"gresgen's vnode file would count them a second time. {self._how_to_keep_sites_count(name)}"
            )
        if own != name:
            return (
                f"OpenPBS's server knows it as {own}. A vnode file with another name makes a second "
                "vnode, whose GPUs have no CPUs. Set gresgen_node_name to the server's name for it"
            )
        return None

    def _counted_too_high(self, name: str) -> str | None:
        survey, theirs, ours = self._surveys[name], self._vnodes[name].get(name), self._counts[name]
        # No vnode file of ours, present or earlier, can explain the server's count.
        is_not_ours = survey.file_count is None or (survey.mom_has_read_file and survey.file_count != theirs)
        if (theirs or 0) <= ours or not is_not_ours:
            return None
        return (
            f"OpenPBS's server has ngpus = {theirs} for it, and gresgen counts {ours}. A count from qmgr wins over "
            f"the vnode file, so jobs would be given GPUs that are not there. So {HELD_BACK}. On the server, run "
            f"{_unset([name])}. Then run the play again, and restart the node's MOM. To keep the server's count, "
            f"{_OPT_OUT} for the node"
        )

    def _how_to_keep_sites_count(self, name: str) -> str:
        step = f"To keep your count, {_OPT_OUT} for the node"
        if self._surveys[name].file_count is None:
            return step
        return f"{step}, run `pbs_mom -s remove gresgen` on it, and restart its MOM"

    def _gets_vnode_file(self, name: str) -> bool:
        inspection = self._reports[name].inspection
        return bool(inspection and inspection.paths.path(openpbs.VNODES))

    def _has_read(self, name: str, count: int) -> bool:
        """Whether the node's MOM has read a vnode file with this count."""
        return self._surveys[name].mom_has_read_file and self._surveys[name].file_count == count


def _survey_of(report: HostReport) -> OpenpbsSurvey | None:
    return report.inspection.before.openpbs if report.inspection else None


def _advice(names: list[str], theirs: int | None, ours: int) -> str:
    if theirs is None:
        return "OpenPBS's server has no ngpus for them, so they get no GPU jobs. Restart their MOMs"
    effect = "jobs are given GPUs that are not there" if theirs > ours else "some of their GPUs get no jobs"
    return (
        f"OpenPBS's server has ngpus = {theirs} for them, and gresgen counts {ours}, so {effect}. If that count came "
        f"from qmgr, it wins over the vnode file even after a restart. On the server, run {_unset(names)}. Then "
        "restart their MOMs, because they get no new GPU jobs in between. If the server's count is meant, leave it, "
        f"and {_OPT_OUT} for them"
    )


def _unset(names: list[str]) -> str:
    """The commands that take the server's count away."""
    starts = range(0, len(names), MAX_NODES_IN_A_COMMAND)
    lists = (",".join(names[start : start + MAX_NODES_IN_A_COMMAND]) for start in starts)
    return " and ".join(f"`qmgr -c 'unset node {each} resources_available.ngpus'`" for each in lists)
