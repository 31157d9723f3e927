"""A play changes LSF's labels only for the hosts that it knows."""

from gresgen.facts import store
from gresgen.targets import lsf
from gresgen.util.host_names import HostNames
from tests.deploy.runs import play, remove
from tests.plays.harness import Cluster
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine

CONF, CLUSTER = "/usr/share/lsf/conf/lsf.conf", "/usr/share/lsf/conf/lsf.cluster.c"
LSF = {"targets": ["lsf"]}


def cluster_file(hosts, counts, models):
    rows = "".join(f"{name:16} ({row})\n" for name, row in (("gg_count", counts), ("gg_model", models)) if row)
    section = f"Begin Host\nHOSTNAME model\n{hosts} !\nEnd Host\n" if hosts else ""
    return f"{section}Begin ResourceMap\nRESOURCENAME LOCATION\n{rows}End ResourceMap\n"


def test_unknown_hosts_keep_their_labels_until_they_are_retired(tmp_path):
    cluster = Cluster(tmp_path, Machine("n1", Cpus(), [Gpu(at(1), 0, 0, "Tesla T4")]))
    theirs = cluster_file("n[1-3]", "4@[n1] 16@[n2] 2@[n3]", "old@[n1] a100@[n2] v100@[n3]")
    labels, conf = cluster.seed("n1", CLUSTER, theirs), cluster.seed("n1", CONF, "LSF_HOST_MAX_GPU=16\n")
    settings = LSF | {"types": {"*": "t4"}}
    play(cluster, settings=settings)
    assert labels.read_text() == cluster_file("n[1-3]", "1@[n1] 16@[n2] 2@[n3]", "t4@[n1] a100@[n2] v100@[n3]")
    store.retire(cluster.facts, "n3")
    play(cluster, settings=settings)
    assert labels.read_text() == cluster_file("n[1-3]", "1@[n1] 16@[n2]", "t4@[n1] a100@[n2]")
    assert "LSF_HOST_MAX_GPU=16\n" in conf.read_text()
    remove(cluster, settings=settings)
    assert labels.read_text() == theirs


def test_a_run_that_knows_no_gpu_host_changes_nothing():
    theirs = cluster_file("n[1-2]", "4@[n1] \\\n 16@[n2]", "a@[n1]").replace("\n", "\r\n")
    fitted = lsf.fit_labels(theirs, cluster_file("", "", ""), HostNames(["head"]))
    assert lsf.merge_sections(theirs, fitted.text) == theirs


def test_a_host_that_the_host_section_lacks_gets_no_labels():
    theirs = cluster_file("N1.example.org", "8@[n1.example.org] 1@[n2]", "")
    fitted = lsf.fit_labels(theirs, cluster_file("", "4@[n1] 2@[n2]", "a@[n2]"), HostNames(["n1", "n2"]))
    assert fitted.unlisted_hosts == ["n2"]
    assert lsf.merge_sections(theirs, fitted.text) == cluster_file("N1.example.org", "4@[n1]", "")


def test_a_higher_limit_on_gpus_stays():
    assert lsf.merge_conf("LSF_HOST_MAX_GPU=16\n", "LSF_HOST_MAX_GPU=10\n") == "LSF_HOST_MAX_GPU=16\n"
