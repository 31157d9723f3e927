"""Which nodes count as in service, also where a run cannot see them or cannot ask Slurm."""

from types import SimpleNamespace

import pytest

from gresgen.plan.in_service import InService
from gresgen.protocol import NodeState, ServiceSurvey

IDLE, DRAINED = NodeState("n1"), NodeState("n1", is_drained=True)
DRAINING, POWERED_DOWN = NodeState("n1", is_drained=True, has_jobs=True), NodeState("n1", responds=False)


def host(*nodes, runs_slurmctld=False, runs_slurmd=True, has_job_steps=False):
    service = ServiceSurvey(runs_slurmctld, has_job_steps, list(nodes))
    return SimpleNamespace(service=service, before=SimpleNamespace(slurmd=object() if runs_slurmd else None))


def controller(*nodes):
    return host(*nodes, runs_slurmctld=True, runs_slurmd=False)


@pytest.mark.parametrize(
    ("hosts", "is_in_service"),
    [
        ({"n1": SimpleNamespace(service=None)}, False),
        ({"n1": host(IDLE)}, True),
        ({"n1": host(DRAINED)}, False),
        ({"n1": host(DRAINING)}, True),
        ({"n1": host()}, True),
        ({"n1": host(POWERED_DOWN)}, True),
        ({"n1": host(runs_slurmd=False, has_job_steps=True)}, True),
        ({"head": controller(DRAINED), "n1": host(has_job_steps=True)}, True),
        ({"head": controller(DRAINED), "n1": host()}, False),
        ({"head": controller(IDLE)}, True),
        ({"head": controller(DRAINED)}, False),
        ({"head": controller(POWERED_DOWN)}, False),
        ({"head": controller()}, True),
        ({"n2": host(NodeState("n2"))}, True),
    ],
)
def test_a_node_is_in_service_unless_it_is_known_to_get_no_job(hosts, is_in_service):
    assert ("n1" in InService(SimpleNamespace(hosts=hosts))) == is_in_service
