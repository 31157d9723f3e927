"""The judge sees harm that is done by hand, so its silence after a play means something."""

import pytest

from tests.working_cluster.judge import judge
from tests.working_cluster.promise import harms
from tests.working_cluster.site import Site


@pytest.mark.parametrize(
    ("host", "name", "old", "new", "harm"),
    [
        ("head", "nodes.conf", "a100", "ampere", "is 'drained'"),
        ("head", "nodes.conf", "RealMemory=250000", "", "srun --mem=200G no longer runs"),
        ("head", "slurm.conf", "nodes.conf", "missing.conf", "is 'controller exits'"),
        ("gpu01", "gres.conf", "[0-1]", "[1,0]", "now binds wrongly"),
        ("gpu01", "slurm.conf", "MpiDefault=none", "TaskProlog=/missing", "is 'jobs fail'"),
    ],
)
def test_an_edit_on_one_host_shows_in_the_verdict(tmp_path, host, name, old, new, harm):
    site = Site(tmp_path).write_slurm_files()
    before = judge(site, "gpu01")
    assert before.binds_rightly
    file = site.file(host, f"/etc/slurm/{name}")
    file.write_text(file.read_text().replace(old, new))
    assert harm in "\n".join(harms(before, judge(site, "gpu01"), set()))
