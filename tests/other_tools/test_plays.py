"""A site's own role and gresgen's playbooks, under real Ansible."""

import json

from tests.audit.sites import A100, GRES_CONF, SLURM_CONF, node, site, tree
from tests.other_tools.site_role import CONFIG, FROM_GRESGEN, put_role
from tests.rollout.clusters import RIGHT, SETTINGS, WRONG, misbound_cluster, play
from tests.rollout.test_on_real_slurm import assert_bound_rightly


def test_ten_alternating_runs_of_the_role_and_site_change_nothing_after_the_first(tmp_path):
    cluster = site(tmp_path, {}, node("n1"))
    for host in cluster.hosts:
        cluster.file(host, GRES_CONF).parent.mkdir(parents=True)
    own = {"my_slurm_nodes": [], "my_slurm_config": CONFIG, "our_slurm_restarts": False}
    put_role(
        tmp_path, FROM_GRESGEN | own | {"gresgen_settings": {"slurm": {"gres_conf": "site"}, "targets": ["slurm"]}}
    )

    def alternate(times):
        both = [{"ansible.builtin.import_playbook": name} for name in ("gresgen.gpu.site", "slurm.yml")]
        (tmp_path / "both.yml").write_text(json.dumps(both * times))
        return cluster.play(playbook="both.yml")

    before = tree(cluster)
    cluster.play(playbook="gresgen.gpu.collect")
    assert tree(cluster) == before
    cluster.play(playbook="slurm.yml")
    cluster.put(node("n1", (1, 0, 2), [A100] * 3))
    alternate(1)
    assert "Gres=gpu:a100-sxm4-40gb:3" in cluster.file("head", SLURM_CONF).read_text()
    assert cluster.file("n1", GRES_CONF).read_text().count("File=") == 3
    after_first = cluster.snapshot()
    assert not alternate(9).changed and cluster.snapshot() == after_first


def test_the_role_never_renumbers_a_busy_node_and_a_rollout_runs_it_on_idle_ones(tmp_path):
    with misbound_cluster(tmp_path, 2) as cluster:
        statements = cluster.file("head", "slurm.conf").read_text().splitlines()
        config = dict(line.split("=", 1) for line in statements if not line.startswith(("NodeName", "Partition")))
        nodes = [{"name": "g[1-2]", "Sockets": 2, "CoresPerSocket": 4, "ThreadsPerCore": 2}]
        own = {"my_slurm_nodes": nodes, "my_slurm_config": config, "our_slurm_partition": "all"}
        put_role(tmp_path, FROM_GRESGEN | own)
        # The new Type changes the node lines too.
        settings = SETTINGS | {"types": {"*": "ampere"}, "slurm": {"gres_conf": "site", "node_lines": "site"}}
        options = {"settings": settings, "allow": "types"}
        job = cluster.occupy("g1")
        assert "in-service" in play(cluster, playbook="site", status=2, **options).text
        assert "'mistyped' was not found" in play(cluster, slurm_role="mistyped", status=2, **options).text
        assert not cluster.reasons()
        told = play(cluster, max_drained=2, wait=0, status=2, **options)
        assert "g1: drained, with jobs" in told.text, told.raw
        assert_bound_rightly(cluster, "g2")

        cluster.ansible.play(playbook="slurm.yml", **options)
        cluster.restart_slurmd("g1")
        assert cluster.loaded_minors("g1") == WRONG

        cluster.end(job)
        play(cluster, **options)
        assert job in cluster.jobs("ended") and not cluster.reasons() and cluster.loaded_minors("g1") == RIGHT
        assert_bound_rightly(cluster, "g1")
        assert cluster.run("sinfo", "--noheader", "--format=%N %G").startswith("g[1-2] gpu:ampere:2")
