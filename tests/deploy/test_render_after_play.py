"""`gresgen render` gives the lines that the play gave, or refuses and names the nodes."""

import json
import subprocess

import pytest

from gresgen.facts import store
from gresgen.plan.state import record
from tests.audit.sites import BASE, COUNTS, GRES_CONF, NODES_CONF, SLURM_CONF, lines, node, node_lines, site
from tests.deploy.runs import play
from tests.support import BIN

SETTINGS = {"types": {"*": "a100"}, "slurm": {"cores": True}}
FILES = {
    SLURM_CONF: f"{BASE}GresTypes=gpu,disk\nNodeName=c1 {COUNTS} Gres=disk:1\n"
    "NodeName=DEFAULT RealMemory=2000\nInclude nodes.conf\n",
    NODES_CONF: f"NodeName=n[1-2] {COUNTS} Gres=gpu:a100:2\n",
    GRES_CONF: lines("0 Type=a100 Cores=4-7", "1 Type=a100 Cores=0-3").replace("Name=", "NodeName=n[1-2] Name=")
    + "NodeName=c1 Name=disk Count=1\n",
}


@pytest.fixture
def cluster(tmp_path):
    """n2 was down in the play, and so has no facts."""
    cluster = site(tmp_path, FILES, node("n1"), node("n2"))
    (tmp_path / "gresgen.yml").write_text(json.dumps(SETTINGS))
    play(cluster, "head,n1", settings=SETTINGS, replace_foreign=True, dest=str(tmp_path / "out"))
    return cluster


def render(cluster, out, *options):
    command = [BIN / "gresgen", "render", cluster.facts, "-o", out, *options]
    return subprocess.run(command, cwd=cluster.folder, capture_output=True, text=True)


def test_a_node_without_facts_keeps_its_lines_until_it_is_retired(cluster):
    done = render(cluster, "out", "--check")
    assert (done.returncode, done.stdout) == (0, "")
    render(cluster, "new")
    for path in (GRES_CONF, NODES_CONF):
        text = (cluster.folder / path.replace("/etc", "new")).read_text()
        assert "NodeName=n2 " in text and text == cluster.file("head", path).read_text()
    store.retire(cluster.facts, "n2")
    render(cluster, "new")
    assert "n2" not in (cluster.folder / "new/slurm/gres.conf").read_text()


def test_a_node_whose_own_lines_are_right_keeps_them_until_its_settings_change(tmp_path):
    right = lines("1 Type=a100 Cores=0-3", "0 Type=a100 Cores=4-7")
    cluster = site(tmp_path, {SLURM_CONF: BASE + node_lines("gpu:a100:2"), GRES_CONF: right})
    settings = SETTINGS | {"slurm": {"node_lines": "site", "flags": []}}
    (tmp_path / "gresgen.yml").write_text(json.dumps(settings))
    play(cluster, settings=settings, dest=str(tmp_path / "out"))
    assert cluster.file("n1", GRES_CONF).read_text() == right and render(cluster, "out", "--check").returncode == 0
    (tmp_path / "gresgen.yml").write_text(json.dumps(settings | {"types": {"*": "fast"}}))
    render(cluster, "out")
    assert "Type=fast" in (tmp_path / "out/slurm/gres.conf").read_text()


def test_it_refuses_facts_that_a_play_has_replaced(cluster):
    old = (cluster.facts / "n1.json").read_bytes()
    cluster.put(node("n1", (0, 1)))
    play(cluster, "head,n1", settings=SETTINGS)
    (cluster.facts / "n1.json").write_bytes(old)
    assert f"n1: {cluster.facts} lacks the facts" in render(cluster, "out").stderr


def test_a_login_host_with_a_gpu_gets_no_lines(cluster):
    cluster.put(node("login"))
    for path in (SLURM_CONF, GRES_CONF, NODES_CONF):
        cluster.seed("login", path, cluster.file("head", path).read_text())
    cluster.seed("login", "/usr/bin/sinfo", "")
    play(cluster, "head,login", settings=SETTINGS)
    assert (
        render(cluster, "new").returncode == 0 and "login" not in (cluster.folder / "new/slurm/nodes.conf").read_text()
    )


@pytest.mark.parametrize(("lost", "named"), [(record.COPY_NAME, "c1,n2: "), ("n1.json", "n1: ")])
def test_it_refuses_where_the_facts_folder_cannot_give_a_nodes_lines(cluster, lost, named):
    before = (cluster.folder / "out/slurm/gres.conf").read_text()
    (cluster.facts / lost).unlink()
    done = render(cluster, "out")
    assert done.returncode == 2 and f"{named}{cluster.facts} lacks the facts" in done.stderr
    assert (cluster.folder / "out/slurm/gres.conf").read_text() == before
