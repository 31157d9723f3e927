"""The cluster view by itself, on a host's files in memory."""

import pytest

from gresgen.cluster.view import ClusterView, SlurmFiles
from gresgen.formats.openers import MemoryOpener
from gresgen.lint.findings import Findings
from gresgen.lint.slurm import lint_view
from gresgen.normalize.fleet import normalize
from tests.lint.linting import lint
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import facts_of

HOST = {
    "/etc/slurm/slurm.conf": "SlurmctldHost=c\nGresTypes=gpu\nInclude /opt/site/nodes.conf\nClusterName=c\n",
    "/opt/site/nodes.conf": "NodeName=n[1-3] Gres=gpu:2\n",
    "/etc/slurm/gres.conf": "Include gpus.conf\n",
    "/etc/slurm/gpus.conf": "Name=gpu File=/dev/nvidia[1,0]\n",
}
SWAPPED = Machine("n1", Cpus(), [Gpu(at(1), 1), Gpu(at(2), 0)])


def view_of(texts, fleet=None, is_complete=True, **options):
    opener = MemoryOpener(texts, is_complete)
    files = SlurmFiles(gres=opener.read("/etc/slurm/gres.conf"), slurm=opener.read("/etc/slurm/slurm.conf"))
    return ClusterView(files, fleet, opener=opener, **options)


def test_each_class_has_its_devices_and_its_hardware():
    view = view_of(HOST, normalize([facts_of(SWAPPED)]))
    (known, node, hardware), (others, _, unknown) = view.node_classes()
    assert (known, others, unknown, list(view.problems)) == (["n1"], ["n2", "n3"], None, [])
    assert [hardware.gpu_of(gpu).pci for gpu in node.gpus] == [at(1), at(2)]
    assert {source.path for source in view.sources} == set(HOST)


@pytest.mark.parametrize(("is_complete", "problem"), [(True, "include-missing"), (False, "include-elsewhere")])
def test_a_missing_include_is_a_problem_that_lint_reports_unless_silenced(is_complete, problem):
    texts = HOST | {"/etc/slurm/gres.conf": f"Include {__file__}\n"}
    view, findings = view_of(texts, is_complete=is_complete), Findings()
    assert [(each.id, str(each.place)) for each in view.problems] == [(problem, "/etc/slurm/gres.conf:1")]
    lint_view(view, findings)
    assert [finding.rule.id for finding in findings.listed()] == [problem]
    assert list(view_of(texts, is_complete=is_complete, ignored=[problem]).problems) == []


@pytest.mark.parametrize(
    ("cgroup", "found"), [({}, []), ({"cgroup.conf": "ConstrainDevices=no"}, ["gpu-named-by-minor"])]
)
def test_what_needs_confined_jobs_is_an_error_only_if_they_are_known_not_to_be(cgroup, found, tmp_path):
    files = {"gres.conf": HOST["/etc/slurm/gpus.conf"], **cgroup}
    assert [finding.rule.id for finding in lint(tmp_path, files, "20.11", [facts_of(SWAPPED)])] == found
