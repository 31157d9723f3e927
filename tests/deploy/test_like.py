"""Plays with nodes that borrow their facts, and on hosts without a slurm.conf."""

import shutil

import pytest

from gresgen.facts import store
from gresgen.plan.state import record
from tests.deploy.runs import play
from tests.deploy.test_plan import GRES_CONF, INCLUDING, NODES_CONF, SLURM_CONF, installed, node, site, text

LIKE = {"overrides": [{"nodes": "c[1-2]", "like": "n1"}]}


@pytest.fixture
def cluster(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING})
    run = play(cluster, settings=LIKE)
    assert "c[1-2]: their lines are borrowed" in run.text and "has a slurm.conf" not in run.text
    return cluster


def test_borrowed_facts_give_lines_and_are_neither_stored_nor_recorded(cluster):
    assert "NodeName=c[1-2] Name=gpu" in text(cluster, GRES_CONF)
    recorded = record.decode(text(cluster, record.PATH), "record").nodes
    assert set(store.read_all(cluster.facts)) == set(recorded) == {"head", "n1", "n2"}
    before = installed(cluster)
    shutil.rmtree(cluster.facts)
    assert play(cluster, "head", settings=LIKE).fleet["warnings"] == [] and installed(cluster) == before


def test_own_facts_win_though_they_have_less_and_retiring_them_borrows_again(cluster):
    borrowed = text(cluster, GRES_CONF)
    cluster.put(node("c1", minors=(0,), model="NVIDIA L4"))
    cluster.seed("c1", SLURM_CONF, INCLUDING)
    play(cluster, settings=LIKE)
    assert "NodeName=c1 Name=gpu Type=l4" in text(cluster, GRES_CONF)
    store.retire(cluster.facts, "c1")
    del cluster.hosts["c1"]
    play(cluster, settings=LIKE, allow="types")
    assert "c1" not in store.read_all(cluster.facts) and text(cluster, GRES_CONF) == borrowed


def test_a_lender_without_facts_holds_back_its_nodes_alone_and_dropping_like_removes_them(cluster):
    run = play(cluster, settings={"types": {"*": "big"}, "overrides": [{"nodes": "c[1-2]", "like": "n9"}]})
    assert run.fleet["held"] == "c[1-2]" and "n9 has no facts" in run.text
    assert "NodeName=c[1-2] Name=gpu Type=a100" in text(cluster, GRES_CONF) and "Type=big" in text(cluster, GRES_CONF)
    play(cluster, settings={"types": {"*": "big"}})
    assert "c[1-2]" not in text(cluster, GRES_CONF) + text(cluster, NODES_CONF)


def test_hosts_without_a_slurm_conf_are_told_once_where_to_get_its_lines(tmp_path):
    cluster = site(tmp_path, {})
    assert "out/slurm/slurm.conf.example" in play(cluster).text
    assert "example" not in play(cluster).text and not [path for path in installed(cluster) if "example" in path]
