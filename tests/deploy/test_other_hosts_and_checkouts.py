"""A play takes nothing away because it is run from an old checkout."""

import shutil

import pytest

from gresgen.errors import GresgenError
from tests.audit.sites import BASE, NODES_CONF, SLURM_CONF, node, site, tree
from tests.deploy.runs import play

INCLUDING = {SLURM_CONF: f"{BASE}Include nodes.conf\n"}
OLD = {"slurm": {"version": "24.11"}}
NEW = OLD | {"types": {"*A100*": "fast"}}


def test_last_weeks_checkout_undoes_nothing_unless_that_is_allowed(tmp_path):
    cluster = site(tmp_path, INCLUDING, node("n1"))
    play(cluster, settings=OLD)
    last_week = {"facts_dir": str(shutil.copytree(cluster.facts, tmp_path / "last-week")), "settings": OLD}
    play(cluster, settings=NEW)
    before = tree(cluster)
    with pytest.raises(GresgenError, match=r"older than the installed ones.*gresgen_allow=settings"):
        play(cluster, **last_week)
    assert tree(cluster) == before
    play(cluster, **last_week, allow="settings")
    assert "fast" not in cluster.file("head", NODES_CONF).read_text()


def test_a_checkout_that_is_up_to_date_may_go_back_to_earlier_settings(tmp_path):
    cluster = site(tmp_path, INCLUDING)
    for settings in (OLD, NEW, OLD):
        play(cluster, settings=settings)
    assert "fast" not in cluster.file("head", NODES_CONF).read_text()


@pytest.mark.parametrize("limit", [None, "n1"])
def test_old_settings_are_known_without_their_facts_folder(tmp_path, limit):
    cluster = site(tmp_path, INCLUDING)
    for settings in (OLD, NEW):
        play(cluster, settings=settings)
    shutil.rmtree(cluster.facts)
    with pytest.raises(GresgenError, match="older than the installed ones"):
        play(cluster, limit, settings=OLD)
