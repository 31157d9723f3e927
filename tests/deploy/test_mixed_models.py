"""A node with mixed models gets its lines in PCI order and CUDA_DEVICE_ORDER at one restart, or gets neither."""

import shutil

import pytest

from gresgen import api
from gresgen.errors import GresgenError
from gresgen.plan.state import record
from gresgen.targets.slurm.task_prolog import PROFILE, PROLOG
from gresgen.util.hostlist import expand
from tests.adopt import steps, story
from tests.adopt.real_slurm import observe
from tests.deploy.runs import audit, play, remove
from tests.deploy.test_plan import COUNTS, GRES_CONF, INCLUDING, NODES_CONF, PYXIS, SLURM_CONF, node, text
from tests.plays.harness import Cluster
from tests.sim.catalog import at, no_gpus
from tests.sim.machine import Cpus, Gpu, Machine
from tests.working_cluster.site import Site

A100, V100 = "NVIDIA A100-PCIE-40GB", "Tesla V100-PCIE-32GB"
# These follow CUDA's own order, fastest first, so they are right while nothing sets the variable.
NODE_LINES = f"GresTypes=gpu\nNodeName=mix1 {COUNTS} RealMemory=200000 Features=pcie Gres=gpu:fast:1,gpu:old:2\n"
GRES_LINES = (
    "NodeName=mix1 Name=gpu Type=fast File=/dev/nvidia0\nNodeName=mix1 Name=gpu Type=old File=/dev/nvidia[1-2]\n"
)
PLAIN_NODE = f"NodeName=n1 {COUNTS} Gres=gpu:2\n", "NodeName=n1 Name=gpu File=/dev/nvidia[0-1]\n"
PROLOG_LINE = f"TaskProlog={PROLOG}\n"
EXPORT = "export CUDA_DEVICE_ORDER=PCI_BUS_ID\n"
OWN_LINES = INCLUDING.replace("Include nodes.conf\n", NODE_LINES + PLAIN_NODE[0])
KEEPING = {"types": {A100: "fast", V100: "old"}, "slurm": {"cores": False, "flags": []}}
TAKE_OVER = {"settings": KEEPING, "replace_foreign": True, "allow": "memory,parameters"}


def mixed(name="mix1", minors=(1, 2, 0), cuda="missing"):
    cards = zip((1, 2, 3), minors, (0, 0, 1), (V100, V100, A100), strict=True)
    return Machine(name, Cpus(), [Gpu(at(bus), *rest) for bus, *rest in cards], hostname=name, cuda=cuda)


def seed(cluster, files, hosts=None):
    for host in hosts or cluster.hosts:
        for path, content in files.items():
            cluster.seed(host, path, content)
    return cluster


def hand_written(folder, slurm_conf=OWN_LINES, more=None, **hardware):
    files = {SLURM_CONF: slurm_conf, GRES_CONF: GRES_LINES + PLAIN_NODE[1]} | (more or {})
    return seed(Cluster(folder, no_gpus(), node("n1"), mixed(**hardware)), files)


def in_pci_order(slurm_conf=OWN_LINES):
    return slurm_conf.replace("gpu:fast:1,gpu:old:2", "gpu:old:2,gpu:fast:1")


def hosts_with(cluster, path):
    return {host for host in cluster.hosts if cluster.file(host, path).exists()}


def test_a_site_that_relies_on_cudas_own_order_works_before_and_after_on_real_slurm(tmp_path):
    site = Site(tmp_path, mixed()).write_slurm_files(NODE_LINES, GRES_LINES, included=False)
    intent = story.Intent(["mix1"], {"fast": A100, "old": V100})
    seen = observe(site, "mix1", intent.nodes)
    assert seen.depends_on_speed and len(seen.given) == 3 and not intent.wrong_jobs("mix1", seen)
    story.tell(site, intent)


@pytest.mark.parametrize("cuda", ["ok", "missing"])
def test_the_node_is_held_back_until_both_edits_are_made(tmp_path, cuda):
    cluster = hand_written(tmp_path, cuda=cuda)
    cluster.version = "24.11"
    adopted = steps.adopt(cluster)
    assert adopted["held"] == "mix1" and adopted["summary"].count(PROLOG_LINE.strip()) == 1
    from_files = api.adopt(cluster.file("head", "/etc/slurm"), api.load_facts(cluster.facts))
    assert steps.prolog_line_in(from_files.advice()) == PROLOG_LINE

    run = steps.install(cluster, failed=["mix1"])
    assert run.holds == {"node-would-not-work": "mix1", "needs-prolog": "mix1"}
    refusal = run.refusals
    assert "give this node Gres=gpu:old:2,gpu:fast:1, and keep the rest" in refusal and PROLOG_LINE.strip() in refusal
    assert not any(words in refusal for words in ("gres.conf:", "static lines", "adopt", "`types`"))

    seed(cluster, {SLURM_CONF: in_pci_order()})
    for limit in (None, "mix1", "head", None):
        run = steps.install(cluster, limit, failed=["mix1"] if limit != "head" else [])
        assert steps.prolog_line_in(run.text) == PROLOG_LINE
    assert not hosts_with(cluster, PROFILE) and text(cluster, GRES_CONF, "mix1").startswith(GRES_LINES)

    seed(cluster, {SLURM_CONF: OWN_LINES + PROLOG_LINE})
    assert "mix1: slurm.conf names the TaskProlog" in steps.install(cluster, failed=["mix1"]).text
    seed(cluster, {SLURM_CONF: in_pci_order() + PROLOG_LINE})
    assert not any("TaskProlog" in each for each in steps.install(cluster).fleet["warnings"])
    assert hosts_with(cluster, PROLOG) == {"mix1", "n1"} and not hosts_with(cluster, PROFILE)


@pytest.mark.parametrize(
    ("line", "files", "words"),
    [
        ("TaskProlog=/mine\n", {"/mine": "#!/bin/sh\n"}, "Set slurm.task_prolog: /mine, so that your prolog still"),
        ("TaskProlog=/mine\n", {"/mine": f"echo {EXPORT}"}, None),
        ("", {"/etc/profile.d/cuda.sh": EXPORT}, None),
        ("", {PROFILE: f"# Written by gresgen\n{EXPORT}"}, "Add this line"),
        ("", {"/etc/slurm/plugstack.conf": PYXIS}, "confine jobs with ConstrainDevices=yes"),
        ("TaskPlugin=task/cgroup\n", {"/etc/slurm/cgroup.conf": "ConstrainDevices=yes\n"}, None),
        (f"NodeName=cpu1 {COUNTS}\n", {}, "not known to be on cpu1"),
    ],
)
def test_what_lets_the_node_through(tmp_path, line, files, words):
    cluster = hand_written(tmp_path, in_pci_order() + line, files)
    settings = KEEPING | {"overrides": [{"nodes": "n1", "slurm": {"typed": False}}]}
    run = play(cluster, failed=["mix1"] if words else [], **TAKE_OVER | {"settings": settings})
    assert run.holds == ({"needs-prolog": "mix1"} if words else {})
    assert not words or words in run.refusals
    assert "echo" not in run.text
    # A login script that is there already stays, since jobs may rely on it.
    assert hosts_with(cluster, PROFILE) == (set(cluster.hosts) if PROFILE in files else set())


def test_a_site_with_pyxis_is_not_told_to_add_a_prolog_that_would_rebind_a_mixed_node(tmp_path):
    cluster = seed(included(tmp_path), {"/etc/slurm/plugstack.conf": PYXIS})
    settings = KEEPING | {"overrides": [{"nodes": "mix1", "targets": []}]}
    assert "TaskProlog" not in play(cluster, **TAKE_OVER | {"settings": settings}).text


def included(folder, extra="", **hardware):
    return hand_written(folder, INCLUDING + extra, {NODES_CONF: NODE_LINES + PLAIN_NODE[0]}, **hardware)


def test_the_other_nodes_get_the_prolog_before_the_line_is_asked_for(tmp_path):
    cluster, options = included(tmp_path), TAKE_OVER | {"settings": KEEPING | {"node_programs": False}}
    run = play(cluster, failed=["mix1"], **options)
    assert f"n1: {PROLOG}, because mix1 mixes GPU models" in run.fleet["plan"] and hosts_with(cluster, PROLOG) == {"n1"}
    assert "TaskProlog" not in text(cluster, NODES_CONF)
    play(seed(cluster, {SLURM_CONF: INCLUDING + steps.prolog_line_in(run.text)}), **options)
    assert "Gres=gpu:old:2,gpu:fast:1" in text(cluster, NODES_CONF) and hosts_with(cluster, PROLOG) == {"mix1", "n1"}
    assert not play(cluster, **options).fleet["warnings"]


def test_a_held_node_keeps_its_order_of_types_even_where_its_devices_would_stay(tmp_path):
    cluster = included(tmp_path, f"NodeName=cpu1 {COUNTS}\n", minors=(0, 1, 2))
    cluster.version = "24.11"
    steps.adopt(cluster, move_node_lines=True)
    for _ in range(2):
        steps.install(cluster, failed=["mix1"])
        assert "Gres=gpu:fast:1,gpu:old:2" in text(cluster, NODES_CONF)


def test_the_line_is_not_asked_for_over_a_node_that_keeps_its_old_order(tmp_path):
    cluster = included(tmp_path)
    settings = KEEPING | {"withhold": [at(1)], "overrides": [{"nodes": "mix1", "targets": []}]}
    said = play(cluster, **TAKE_OVER | {"settings": settings, "allow": "memory,parameters,gpus"}).text
    assert "Leave it so while mix1 keeps your lines" in said and PROLOG_LINE.strip() not in said


def test_the_login_script_waits_until_every_gpu_node_is_known(tmp_path):
    cluster = hand_written(tmp_path, OWN_LINES.replace("mix1", "n2").replace("gpu:fast:1,gpu:old:2", "gpu:2"))
    del cluster.hosts["mix1"]
    cluster.put(node("n2"))
    seed(cluster, {SLURM_CONF: text(cluster, SLURM_CONF), GRES_CONF: "Name=gpu File=/dev/nvidia[0-1]\n"})
    options = {"settings": {"slurm": {"typed": False}}, "replace_foreign": True, "allow": "cores"}
    play(cluster, "head,n1", **options)
    assert not hosts_with(cluster, PROFILE)
    play(cluster, **options)
    assert hosts_with(cluster, PROFILE) == set(cluster.hosts)


def test_a_node_that_has_our_order_without_a_record_is_only_warned_of_and_a_new_one_is_held(tmp_path):
    cluster = Cluster(tmp_path, no_gpus(), mixed())
    play(cluster)
    # Release 0.1.0 left neither a record nor a prolog.
    (cluster.facts / record.COPY_NAME).unlink()
    for host in cluster.hosts:
        cluster.file(host, record.PATH).unlink()
        shutil.rmtree(cluster.file(host, PROLOG).parent)
    cluster.put(mixed(minors=(2, 0, 1)))
    cluster.put(mixed("mix2"))
    seed(cluster, {SLURM_CONF: f"{INCLUDING}NodeName=cpu1 {COUNTS}\n"})
    run = play(cluster, failed=["mix2"])
    assert "mix1: it mixes GPU models, and a job that does not set" in run.text and "mix1" in run.changed


@pytest.mark.parametrize(
    ("line", "files", "verdict", "words"),
    [
        ("", {}, "unknown", "which model is faster"),
        ("", {PROFILE: f"# Written by gresgen\n{EXPORT}"}, "unknown", "`gresgen verify`"),
        ("", {"/etc/profile.d/cuda.sh": EXPORT}, "misbound", "--export=NONE"),
        (PROLOG_LINE, {}, "misbound", "asked for the Type fast"),
    ],
)
def test_the_audit_goes_by_the_order_that_jobs_get(tmp_path, line, files, verdict, words):
    report = audit(hand_written(tmp_path, OWN_LINES + line, files), "head,mix1")
    said = " ".join(report["summary"].split())
    assert report["nodes"]["mix1"] == verdict and words in said and "echo" not in said
    assert ("[gpu-order]" in said) == (verdict == "misbound")


def after_adopt(folder):
    cluster = hand_written(folder)
    cluster.version = "24.11"
    steps.adopt(cluster)
    return cluster


def test_a_node_whose_types_were_reordered_by_hand_is_drained_on_the_way_in_and_out(tmp_path):
    cluster = seed(after_adopt(tmp_path), {SLURM_CONF: in_pci_order() + PROLOG_LINE})
    assert "mix1" in expand(steps.install(cluster).fleet["drain"])
    assert not steps.install(cluster).fleet["drain"]
    (drain,) = remove(seed(cluster, {SLURM_CONF: OWN_LINES})).fleet["dangers"]
    assert "mix1" in expand(drain.splitlines()[0].partition(": ")[2])


def test_a_removal_keeps_the_pci_order_where_a_login_script_sets_the_variable(tmp_path):
    cluster = seed(after_adopt(tmp_path), {SLURM_CONF: in_pci_order(), "/etc/profile.d/cuda.sh": EXPORT})
    steps.install(cluster)
    with pytest.raises(GresgenError, match=r"mix1\n.* because your login script sets"):
        remove(seed(cluster, {SLURM_CONF: OWN_LINES}))
    remove(seed(cluster, {SLURM_CONF: in_pci_order()}))
    assert text(cluster, GRES_CONF, "mix1").startswith(GRES_LINES)


def test_a_removal_says_to_put_the_sites_own_prolog_back(tmp_path):
    cluster = hand_written(tmp_path, in_pci_order() + PROLOG_LINE)
    for host in cluster.hosts:
        cluster.seed(host, "/mine", "#!/bin/sh\n").chmod(0o755)
    play(cluster, **TAKE_OVER | {"settings": KEEPING | {"slurm": KEEPING["slurm"] | {"task_prolog": "/mine"}}})
    with pytest.raises(GresgenError, match="change the line back to TaskProlog=/mine"):
        remove(cluster)


def test_a_node_that_no_play_has_given_the_named_prolog_is_told_of_until_one_has(tmp_path):
    cluster = seed(after_adopt(tmp_path), {SLURM_CONF: in_pci_order() + PROLOG_LINE})
    report = audit(cluster)
    assert not report["passed"] and "the node lacks that file" in " ".join(report["summary"].split())
    for _ in range(2):
        assert "n1: slurm.conf names the TaskProlog" in steps.install(cluster, "head,mix1").text
    steps.install(cluster)
    assert "TaskProlog" not in steps.install(cluster, "head").text and audit(cluster)["passed"]


def test_adopt_does_not_advise_the_prolog_for_a_node_that_it_would_not_free(tmp_path):
    gpus = [Gpu(at(bus), minor, 0, model) for bus, minor, model in ((1, 1, V100), (2, 0, A100), (3, 2, V100))]
    cluster = Cluster(tmp_path, no_gpus(), node("n1"), Machine("mix1", Cpus(), gpus, hostname="mix1"))
    seed(cluster, {SLURM_CONF: OWN_LINES, GRES_CONF: GRES_LINES + PLAIN_NODE[1]}).version = "24.11"
    result = steps.adopt(cluster)
    assert result["held"] == "mix1" and "interleaved_types" in result["summary"]
    assert PROLOG_LINE.strip() not in result["summary"]


def test_a_removal_finds_an_edit_of_gres_that_no_setting_tells_of(tmp_path):
    cluster = hand_written(tmp_path, in_pci_order() + PROLOG_LINE)
    play(cluster, **TAKE_OVER | {"settings": KEEPING | {"overrides": [{"nodes": "n1", "slurm": {"typed": False}}]}})
    with pytest.raises(GresgenError, match=r"(?s)mix1\n.* to the order of your gres.conf: fast, old"):
        remove(seed(cluster, {SLURM_CONF: in_pci_order()}))
    remove(seed(cluster, {SLURM_CONF: OWN_LINES}))


@pytest.mark.parametrize("limit", ["head,n1", None])
@pytest.mark.parametrize(
    ("line", "files", "source"), [(PROLOG_LINE, {}, "the TaskProlog"), ("", {"/etc/profile.d/a.sh": EXPORT}, "a login")]
)
def test_a_mixed_node_on_the_sites_lines_is_named_once_its_jobs_get_the_variable(tmp_path, limit, line, files, source):
    overrides = [{"nodes": "n1", "slurm": {"typed": False}}, {"nodes": "mix1", "targets": []}]
    options = TAKE_OVER | {"settings": KEEPING | {"overrides": overrides}}
    cluster = hand_written(tmp_path, OWN_LINES + line, files)
    assert f"mix1: it keeps your lines, and {source}" in play(cluster, limit, **options).text
    assert "it keeps your lines" not in play(seed(cluster, {SLURM_CONF: in_pci_order() + line}), **options).text
