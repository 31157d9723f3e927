"""A play asks before new Cores= or shares make Slurm refuse a large request that ran."""

from tests.adopt import steps
from tests.deploy.runs import play
from tests.deploy.test_mixed_models import seed
from tests.deploy.test_plan import COUNTS, GRES_CONF, INCLUDING, SLURM_CONF, node
from tests.plays.harness import Cluster
from tests.sim.catalog import no_gpus


def plain_site(folder, gres, gres_conf):
    lines = f"GresTypes=gpu,shard\nNodeName=n1 {COUNTS} Gres={gres}\n"
    files = {SLURM_CONF: INCLUDING.replace("Include nodes.conf\n", lines), GRES_CONF: gres_conf}
    return seed(Cluster(folder, no_gpus(), node("n1")), files)


def test_cores_that_name_the_whole_node_are_not_narrowed_unasked(tmp_path):
    cluster = plain_site(tmp_path, "gpu:2", "Name=gpu File=/dev/nvidia[0-1] Cores=0-7\n")
    run = play(cluster, settings={"slurm": {"typed": False}}, replace_foreign=True, failed=["n1"])
    assert "the GPUs get Cores=" in run.refusals
    cluster.version = "24.11"
    assert "cores: false" in steps.adopt(cluster)["settings"]
    steps.install(cluster)


def test_uneven_shards_are_not_evened_out_unasked(tmp_path):
    shards = "Name=shard File=/dev/nvidia0 Count=6\nName=shard File=/dev/nvidia1 Count=2\n"
    cluster = plain_site(tmp_path, "gpu:2,shard:8", f"Name=gpu File=/dev/nvidia[0-1]\n{shards}")
    settings = {"slurm": {"typed": False, "cores": False, "shards": {"total": 8}}}
    run = play(cluster, settings=settings, replace_foreign=True, failed=["n1"])
    assert "a GPU has at most shard:4, where one had 6" in run.refusals


def test_pinned_types_do_not_ask_for_a_first_cores(tmp_path):
    cluster = plain_site(tmp_path, "gpu:own:2", "Name=gpu Type=own File=/dev/nvidia[0-1]\n")
    run = play(cluster, settings={"types": {"*": "own"}}, replace_foreign=True, failed=["n1"])
    assert "the GPUs get Cores=" in run.refusals
