"""What site, drift and the audit say of lines that a running slurmd has not loaded. slurmd is a folder under /proc."""

import pytest

from gresgen.deploy import steps
from gresgen.node.agent import loaded
from tests.audit.sites import BASE, GRES_CONF, SLURM_CONF, lines, node, node_lines, site, tree
from tests.deploy.runs import audit, drift, play, remove

NOT_LOADED = "installed, not yet loaded"
# For a node with reversed minors: another order with wrong cores, and the right order with crossed cores.
BY_MINOR, CROSSED = lines("0 Cores=4-7", "1 Cores=0-3"), lines("1 Cores=4-7", "0 Cores=0-3")
SETTINGS = {"slurm": {"node_lines": "site"}, "types": {"*": "a100"}}


class Killed(BaseException):
    pass


def start_slurmd(cluster, host):
    process = {"stat": "7 (slurmd) S" + " 0" * 30, "status": "Name:\tslurmd\nUid:\t0\t0\t0\t0\n"}
    for name, text in (process | {"comm": "slurmd", "cmdline": "slurmd"}).items():
        cluster.seed(host, f"/proc/7/{name}", text)
    pid_file, link = cluster.seed(host, "/run/slurmd.pid", "7\n"), cluster.file(host, "/proc/7/fd/6")
    if not link.is_symlink():
        link.parent.mkdir()
        link.symlink_to(pid_file)


def running(folder, gres_conf, names=("n1",)):
    files = {SLURM_CONF: BASE + node_lines("gpu:a100:2", ",".join(names)), GRES_CONF: typed(gres_conf)}
    cluster = site(folder, files, *map(node, names))
    for name in names:
        start_slurmd(cluster, name)
    return cluster


def typed(gres_conf):
    return gres_conf.replace("Name=gpu", "Name=gpu Type=a100")


def install(cluster, limit=None, **options):
    return play(cluster, limit, settings=SETTINGS, replace_foreign=True, **options)


def found_by_drift(cluster):
    report = drift(cluster, settings=SETTINGS)
    return report["matters"], [(each["kind"], each["action"]) for each in report["findings"]]


@pytest.mark.parametrize(("gres_conf", "action"), [(BY_MINOR, "drain"), (CROSSED, "restart")], ids=["order", "cores"])
def test_each_playbook_says_it_until_slurmd_has_read_the_lines(tmp_path, gres_conf, action):
    cluster = running(tmp_path, gres_conf)
    install(cluster)
    again = install(cluster)
    assert not again.changed and NOT_LOADED in " ".join(again.text.split())
    assert (again.fleet["drain"], again.fleet["restart"]) == ("n1" if action == "drain" else "", "n1")
    assert found_by_drift(cluster) == (True, [("not-loaded", action)])
    report = audit(cluster)
    assert report["nodes"]["n1"] == "misbound" and NOT_LOADED in report["summary"]

    start_slurmd(cluster, "n1")
    assert install(cluster).fleet["restart"] == "" and found_by_drift(cluster) == (False, [])
    report = audit(cluster)
    assert report["nodes"]["n1"] == "right" and "loaded" not in report["summary"]


@pytest.mark.parametrize("installs_before_the_kill", [1, 2, 3])
def test_the_run_after_a_killed_one_lists_every_drain(tmp_path, monkeypatch, installs_before_the_kill):
    cluster, real, done = running(tmp_path, BY_MINOR, ("n1", "n2")), steps.install_host, []

    def install_and_die(*arguments):
        done.append(real(*arguments))
        if len(done) == installs_before_the_kill:
            raise Killed
        return done[-1]

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(steps, "install_host", install_and_die)
        install(cluster)
    assert install(cluster).fleet["drain"] == "n[1-2]"


def test_a_second_install_does_not_forget_what_is_loaded(tmp_path):
    cluster = running(tmp_path, BY_MINOR)
    install(cluster)
    with cluster.file("n1", GRES_CONF).open("a") as file:
        file.write("# a remark\n")
    assert install(cluster).changed == {"n1"}
    assert found_by_drift(cluster) == (True, [("not-loaded", "drain")])


def test_a_change_in_another_nodes_lines_is_owed_by_that_node_alone(tmp_path):
    cluster = running(tmp_path, BY_MINOR, ("n1", "n2"))
    install(cluster)
    for name in ("n1", "n2"):
        start_slurmd(cluster, name)
    cluster.put(node("n2", minors=(0, 1)))
    assert "n1" in install(cluster).changed
    assert install(cluster).fleet["restart"] == "n2"


def test_a_reconfigure_during_a_play_hides_nothing_of_a_node_whose_lines_stay(tmp_path):
    cluster = running(tmp_path, BY_MINOR, ("n1", "n2"))
    install(cluster)

    def reconfigure():
        for name in ("n1", "n2"):
            start_slurmd(cluster, name)

    reconfigure()
    earlier = cluster.file("n1", GRES_CONF).read_text()
    for minors in ((0, 1), (1, 0), (0, 1)):
        cluster.put(node("n2", minors=minors))
        install(cluster, before_install=reconfigure)
        assert install(cluster).fleet["drain"] == "n2"
    reconfigure()
    cluster.seed("n1", GRES_CONF, earlier)
    assert install(cluster, check=True).fleet["drain"] == "n1"


def test_a_file_that_another_host_has_replaced_first_is_noted_too(tmp_path):
    cluster = running(tmp_path, BY_MINOR)

    def as_on_a_shared_folder():
        other = running(tmp_path / "other", BY_MINOR)
        install(other)
        cluster.seed("n1", GRES_CONF, other.file("n1", GRES_CONF).read_text())

    install(cluster, before_install=as_on_a_shared_folder)
    assert found_by_drift(cluster) == (True, [("not-loaded", "drain")])


@pytest.mark.parametrize("damage", ["{", '{"reading": 1, "replaced": 2}', None])
def test_without_a_whole_note_a_drain_is_advised_and_drift_passes(tmp_path, damage):
    cluster = running(tmp_path, BY_MINOR)
    install(cluster)
    if damage:
        cluster.seed("n1", loaded.INDEX, damage)
    else:
        next(cluster.file("n1", loaded.FOLDER).glob("?" * 64)).write_text("other")
    assert install(cluster).fleet["drain"] == "n1"
    assert found_by_drift(cluster) == (False, [("perhaps-not-loaded", "drain")])


def test_the_audit_fails_on_installed_lines_that_will_do_harm_once_they_are_loaded(tmp_path):
    cluster = running(tmp_path, lines("1 Cores=0-3", "0 Cores=4-7"))
    install(cluster)
    cluster.seed("n1", GRES_CONF, typed(CROSSED))
    report = audit(cluster)
    assert (report["nodes"]["n1"], report["passed"]) == ("right", False)
    assert "Under the installed lines" in report["summary"]


def test_a_check_notes_nothing_and_a_removal_takes_the_note_away(tmp_path):
    cluster = running(tmp_path, BY_MINOR)
    before = tree(cluster)
    install(cluster, check=True)
    assert tree(cluster) == before
    install(cluster)
    assert cluster.file("n1", loaded.INDEX).exists()
    remove(cluster, settings=SETTINGS)
    assert not cluster.file("n1", "/etc/gresgen").exists()
