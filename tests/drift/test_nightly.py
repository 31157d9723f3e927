"""What the drift playbook passes, fails and lists when it runs every night."""

import pytest

from gresgen.common import boot_conf, gpu_map
from gresgen.facts import accepted, baseline
from tests.audit.sites import BASE, GRES_CONF, SLURM_CONF, node, site
from tests.deploy.runs import drift, play
from tests.support import facts_of


@pytest.fixture
def cluster(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: f"{BASE}Include nodes.conf\n"}, node("n1"), node("n2", minors=(0, 1)))
    play(cluster)
    return cluster


def test_a_stale_file_matters_only_where_jobs_would_fare_otherwise(cluster):
    def with_n1_changed(text):
        return text.replace("File=/dev/nvidia1 Cores=0-3", "File=/dev/nvidia1 Cores=4-7")

    for host, path, edit, matters in [
        ("n1", gpu_map.PATH, lambda text: text.replace("GPU-", "GPU-0"), False),
        ("n1", boot_conf.PROGRAM, lambda text: f"{text}# older\n", False),
        ("n1", GRES_CONF, lambda text: f"{text}# a remark\n", False),
        ("head", GRES_CONF, lambda text: f"{text}# a remark\n", False),
        ("n2", GRES_CONF, with_n1_changed, False),
        ("n1", GRES_CONF, with_n1_changed, True),
        ("head", GRES_CONF, with_n1_changed, True),
        ("n2", GRES_CONF, lambda text: f"{text}Nonsense=1\n", True),
        ("n1", boot_conf.PATH, lambda text: f"{text}relies_on uuid\n", True),
    ]:
        right = cluster.file(host, path).read_text()
        cluster.seed(host, path, edit(right))
        report = drift(cluster)
        found = [(finding["kind"], finding["nodes"]) for finding in report["findings"]]
        assert (found, report["matters"]) == ([("stale-files", [host])], matters), (host, path)
        cluster.seed(host, path, right)


def test_an_accepted_loss_is_listed_until_it_is_repaired(cluster):
    cluster.put(node("n2", minors=(0,)))
    assert drift(cluster)["matters"]
    play(cluster, accept="n2")
    play(cluster)
    report = drift(cluster)
    assert not report["matters"]
    assert "[accepted loss] GPU 0000:02:00.0 is gone from the bus: n2" in report["summary"]
    cluster.put(node("n2", minors=(0, 1)))
    play(cluster)
    assert drift(cluster)["accepted_losses"] == []
    assert list((cluster.facts / accepted.FOLDER).iterdir()) == []


def test_a_second_accepted_loss_does_not_hide_the_first(tmp_path):
    models = ("NVIDIA A100-SXM4-40GB",) * 3
    for minors in ((0, 1, 2), (0, 1), (0,)):
        stored = baseline.record(tmp_path, facts_of(node("n1", minors, models)), accept=True).facts
    ((name, text),) = accepted.losses(tmp_path, {"n1": stored})
    assert (name, text.count("is gone from the bus")) == ("n1", 2)
