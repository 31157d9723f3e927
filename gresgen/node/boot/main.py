"""gresgen-boot: make device files and stable links, check that jobs will be bound rightly, and set the GPUs' modes.

Exit status: 0 jobs will be bound rightly, 1 they would not, 2 the check could not run.
"""

import argparse
import sys

from gresgen.node.boot import check
from gresgen.node.shared.deadline import DEFAULT_SECONDS

UNSURE = "Whether jobs suffer cannot be told on this node alone. Run the playbook gresgen.gpu.audit."


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("gresgen-boot", description=__doc__)
    job = parser.add_mutually_exclusive_group()
    job.add_argument("--check", action="store_true", help="change nothing; for a node health check")
    job.add_argument("--before", metavar="UNIT", help="for a daemon's ExecStartPre=: exit with 0 if it may start")
    job.add_argument("--stopping", action="store_true", help="for slurmd's ExecStop=: drain now if it cannot be later")
    job.add_argument("--recheck", type=float, metavar="SECONDS", help="check so often, and bring the node back")
    parser.add_argument("--format", choices=["text", "prometheus"], default="text", help="of --check")
    parser.add_argument("--wait", type=float, default=0, metavar="SECONDS", help="wait so long for the GPUs to match")
    parser.add_argument("--ordered-like", nargs="+", metavar="UNIT", help="first wait for what these units wait for")
    parser.add_argument("--timeout", type=float, default=DEFAULT_SECONDS, metavar="SECONDS", help="NVML's deadline")
    options = parser.parse_args()
    if options.format != "text" and not options.check:
        parser.error("--format needs --check")
    if options.before and "/" in options.before:
        parser.error("--before needs the name of a unit, such as slurmd.service")
    return options


def main() -> None:
    options = _options()
    is_for_a_daemon = options.before or options.stopping or options.recheck is not None
    try:
        status = _for_a_daemon(options) if is_for_a_daemon else _check(options)
    except (OSError, ValueError) as error:
        meaning = "It is not known whether jobs will be bound rightly."
        print(f"gresgen-boot: the check could not run: {error}. {meaning} {check.ADVICE}", file=sys.stderr)
        status = 2
        if options.format == "prometheus":
            _print_metrics(status, check.CheckResult())
    sys.exit(status)


def _for_a_daemon(options: argparse.Namespace) -> int:
    from gresgen.node.boot import daemons

    if options.before:
        return 0 if daemons.may_start(options.before, options.timeout) else 1
    if options.stopping:
        daemons.before_slurmd_stops(options.timeout)
    else:
        daemons.recheck(options.recheck, options.timeout)
    return 0


def _check(options: argparse.Namespace) -> int:
    if options.ordered_like:
        from gresgen.node.boot import systemd

        systemd.wait_for_units_before(options.ordered_like)
    outcome = check.run(options.timeout, options.check, options.wait)
    status = 1 if outcome.problems else 0
    if options.format == "prometheus":
        _print_metrics(status, outcome)
    else:
        sys.stdout.writelines(f"{line}\n" for line in outcome.changes + outcome.notes)
        if outcome.notes and not outcome.problems:
            print("Jobs will be bound rightly all the same." if outcome.is_sure else UNSURE)
    if outcome.problems:
        print(f"gresgen-boot: {outcome.explain_problems()}", file=sys.stderr)
    return status


def _print_metrics(status: int, outcome: check.CheckResult) -> None:
    from gresgen.node.boot.metrics import prometheus_text

    print(prometheus_text(status, outcome))
