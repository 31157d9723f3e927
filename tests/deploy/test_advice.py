"""What a play tells the admin to do, and what it does not."""

import pytest

from gresgen.plan.install.advice import ONLY_A_CHECK
from gresgen.plan.wording import ADVICE
from tests.deploy.runs import play
from tests.deploy.test_plan import BASE, COUNTS, GRES_CONF, INCLUDING, NODES_CONF, SLURM_CONF, site

OWN_NODE_LINES = {"slurm": {"node_lines": "site", "typed": False, "flags": [], "cores": True}}


def gres_conf(*gpus):
    return "".join(f"Name=gpu File=/dev/nvidia{gpu}\n" for gpu in gpus)


def hand_written(folder, gpus, more="", hosts=None):
    slurm_conf = f"{BASE}{more}GresTypes=gpu\nNodeName=n[1-2] {COUNTS} Gres=gpu:2\n"
    return site(folder, {SLURM_CONF: slurm_conf, GRES_CONF: gres_conf(*gpus)}, hosts)


@pytest.mark.parametrize(
    ("gpus", "drained"),
    [(("1 Cores=0-3", "0 Cores=4-7"), ""), (("1 Cores=4-7", "0 Cores=0-3"), ""), (("0", "1"), "n[1-2]")],
    ids=["links", "cores", "order"],
)
def test_of_the_binding_only_a_new_order_needs_a_drain(tmp_path, gpus, drained):
    settings = {"slurm": OWN_NODE_LINES["slurm"] | {"keep_right_lines": False}}
    run = play(hand_written(tmp_path, gpus), settings=settings, replace_foreign=True)
    assert "binding:" in run.text and run.fleet["drain"] == drained
    assert (run.results["n1"]["drain_required"], run.results["n1"]["restart_required"]) == (bool(drained), True)


def test_a_configless_node_is_restarted_for_new_cores(tmp_path):
    cluster = hand_written(tmp_path, "10", "SlurmctldParameters=enable_configless\n", ["head"])
    result = play(cluster, settings=OWN_NODE_LINES, replace_foreign=True).results["n1"]
    assert (result["drain_required"], result["restart_required"]) == (False, True)


def test_other_sockets_on_the_node_line_need_a_drain(tmp_path):
    nodes_conf = "GresTypes=gpu\nNodeName=n[1-2] Sockets=1 CoresPerSocket=8 ThreadsPerCore=2 Gres=gpu:2\n"
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING, NODES_CONF: nodes_conf, GRES_CONF: gres_conf(1, 0)})
    run = play(cluster, settings={"slurm": {"typed": False, "flags": []}}, replace_foreign=True, allow="cores")
    assert run.fleet["drain"] == "n[1-2]"


def test_a_check_says_that_nothing_was_installed(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING})
    assert play(cluster, check=True).fleet["warnings"][-1] == ONLY_A_CHECK
    assert ONLY_A_CHECK not in play(cluster).text


def test_a_new_cluster_is_told_to_start_slurm_and_not_to_restart_it(tmp_path):
    cluster = site(tmp_path, {})
    said = play(cluster).text
    assert ADVICE["restart"] not in said and "then start Slurm" in said
    assert said.endswith(f"run: gresgen render {cluster.facts} -o out")
