"""Check many nodes at once."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from msgspec.structs import replace

from gresgen.facts.schema import Facts
from gresgen.util.hostlist import fold
from gresgen.verify import controller, selection
from gresgen.verify.deadline import Deadline
from gresgen.verify.evidence import NodeEvidence, NodeTrial
from gresgen.verify.report import NodeReport, VerifyReport, report_of
from gresgen.verify.srun_options import SrunOptions
from gresgen.verify.verdict import node_report

# What Slurm says of a job that met a limit.
_HELD_BACK = re.compile(r"busy|[Ll]imit|policy|QOS|Assoc|Max|Immediate|timed out")


def verify(
    facts: Mapping[str, Facts],
    nodes: str | None,
    srun_options: Sequence[str],
    parallel: int,
    seconds: float,
    progress: Callable[[int, int], None] | None,
    stop: threading.Event,
) -> VerifyReport:
    """Check the nodes. `progress` is told how many are done, and of how many."""
    deadline, options = Deadline(seconds, stop), SrunOptions(srun_options)
    config, known = controller.read_config(), controller.read_nodes()
    groups = selection.kinds_of_nodes(known, facts, options) if nodes is None else selection.named_nodes(nodes, known)

    def check(name: str) -> tuple[NodeReport, bool]:
        found = NodeTrial(known[name], config, options, facts.get(name), deadline).run()
        return node_report(found, facts.get(name)), _was_held_back(found)

    reports: dict[str, NodeReport] = {}
    held_back = []
    progress = progress or (lambda done, total: None)
    progress(0, len(groups))
    # Jobs are started and ended in the pool's threads alone, where no KeyboardInterrupt can cut that short.
    with ThreadPoolExecutor(parallel) as pool:
        try:
            for future in as_completed([pool.submit(check, group[0].name) for group in groups]):
                report, is_held_back = future.result()
                reports[report.node] = report
                if is_held_back and report.verdict != "wrong" and min(parallel, len(groups)) > 1:
                    held_back.append(report.node)
                progress(len(reports) - len(held_back), len(groups))
            # Under a limit on each user's jobs, the nodes were in each other's way. Each gets a turn of its own.
            while held_back and not deadline.is_over:
                again = pool.submit(check, held_back.pop(0)).result()[0]
                if again.gpus or not reports[again.node].gpus:
                    reports[again.node] = again
                progress(len(reports) - len(held_back), len(groups))
        except BaseException:
            stop.set()
            raise
    return report_of(
        [replace(reports[first.name], same_kind=fold(node.name for node in others)) for first, *others in groups]
    )


def _was_held_back(found: NodeEvidence) -> bool:
    return not found.unavailable and any(map(_HELD_BACK.search, found.problems))
