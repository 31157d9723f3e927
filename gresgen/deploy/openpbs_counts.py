"""Compare the GPU counts on OpenPBS's server with ours.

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
from gresgen.util.hostlist import fold

MAX_NODES_IN_A_COMMAND = 50


class OpenpbsCounts:
    def __init__(self, known: KnownFleet, rendering: Rendering) -> None:
        self._reports = known.reports
        self._surveys = {name: survey for name, report in known.reports.items() if (survey := _survey_of(report))}
        on_server = {name: count for each in self._surveys.values() for name, count in each.server_counts.items()}
        # The server's count and ours, for each node where they differ.
        self._differing = {
            name: (on_server[name], count)
            for name, count in openpbs.gpu_counts(rendering).items()
            if name in on_server and (on_server[name] or 0) != count and self._gets_vnode_file(name)
        }

    def nodes_to_hold(self) -> dict[str, str]:
        """The cause for each node that would go on getting more GPU jobs than it has GPUs."""
        return {
            name: (
                f"OpenPBS's server has ngpus = {theirs} for it, and gresgen counts {ours}. A count from qmgr wins over "
                f"the vnode file, so jobs would be given GPUs that are not there. So {HELD_BACK}. On the server, run "
                f"{_unset([name])}. Then run the play again, and restart the node's MOM. To keep the server's count, "
                'set gresgen_openpbs_home: "" for the node'
            )
            for name, (theirs, ours) in self._differing.items()
            if (theirs or 0) > ours and self._is_not_from_our_file(name, theirs) and not self._reports[name].planned
        }

    def warnings(self, leave_out: Collection[str]) -> Iterator[str]:
        """Say which servers gave no answer, and which other nodes have a count that a restart alone may not mend."""
        for name, survey in self._surveys.items():
            if survey.server_error:
                yield printable(
                    f"{name}: `pbsnodes -av` failed ({survey.server_error}), so a GPU count from qmgr may win over a "
                    "vnode file unseen. Run the play again once OpenPBS's server answers"
                )
        nodes: defaultdict[tuple[int | None, int], list[str]] = defaultdict(list)
        for name, (theirs, ours) in sorted(self._differing.items()):
            # Without a count on the server, nothing stands in the way of a file that the MOM has yet to read.
            if name not in leave_out and (theirs is not None or self._has_read(name, ours)):
                nodes[theirs, ours].append(name)
        for (theirs, ours), names in nodes.items():
            yield f"{fold(names)}: {_advice(names, theirs, ours)}"

    def _gets_vnode_file(self, name: str) -> bool:
        """A node outside the run is taken to get it."""
        report = self._reports.get(name)
        return not (report and report.inspection) or bool(report.inspection.paths.path(openpbs.VNODES))

    def _is_not_from_our_file(self, name: str, count: int | None) -> bool:
        """Whether no vnode file of ours, present or earlier, can explain the server's count."""
        survey = self._surveys.get(name)
        return survey is not None and (
            survey.file_count is None or (survey.mom_has_read_file and survey.file_count != count)
        )

    def _has_read(self, name: str, count: int) -> bool:
        """Whether the node's MOM has read a vnode file with this count."""
        survey = self._surveys.get(name)
        return survey is not None and survey.mom_has_read_file and survey.file_count == count


def _survey_of(report: HostReport) -> OpenpbsSurvey | None:
    return report.inspection.before.openpbs if report.inspection else None


def _advice(names: list[str], theirs: int | None, ours: int) -> str:
    if theirs is None:
        return "OpenPBS's server has no ngpus for them, so they get no GPU jobs. Restart their MOMs"
    effect = "jobs are given GPUs that are not there" if theirs > ours else "some of their GPUs get no jobs"
    return (
        f"OpenPBS's server has ngpus = {theirs} for them, and gresgen counts {ours}, so {effect}. If that count came "
        f"from qmgr, it wins over the vnode file even after a restart. On the server, run {_unset(names)}. Then "
        "restart their MOMs, because they get no new GPU jobs in between"
    )


def _unset(names: list[str]) -> str:
    """The commands that take the server's count away."""
    starts = range(0, len(names), MAX_NODES_IN_A_COMMAND)
    lists = (",".join(names[start : start + MAX_NODES_IN_A_COMMAND]) for start in starts)
    return " and ".join(f"`qmgr -c 'unset node {each} resources_available.ngpus'`" for each in lists)
