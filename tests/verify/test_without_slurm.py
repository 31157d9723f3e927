"""The parts of verify that need no cluster: srun's options, hostile output, and the verdict on AMD cards."""

import threading
from collections import Counter

import pytest

from gresgen.errors import GresgenError
from gresgen.normalize.fleet import normalize
from gresgen.verify import controller, evidence
from gresgen.verify.answers import RuntimeAnswer, RuntimeDevice, TaskAnswer
from gresgen.verify.controller import Allocation, SiteConfig, SlurmNode
from gresgen.verify.deadline import Deadline, NotChecked
from gresgen.verify.evidence import JobEvidence, NodeEvidence
from gresgen.verify.job import Job
from gresgen.verify.report import Checks, report_of
from gresgen.verify.srun_options import SrunOptions, Submission
from gresgen.verify.text import EFFECTS, as_text
from gresgen.verify.verdict import node_report
from tests.sim import catalog
from tests.support import facts_of

FIELDS = {"Gres": "gpu:mi210:4(S:0-1)", "RealMemory": "2000", "Sockets": "2", "CoresPerSocket": "8"}
NODE = SlurmNode("amd01", FIELDS | {"ThreadsPerCore": "2", "Partitions": "long,gpu", "State": "IDLE"})
CONFIG = SiteConfig(confines_devices=True, pins_tasks=False, counts_memory=True, default_partition="gpu")


def test_the_users_options_replace_the_defaults():
    def options(*given):
        return SrunOptions(given).for_job(NODE, CONFIG, Submission("gpu"), Counter(["mi210"]))

    assert {"--mem=500", "--gres=gpu:mi210:1", "--time=5"} <= set(options("-Aops"))
    assert "--mem=500" not in options("--mem-per-gpu", "4G")
    assert options("--time=2").index("--time=2") > options("--time=2").index("--time=5")
    assert SrunOptions([]).partitions_to_try(NODE, CONFIG) == ["gpu", "long"]
    assert SrunOptions(["-plong"]).partitions_to_try(NODE, CONFIG) == ["long"]


@pytest.mark.parametrize(
    ("interval", "expected"), [(30, {"--immediate=90", "--time=5"}), (120, {"--immediate=270", "--time=8"})]
)
def test_a_job_waits_for_two_passes_of_backfill_and_outlasts_the_others_wait(interval, expected):
    config = CONFIG._replace(backfill_seconds=interval)
    assert expected <= set(SrunOptions([]).for_job(NODE, config, Submission("gpu"), Counter(["mi210"])))


@pytest.mark.parametrize("given", [["--jobid=7"], ["-w", "n2"], ["-Jmine"], ["hostname"]])
def test_options_that_would_move_the_jobs_are_refused(given):
    with pytest.raises(GresgenError):
        SrunOptions(given)


@pytest.mark.parametrize("state", ["MIXED", "IDLE+DRAIN", "IDLE*", "IDLE+RESERVED", "IDLE+CLOUD+POWERED_DOWN"])
def test_only_an_idle_node_is_available(state):
    assert SlurmNode("n1", {"State": state}).why_unavailable(in_reservation=False) == f"its state is {state}"


@pytest.mark.parametrize(("at_last", "unavailable"), [("IDLE", None), ("IDLE*", "its state is IDLE*")])
def test_a_node_that_was_just_resumed_has_time_to_answer(at_last, unavailable, monkeypatch):
    states = iter(["IDLE+NOT_RESPONDING", "UNKNOWN"])
    monkeypatch.setattr(
        controller, "read_nodes", lambda name: {name: SlurmNode(name, {"State": next(states, at_last)})}
    )
    monkeypatch.setattr(Deadline, "pause", lambda self, seconds: None)
    run = evidence.NodeTrial(NODE, CONFIG, SrunOptions([]), None, Deadline(120, threading.Event()))
    assert run.run().unavailable == unavailable


def test_checking_nothing_is_no_success():
    assert report_of([]).exit_status == 2


@pytest.mark.parametrize("output", [r"\033[2Jgone\377", r"mark 0 {\"result\": [1]} end", r"mark 0 {\377 end"])
def test_what_a_job_prints_stays_text(output, tmp_path, monkeypatch):
    (tmp_path / "srun").write_text(f'#!/bin/sh\nprintf "{output}\\n"\n')
    (tmp_path / "srun").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    job = Job("mark", [], 1, Deadline(120, threading.Event()))
    with pytest.raises(NotChecked) as failure:
        job.ask(TaskAnswer, "task")
    job.release()
    job.srun.wait()
    report = report_of([node_report(NodeEvidence(NODE, CONFIG, problems=[str(failure.value)]), None)])
    assert report.exit_status == 2
    assert "\033[2J" not in as_text(report)
    assert "Jobs on amd01 may still be bound wrongly" in as_text(report)


def test_confined_amd_jobs_are_judged_without_the_nodes_files():
    machine = catalog.amd_four()
    hardware = normalize([facts_of(machine)]).nodes["amd01"]

    def job(indices, opened, seen):
        files = frozenset(f"/dev/dri/renderD{machine.gpus[each].minor}" for each in opened)
        devices = RuntimeAnswer([RuntimeDevice(machine.gpus[each].pci) for each in seen])
        allocation = Allocation(dict.fromkeys(indices, "mi210"), [16 * machine.gpus[indices[0]].numa])
        return JobEvidence("1", allocation, [TaskAnswer({}, "0-31", files, {"amd": devices})])

    def verdict(singles, **more):
        report = node_report(NodeEvidence(NODE, CONFIG, hardware, single_jobs=singles, **more), None)
        return report.verdict, report.gpus[0].checks

    singles, whole = [job([each], [each], [each]) for each in range(4)], job(*[[0, 1, 2, 3]] * 3)
    assert verdict(singles, whole_job=whole)[0] == "right"
    assert verdict(singles[:2])[0] == "partly checked"
    assert verdict(singles[:2], unavailable="its state is MIXED")[0] == "not checked"
    assert verdict([job([0], [0, 1], [0]), *singles[1:]])[1].confined.outcome == "wrong"
    assert verdict([job([0], [1], [1]), *singles[1:]])[1].alone.outcome == "wrong"
    assert verdict([*singles[:3], job([3], [2], [2])])[1].alone.outcome == "right"
    assert verdict([job([0], [0], []), *singles[1:]])[1].card.outcome == "wrong"

    unconfined = NodeEvidence(NODE, CONFIG, hardware, single_jobs=[job([0], [0, 1], [0]), *singles[1:]])
    text = as_text(report_of([node_report(unconfined, None)]))
    assert [name for name, effect in EFFECTS.items() if effect in text] == ["confined"]
    assert tuple(EFFECTS) == Checks.__struct_fields__
