"""What site and remove do with the setting mig_layout."""

import pytest

from gresgen.targets.mig import DROP_IN, PATH
from tests.deploy.runs import drift, play, remove
from tests.plays.harness import Cluster
from tests.sim.catalog import no_gpus, splittable
from tests.sim.mig_parted import UNIT

HALVES = {"mig_layout": {"*A100*": {"3g.20gb": 2}}}
MADE = [("3g.20gb", 1), ("3g.20gb", 2)]


@pytest.fixture
def cluster(tmp_path):
    """Two nodes with whole cards and gresgen's lines. Only n1 has mig-parted."""
    cluster = Cluster(tmp_path, splittable("n1"), splittable("n2"))
    for path in (UNIT, "/usr/bin/nvidia-mig-parted"):
        cluster.seed("n1", path, "")
    play(cluster)
    return cluster


def only_n1(settings):
    return {"overrides": [{"nodes": "n1", **settings}]}


def test_a_layout_needs_no_consent_and_a_node_without_mig_parted_keeps_its_lines(cluster):
    run = play(cluster, settings=HALVES, failed=["n2"])
    assert run.holds == {"no-mig-parted": "n2"} and not cluster.file("n2", PATH).exists()
    assert run.results["n1"]["reboot_required"] and "n1: their cards lack their mig_layout" in run.text
    assert "gpus: gpu:2 becomes gpu:4\n" in run.text and "binding: the GPUs get other numbers\n" in run.text
    lines = cluster.file("n1", "/etc/slurm/nodes.conf").read_text()
    assert "Gres=gpu:nvidia_a100_3g.20gb:4" in lines and "Gres=gpu:a100-sxm4-40gb:2" in lines


def test_a_layout_that_does_not_fit_changes_nothing(cluster):
    before = cluster.file("n1", "/etc/slurm/nodes.conf").read_text()
    run = play(cluster, settings=only_n1({"mig_layout": {"*": {"3g.20gb": 3}}}), failed=["n1"])
    assert "The nearest that can is {3g.20gb: 2}" in run.refusals
    assert cluster.file("n1", "/etc/slurm/nodes.conf").read_text() == before


def test_a_card_of_a_node_that_cannot_be_rendered_is_not_called_missing(cluster):
    cluster.put(no_gpus())
    run = play(cluster, settings=HALVES | {"withhold": ["*A100*", "*T4*"]}, failed=["n1", "n2"])
    assert "*T4* matches no GPU" in run.text and "*A100* matches no GPU" not in run.text


def test_a_root_that_will_not_last_gets_no_layout_unless_the_settings_say_that_it_does(cluster):
    cluster.seed("n1", "/proc/self/mounts", "head:/root / nfs4 rw")
    assert "lose mig-parted's file" in play(cluster, settings=only_n1(HALVES), failed=["n1"]).refusals
    assert not play(cluster, settings=only_n1(HALVES | {"image": False})).holds


def test_a_declared_layout_is_kept(cluster):
    settings = only_n1(HALVES)
    cluster.put(splittable("n1", (MADE, MADE)))
    assert not play(cluster, settings=settings).results["n1"]["reboot_required"]
    assert not drift(cluster, settings=settings)["findings"]

    cluster.put(splittable("n1", ([], MADE)))
    assert [each["kind"] for each in drift(cluster, settings=settings)["findings"]] == ["mig-not-as-declared"]
    assert play(cluster, settings=settings, check=True).results["n1"]["reboot_required"]

    cluster.put(splittable("n1", (MADE, MADE)))
    assert "each boot splits them as before" in play(cluster, settings={"nics": []}).text
    assert cluster.file("n1", DROP_IN).exists() and cluster.file("n1", PATH).exists()
    assert "would lose their MIG instances" in remove(cluster, settings={"nics": []}, failed=["n1"]).text


def test_a_gres_of_the_site_that_was_written_for_whole_cards_holds_the_node_back(tmp_path):
    """Slurm would take it, and give jobs one small instance of each card as if that were the card."""
    cluster = Cluster(tmp_path, splittable("n1"))
    for path in (UNIT, "/usr/bin/nvidia-mig-parted"):
        cluster.seed("n1", path, "")
    line = "NodeName=n1 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres=gpu:a100:2"
    conf = cluster.seed("n1", "/etc/slurm/slurm.conf", f"ClusterName=c\nSlurmctldHost=n1\nGresTypes=gpu\n{line}\n")
    settings = {"types": {"*": "a100"}, "slurm": {"node_lines": "site"}}
    play(cluster, settings=settings)
    settings["mig_layout"] = {"*": {"3g.20gb": 1, "1g.5gb": 2}}
    gres = "Gres=gpu:nvidia_a100_3g.20gb:2,gpu:nvidia_a100_1g.5gb:4"
    said = play(cluster, settings=settings, failed=["n1"]).refusals
    assert "1 of the 3 MIG instances" in said and gres in said and "`types`" not in said
    conf.write_text(conf.read_text().replace("Gres=gpu:a100:2", gres))
    play(cluster, settings=settings)
    assert "AutoDetect=nvml" in cluster.file("n1", "/etc/slurm/gres.conf").read_text()
