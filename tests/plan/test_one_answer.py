"""Install, remove and diff give one answer to the same question."""

import dataclasses

import pytest

from gresgen import api
from gresgen.holds import HoldError
from tests.audit.sites import BASE, COUNTS, GRES_CONF, SLURM_CONF, lines, node, site, tree
from tests.audit.test_remove import HAND_WRITTEN, INCLUDING, TYPED, edit_everywhere, installed
from tests.deploy.runs import play, remove
from tests.sim.machine import Cpus


def with_split_sockets():
    machine = dataclasses.replace(node("n1"), cpus=Cpus(numa_per_socket=2, cores_per_numa=2))
    machine.gpus[1].numa = 3
    return machine


@pytest.mark.parametrize(
    ("changed", "drains"),
    [
        (with_split_sockets, False),
        (lambda: node("n1", minors=(0, 1)), True),
        (lambda: dataclasses.replace(node("n1"), cpus=Cpus(cores_per_numa=6)), True),
        (lambda: dataclasses.replace(node("n1"), memory_mib=1 << 20), False),
    ],
    ids=["only Cores=", "minors", "more cores", "more memory"],
)
def test_diff_asks_for_a_drain_just_where_the_play_does(tmp_path, changed, drains):
    cluster, settings = site(tmp_path, {SLURM_CONF: INCLUDING}), {"slurm": {"version": "22.05"}}
    play(cluster, settings=settings)
    old = api.load_facts(cluster.facts)
    cluster.put(changed())
    result = play(cluster, settings=settings).results["n1"]
    (finding,) = api.diff(old, api.load_facts(cluster.facts), api.load_settings(settings)).findings
    assert (result["drain_required"], result["restart_required"]) == (drains, True)
    assert finding.action == ("drain" if drains else "render") and "restart" in finding.advice


def test_an_error_that_a_node_has_already_does_not_hide_one_that_would_stop_its_slurmd(tmp_path):
    cluster, _ = installed(tmp_path)
    cluster.seed("n1", f"{GRES_CONF}.before-gresgen", lines("0 Type=a100", "0 Type=a100"))
    edit_everywhere(cluster, SLURM_CONF, lambda text: text.replace(COUNTS, f"{COUNTS} RealMemory=99999999"))
    before = tree(cluster)
    with pytest.raises(HoldError, match=r"\[file-repeated\]") as refusal:
        remove(cluster, allow="nodes")
    assert [hold.cause.code for hold in refusal.value.holds] == ["daemon-would-exit"] and tree(cluster) == before
    cluster.seed("n1", f"{GRES_CONF}.before-gresgen", HAND_WRITTEN[GRES_CONF])
    assert remove(cluster).changed == {"head", "n1"}


def test_lint_ignore_silences_an_error_about_a_node_in_neither_direction(tmp_path):
    settings = TYPED | {"lint": {"ignore": ["count-too-low", "file-repeated"]}}
    cluster, _ = installed(tmp_path / "out", settings=settings)
    cluster.seed("n1", f"{GRES_CONF}.before-gresgen", lines("0 Type=a100", "0 Type=a100"))
    with pytest.raises(HoldError, match=r"\[file-repeated\]"):
        remove(cluster, settings=settings)
    cluster = site(tmp_path / "in", {SLURM_CONF: f"{BASE}GresTypes=gpu\nNodeName=n1 {COUNTS} Gres=gpu:a100:3\n"})
    assert play(cluster, settings=settings, failed=["n1"]).holds == {"node-would-not-work": "n1"}
