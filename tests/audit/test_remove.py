"""A removal puts back what was there, or refuses before it touches a host."""

import json
import os
import random
import shutil

import pytest

from gresgen.errors import GresgenError
from gresgen.holds import HoldError
from gresgen.node.agent.undo_notes import HOST_NOTES
from gresgen.node.agent.unmerge import SiteEditedOurLines, unmerge
from gresgen.targets.slurm.task_prolog import PROLOG
from tests.audit.sites import BASE, GRES_CONF, NODES_CONF, SLURM_CONF, lines, node, node_lines, site, tree
from tests.deploy.runs import play, remove
from tests.plays.harness import Cluster
from tests.rig.node import SimulatedNode
from tests.support import BIN, require_root

TYPED = {"types": {"*": "a100"}, "slurm": {"cores": True}}
HAND_WRITTEN = {SLURM_CONF: BASE + node_lines("gpu:a100:2"), GRES_CONF: lines("[0-1] Type=a100 # caf\xe9\r")}
INCLUDING = f"{BASE}Include nodes.conf\n"
TORQUE = {"targets": ["torque"], "torque": {"translate": True}}
TORQUE_NODES = "/var/spool/torque/server_priv/nodes"


def installed(folder, files=HAND_WRITTEN, settings=TYPED, **options):
    cluster = site(folder, files)
    before = tree(cluster)
    play(cluster, settings=settings, replace_foreign=True, **options)
    assert tree(cluster) != before
    return cluster, before


def assert_refused(cluster, codes, words="", limit=None):
    before = tree(cluster), cluster.snapshot()
    with pytest.raises(HoldError, match=f"(?s){words or ''}") as refusal:
        remove(cluster, limit)
    assert {hold.cause.code for hold in refusal.value.holds} == set(codes.split())
    assert (tree(cluster), cluster.snapshot()) == before


def edit_everywhere(cluster, path, change):
    for host in cluster.hosts:
        cluster.seed(host, path, change(cluster.file(host, path).read_text()))


def test_all_is_as_it_was_and_the_next_install_is_a_first_one(tmp_path):
    cluster = site(tmp_path, HAND_WRITTEN)
    cluster.file("n1", "/usr/local/sbin").mkdir(parents=True)
    cluster.file("n1", GRES_CONF).chmod(0o646)
    if os.getuid() == 0:
        os.chown(cluster.file("n1", GRES_CONF), 64030, 64030)
    before = tree(cluster)
    play(cluster, settings=TYPED, replace_foreign=True)
    with_gresgen = tree(cluster), cluster.snapshot()
    assert GRES_CONF in remove(cluster, check=True).results["n1"]["files"]
    assert (tree(cluster), cluster.snapshot()) == with_gresgen
    assert "n1: the earlier files may bind jobs wrongly" in remove(cluster).text and tree(cluster) == before
    again = remove(cluster)
    assert (again.changed, again.fleet["changed"], again.text) == (set(), False, "")
    assert not (cluster.facts / ".installed.json").exists()
    play(cluster, settings=TYPED, replace_foreign=True)
    assert tree(cluster).keys() == with_gresgen[0].keys()


def test_an_install_without_notes_is_removed_too(tmp_path):
    cluster, before = installed(tmp_path)
    for host in cluster.hosts:
        cluster.file(host, HOST_NOTES).unlink()
    remove(cluster)
    assert {path: state for path, state in tree(cluster).items() if state[0]}.items() <= before.items()
    assert not list(cluster.root("n1").rglob("*gresgen*"))


def test_it_names_each_line_that_needs_our_files(tmp_path):
    cluster, _ = installed(tmp_path, {SLURM_CONF: INCLUDING})
    assert_refused(
        cluster,
        "file-still-included gres-conf-needed",
        r"slurm.conf:6 includes a file that gresgen wrote.*needs /etc/slurm/gres.conf",
    )
    edit_everywhere(cluster, SLURM_CONF, lambda _: f"{BASE}TaskProlog={PROLOG}\n{node_lines('gpu:a100:2')}")
    assert_refused(
        cluster,
        "file-still-named gres-conf-needed",
        rf"slurm.conf:6 names {PROLOG}.*Gres= at /etc/slurm/slurm.conf:8 needs",
    )
    edit_everywhere(cluster, SLURM_CONF, lambda text: text.replace("TaskProlog", "#TaskProlog"))
    edit_everywhere(cluster, GRES_CONF, lambda _: "Name=gpu Type=a100 File=/dev/gresgen/gpu[0-1]\n")
    assert_refused(cluster, "file-still-named", "gres.conf:1 names /dev/gresgen")
    edit_everywhere(cluster, GRES_CONF, lambda _: HAND_WRITTEN[GRES_CONF])
    remove(cluster)
    assert {path.name for path in cluster.root("n1").rglob("*.*")} == {"slurm.conf", "gres.conf"}


def test_it_refuses_earlier_files_that_would_now_drain_a_node(tmp_path):
    cluster, _ = installed(tmp_path)
    cluster.seed("n1", f"{GRES_CONF}.before-gresgen", lines("0 Type=a100"))
    assert_refused(
        cluster, "node-would-be-drained", "n1\n  with the earlier files back.*count-too-low.*gresgen_allow=nodes"
    )
    assert "the earlier files drain it" in remove(cluster, allow="nodes").fleet["plan"]
    assert cluster.file("n1", GRES_CONF).read_text() == lines("0 Type=a100")


def test_earlier_files_that_would_stop_a_daemon_cannot_be_allowed(tmp_path):
    cluster, _ = installed(tmp_path)
    cluster.seed("n1", f"{GRES_CONF}.before-gresgen", lines("0 Type=a100", "0 Type=a100"))
    with pytest.raises(GresgenError, match=r"\[file-repeated\]\.$"):
        remove(cluster, allow="nodes")


def test_it_refuses_to_open_a_card_that_only_our_files_withhold(tmp_path):
    files = {SLURM_CONF: BASE + node_lines(), GRES_CONF: lines("[0-1]")}
    settings = {"withhold": [node("n1").gpus[0].pci], "slurm": {"typed": False}}
    cluster, _ = installed(tmp_path, files, settings, allow="gpus,cores")
    assert_refused(cluster, "users-would-lose", "gpu:1 becomes gpu:2, which opens a card.*gresgen_allow=gpus")


def test_what_only_the_earlier_gres_conf_includes_is_judged(tmp_path):
    files = HAND_WRITTEN | {GRES_CONF: "Include gpus.conf\n", "/etc/slurm/gpus.conf": HAND_WRITTEN[GRES_CONF]}
    cluster, before = installed(tmp_path, files)
    remove(cluster)
    assert tree(cluster) == before


def test_a_node_line_changes_on_the_node_and_the_controller_together(tmp_path):
    files = {SLURM_CONF: INCLUDING, NODES_CONF: node_lines(), GRES_CONF: lines("[0-1]")}
    cluster, before = installed(tmp_path, files, allow="cores")
    for limit, codes in (("n1", "one-side-only users-would-lose"), ("head", "one-side-only")):
        assert_refused(cluster, codes, "n1\n  its node line", limit)
    assert_refused(cluster, "users-would-lose", "the GPUs lose the Type a100.*gresgen_allow=types")
    remove(cluster, allow="types,memory")
    assert tree(cluster) == before


def test_a_configless_node_keeps_the_prolog_that_the_controller_names(tmp_path):
    cluster = site(tmp_path, {})
    cluster.seed("head", SLURM_CONF, f"SlurmctldParameters=enable_configless\nTaskProlog={PROLOG}\n{INCLUDING}")
    play(cluster)
    assert_refused(cluster, "controller-unseen", limit="n1")
    shutil.copytree(cluster.file("head", "/etc/slurm"), cluster.file("n1", "/run/slurm/conf"))
    assert_refused(cluster, "file-still-named", f"names {PROLOG}", "n1")


def test_the_prolog_stays_until_the_slurmd_that_may_name_it_is_gone(tmp_path):
    cluster, before = installed(tmp_path)
    process = {"stat": "7 (slurmd) S" + " 0" * 30, "status": "Name:\tslurmd\nUid:\t0\t0\t0\t0\n"}
    for name, text in (process | {"comm": "slurmd", "cmdline": "slurmd"}).items():
        cluster.seed("n1", f"/proc/7/{name}", text)
    assert "you have restarted slurmd" in remove(cluster).text and cluster.file("n1", PROLOG).exists()
    assert not remove(cluster).changed
    shutil.rmtree(cluster.file("n1", "/proc"))
    remove(cluster)
    assert tree(cluster) == before


def test_no_host_changes_after_the_controller_has_failed(tmp_path):
    cluster, _ = installed(tmp_path)
    with_gresgen = tree(cluster)
    run = remove(cluster, before_apply=lambda: cluster.seed("head", GRES_CONF, "# new\n"), failed=["head", "n1"])
    assert "changed while the play ran" in run.failures["head"]
    assert [path for path, state in with_gresgen.items() if tree(cluster)[path] != state] == [
        cluster.file("head", GRES_CONF)
    ]


@pytest.mark.parametrize(
    ("target", "files"),
    [
        ("torque", {TORQUE_NODES: "n[1-2] np=16\r\nc1 np=4", "/var/spool/torque/mom_priv/config": "$logevent 1\n"}),
        ("lsf", {"/usr/share/lsf/conf/lsf.conf": "LSF_GPU_AUTOCONFIG=N\n", "/usr/share/lsf/conf/lsf.shared": "#\n"}),
        (
            "openpbs",
            {
                "/var/spool/pbs/sched_priv/sched_config": 'resources: "ncpus, mem"\n',
                "/var/spool/pbs/mom_priv/config.d/gresgen": "the site's\n",
            },
        ),
    ],
)
def test_the_files_of_other_schedulers_come_back_without_the_settings(tmp_path, target, files):
    cluster, before = installed(tmp_path, files, TORQUE | {"targets": [target]})
    remove(cluster)
    assert tree(cluster) == before


def test_a_sites_later_edits_of_a_merged_file_stay(tmp_path):
    theirs = "n1 np=16 gpus=1\nc1 np=4\n"
    cluster, _ = installed(tmp_path, {TORQUE_NODES: theirs}, TORQUE)
    edit_everywhere(cluster, TORQUE_NODES, lambda text: f"c0 np=4\n{text}")
    cluster.put(node("n1", (0, 1, 2), ["T4"] * 3))
    play(cluster, settings=TORQUE)
    cluster.seed("n1", TORQUE_NODES, cluster.file("n1", TORQUE_NODES).read_text().replace("np=16", "np=8"))
    on_n1 = {path: state for path, state in tree(cluster).items() if path.is_relative_to(cluster.root("n1"))}
    assert "was edited where gresgen wrote 'n1 np=16 gpus=3" in remove(cluster, failed=["n1"]).failures["n1"]
    assert cluster.file("head", TORQUE_NODES).read_text() == f"c0 np=4\n{theirs}"
    assert on_n1.items() <= tree(cluster).items()


def test_unmerge_keeps_edits_elsewhere_in_the_file():
    for seed in range(300):
        choose = random.Random(seed).choice
        # Each line as it was, as we left it, and as the site then left it.
        changes = [("a{}\n",) * 3, ("a{}\n", "b{}\n", "b{}\n"), ("", "c{}\n", "c{}\n")]
        rows = [choose([*changes, ("a{}\n", "a{}\n", "d{}\n"), ("a{}\n", "a{}\n", "")]) for _ in range(8)]
        rows = [[text.format(number) for text in row] for number, row in enumerate(rows)]
        before, after, now = ("".join(column) for column in zip(*rows, strict=True))
        assert unmerge(before, after, now) == "".join(new if old == ours else old for old, ours, new in rows), seed


def test_unmerge_refuses_a_sites_row_inside_our_section():
    with pytest.raises(SiteEditedOurLines):
        unmerge("a\n", "a\nBegin\nours\nEnd\n", "a\nBegin\nours\ntheirs\nEnd\n")
    assert unmerge("a", "a\nours\n", "a\nours\ntheirs\n") == "a\ntheirs\n"


def test_links_go_and_modes_come_back_on_a_live_node(tmp_path):
    require_root()
    machine = node("n1")
    machine.gpus[0].compute_mode = 3
    with SimulatedNode(machine) as live:
        cluster = Cluster(tmp_path)
        cluster.put_live(live)
        cluster.hosts["n1"] |= {"gresgen_root": "", "gresgen_sysroot": "/"}

        def state():
            gpus = json.loads(live.run(BIN / "gresgen", "collect").stdout)["gpus"]
            found = live.run("find", "/etc/slurm", "/etc/systemd", "/usr/local/sbin", "/dev", "-path", "*gres*").stdout
            return [(gpu["compute_mode"], gpu["persistence_mode"]) for gpu in gpus], found

        before = state()
        play(cluster, settings={"compute_mode": "prohibited", "persistence_mode": False})
        assert state()[0] == [("prohibited", False)] * 2 and "/dev/gresgen/gpu0" in state()[1]
        remove(cluster)
        assert state() == before and before[0][0] == ("exclusive_process", True)


def test_the_playbook_removes(tmp_path):
    cluster, before = installed(tmp_path)
    outcome = cluster.play("--diff", playbook="gresgen.gpu.remove")
    assert outcome.changed == {"head", "n1"} and "+Name=gpu File=/dev/nvidia[0-1]" in outcome.raw
    assert tree(cluster) == before
