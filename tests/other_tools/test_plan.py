"""Plays under `slurm.gres_conf: site`, beside a stand-in for the site's tool."""

import json
import tempfile

import pytest

from gresgen import api
from gresgen.common import boot_conf
from gresgen.deploy import role_variables, steps
from gresgen.deploy.records import approved_lines
from tests.audit.sites import A100, BASE, COUNTS, GRES_CONF, SLURM_CONF, lines, node, node_lines, site, tree
from tests.deploy import runs
from tests.support import gresgen

MISBOUND = f"# Ansible managed\n{lines('0 Cores=4-7', '1 Cores=0-3')}"
OWN_NODES = [{"name": "n[1-2]", **dict(pair.split("=") for pair in COUNTS.split()), "Gres": "gpu:2"}]
RIGHT, WRONG = ["/dev/nvidia1", "/dev/nvidia0"], ["/dev/nvidia0", "/dev/nvidia1"]


class Site:
    """Its gres.conf has both nodes' GPUs against their PCI order."""

    def __init__(self, folder):
        files = {SLURM_CONF: BASE + node_lines(names="n[1-2]"), GRES_CONF: MISBOUND}
        self.cluster = site(folder, files, node("n1"), node("n2"))
        self.settings = {"slurm": {"gres_conf": "site", "node_lines": "site", "typed": False, "flags": []}}

    def play(self, limit=None, **options):
        return runs.play(self.cluster, limit, settings=self.settings, **options)

    def collect(self):
        hosts = list(self.cluster.hosts)
        with tempfile.TemporaryDirectory() as scratch:
            state, options = steps.RunState(scratch), {"facts_dir": self.cluster.facts, "settings": self.settings}
            runs.collect(self.cluster, state, runs.Run(), hosts, self.settings)
            return steps.store_facts(state, options, steps.PlayHosts.around(hosts, hosts, hosts, hosts), False)

    def data(self):
        return api.slurm_data(self.cluster.facts, api.load_settings(self.settings))

    def files_of(self, name):
        lines = (line for line in self.data()["gres"] if name in role_variables.expand(line["NodeName"]))
        return [line["File"] for line in lines if "File" in line]

    def run_tool(self):
        def written(line, key):
            return f"NodeName={line[key]} {' '.join(f'{k}={v}' for k, v in sorted(line.items()) if k != key)}\n"

        data = self.data()
        gres = "".join(written(line, "NodeName") for line in role_variables.galaxy_gres(data))
        nodes = "".join(written(line, "name") for line in role_variables.galaxy_nodes(data, OWN_NODES))
        for host in self.cluster.hosts:
            self.cluster.seed(host, GRES_CONF, f"# Ansible managed\n{gres}")
            self.cluster.seed(host, SLURM_CONF, f"{BASE}GresTypes={data['settings']['GresTypes']}\n{nodes}")

    def drift(self):
        return runs.drift(self.cluster, settings=self.settings)


@pytest.fixture
def ours(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def mended(ours):
    ours.play()
    ours.run_tool()
    return ours


def test_collecting_changes_no_host_and_gives_the_tool_the_installed_lines(ours):
    before = tree(ours.cluster)
    assert ours.collect()["stored"] == "head,n[1-2]" and tree(ours.cluster) == before
    assert ours.files_of("n1") == WRONG and ours.data()["by_node"]["n1"]["Gres"] == "gpu:2"
    assert not ours.collect()["changed"]


def test_collecting_takes_no_lost_gpu_for_a_baseline(ours):
    ours.collect()
    ours.cluster.put(node("n1", minors=(1,)))
    assert ours.collect()["held"] == "n1"
    assert len(api.load_facts(ours.cluster.facts)["n1"].gpus) == 2


def test_a_play_leaves_the_file_to_the_tool_and_drift_fails_until_that_has_run(ours):
    assert "Keep them drained until the tool has run" in ours.play().text
    assert ours.cluster.file("n1", GRES_CONF).read_text() == MISBOUND and ours.files_of("n1") == RIGHT
    report = ours.drift()
    assert report["matters"] and "your tool has not written" in report["summary"]
    ours.run_tool()
    assert not ours.drift()["findings"]
    again = ours.play()
    assert not (again.changed or again.fleet["changed"] or again.text)
    assert runs.audit(ours.cluster, settings=ours.settings)["summary"].startswith("Jobs are bound rightly")


def test_a_check_approves_nothing(ours):
    ours.collect()
    ours.play(check=True)
    assert ours.files_of("n1") == WRONG


def test_a_node_that_is_held_back_keeps_its_lines_in_the_data(mended):
    mended.cluster.put(node("n1", minors=(0,)))
    mended.cluster.put(node("n2", minors=(0, 1)))
    assert mended.play(failed=["n1"]).holds == {"hardware-fault": "n1"}
    assert (mended.files_of("n1"), mended.files_of("n2")) == (RIGHT, WRONG)
    assert mended.data()["by_node"]["n1"]["Gres"] == "gpu:2"


def test_neither_new_facts_nor_new_settings_reach_the_tool_without_a_play(mended, tmp_path):
    before = mended.data()
    mended.cluster.put(node("n2", minors=(0, 1)))
    mended.settings["slurm"]["typed"] = True
    assert mended.collect()["stored"] == "n2" and mended.data() == before
    (tmp_path / "gresgen.yml").write_text(json.dumps(mended.settings))
    gresgen("render", mended.cluster.facts, "-c", tmp_path / "gresgen.yml", "-o", tmp_path / "out")
    assert (tmp_path / "out/slurm/gres.conf").read_text().splitlines()[1:] == before["gres_text"].splitlines()[1:]


def test_a_run_without_the_controller_approves_nothing(mended):
    mended.cluster.put(node("n2", minors=(0, 1)))
    assert mended.play("n2", failed=["n2"]).holds == {"controller-missing": "n2"}
    assert mended.files_of("n2") == RIGHT


@pytest.mark.parametrize(("minors", "accept"), [((1, 0, 2), None), ((1,), "n1")])
def test_a_change_of_count_converges_in_one_run(mended, minors, accept):
    mended.cluster.put(node("n1", minors, models=[A100] * 3))
    mended.play(accept=accept)
    # The play may come again before the tool does.
    mended.play()
    mended.run_tool()
    assert f"Gres=gpu:{len(minors)} " in mended.cluster.file("head", SLURM_CONF).read_text()
    assert len(mended.files_of("n1")) == len(minors)
    assert not mended.play().text and not mended.drift()["matters"]


def test_a_change_that_takes_something_from_users_still_needs_consent(ours):
    for host in ours.cluster.hosts:
        ours.cluster.seed(host, SLURM_CONF, BASE + node_lines("gpu:old:2", "n[1-2]"))
        ours.cluster.seed(host, GRES_CONF, MISBOUND.replace("File=", "Type=old File="))
    del ours.settings["slurm"]["typed"]
    assert ours.play(failed=["n1", "n2"]).holds == {"not-asked-for": "n[1-2]"}
    assert ours.data()["by_node"]["n1"]["Gres"] == "gpu:old:2"
    ours.play(allow="types")
    ours.play()
    assert ours.data()["by_node"]["n1"]["Gres"] == "gpu:a100-sxm4-40gb:2"


def test_the_boot_program_stays_until_the_tool_has_dropped_the_stable_paths(mended):
    mended.settings |= {"node_programs": False}
    mended.settings["slurm"]["device_paths"] = "stable"
    mended.play()
    mended.run_tool()
    del mended.settings["slurm"]["device_paths"]
    files = [mended.cluster.file("n1", path) for path in (boot_conf.PROGRAM, boot_conf.PATH)]
    mended.play()
    mended.play()
    assert all(file.exists() for file in files)
    mended.run_tool()
    mended.play()
    assert not any(file.exists() for file in files)


@pytest.mark.parametrize(("text", "cause"), [(None, "lacks .slurm-lines.json"), ("<<<<<<< HEAD", "is damaged")])
def test_without_the_approved_lines_the_tool_gets_none(mended, text, cause):
    path = mended.cluster.facts / approved_lines.NAME
    path.write_text(text) if text else path.unlink()
    with pytest.raises(api.GresgenError, match=cause):
        mended.data()
    path.unlink(missing_ok=True)
    assert not mended.play().changed and mended.files_of("n1") == RIGHT


def test_a_removal_leaves_the_tools_files(mended):
    before = mended.cluster.file("n1", GRES_CONF).read_text()
    runs.remove(mended.cluster, settings=mended.settings)
    assert mended.cluster.file("n1", GRES_CONF).read_text() == before
    assert not mended.cluster.file("n1", boot_conf.PROGRAM).exists()


@pytest.mark.parametrize(
    ("first_line", "name", "variable"),
    [
        ("# Ansible managed", "Ansible", "gresgen_slurm_role"),
        ("## This file is maintained by Ansible - ALL MODIFICATIONS WILL BE REVERTED", "galaxyproject", "galaxy_gres"),
        ("# File managed by Puppet. Do not edit.", "Puppet", None),
        ("# Our GPUs. We should try Ansible one day.", None, None),
    ],
)
def test_adopt_notices_the_tool_that_writes_the_file(ours, tmp_path, first_line, name, variable):
    ours.collect()
    folder = ours.cluster.seed("head", GRES_CONF, MISBOUND.replace("# Ansible managed", first_line)).parent
    said = gresgen("adopt", folder, "--facts", ours.cluster.facts, "-o", tmp_path / "gresgen.yml").stderr
    assert api.load_settings(tmp_path / "gresgen.yml").has_other_tool == bool(name)
    assert name in said if name else "gres_conf" not in said
    variables = tmp_path / "gresgen-variables.yml"
    assert variable in variables.read_text() if variable else not variables.exists()
