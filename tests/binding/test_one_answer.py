"""Cases in which two parts could give two answers. Each goes through the real collector."""

import re

import pytest

from gresgen.common import boot_conf, gpu_map
from gresgen.common.order_scripts import PROLOG
from gresgen.common.ownership import MARK
from gresgen.normalize.fleet import normalize
from gresgen.settings.site import Site
from gresgen.targets.slurm.task_prolog import PROFILE
from tests.audit.sites import A100, BASE, CGROUP_CONF, GRES_CONF, SLURM_CONF, V100, lines, node, node_lines, site
from tests.binding import parts
from tests.deploy.runs import audit, play
from tests.lint.linting import lint
from tests.sim import catalog
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import facts_of, rendered

A10, T4, A40 = "NVIDIA A10", "Tesla T4", "NVIDIA A40"
RTX2080, RTX3090 = "NVIDIA GeForce RTX 2080 Ti", "NVIDIA GeForce RTX 3090"
VERSION = {"slurm": {"version": "24.11"}}


def files_of(gres_conf, gres="gpu:2", confined=False, more=""):
    slurm_conf = f"{BASE}TaskPlugin=task/cgroup\n{more}{node_lines(gres)}"
    cgroup_conf = f"ConstrainDevices={'yes' if confined else 'no'}\n"
    return {"slurm.conf": slurm_conf, "gres.conf": gres_conf, "cgroup.conf": cgroup_conf}


def answers(machine, files, installed_on=None):
    """Lint's errors, the audit's verdict, and whether the boot check keeps jobs off the node."""
    facts = facts_of(machine)
    out = rendered([facts_of(installed_on) if installed_on else facts], VERSION)
    installed = {path: out[f"nodes/n1{path}"] for path in (boot_conf.PATH, gpu_map.PATH)}
    view = parts.view_of(files, normalize([facts], Site(VERSION)))
    errors = {error.rule.id for error in parts.lint_errors(view)}
    return errors, parts.audit_verdict(view), bool(parts.boot_problems(files, facts, installed))


def on_hosts(files):
    return {SLURM_CONF: files["slurm.conf"], GRES_CONF: files["gres.conf"], CGROUP_CONF: files["cgroup.conf"]}


def test_equal_gpus_of_one_socket_that_swap_minors_keep_no_confined_job_off():
    def machine(*minors):
        return Machine("n1", Cpus(), [Gpu(at(rank + 1), minor, 0) for rank, minor in enumerate(minors)])

    files = files_of(lines("0 Cores=0-3", "1 Cores=0-3"), confined=True)
    assert answers(machine(1, 0), files, installed_on=machine(0, 1)) == ({"gpu-order"}, "harmless", False)


@pytest.mark.parametrize(("confined", "verdict"), [(True, "harmless"), (False, "misbound")])
def test_a_gres_conf_in_minor_order_keeps_jobs_off_only_if_they_are_not_confined(confined, verdict):
    files = files_of(lines("0 Cores=4-7", "1 Cores=0-3"), confined=confined)
    assert answers(node("n1"), files) == ({"gpu-order"}, verdict, not confined)


def test_lint_passes_what_the_play_installed_on_a_confined_node_with_two_models(tmp_path):
    machine = node("n1", models=(V100, A100), cuda="ok")
    # With a SPANK plugin, the play names no TaskProlog.
    files = {SLURM_CONF: f"{BASE}TaskPlugin=task/cgroup\nInclude nodes.conf\n", CGROUP_CONF: "ConstrainDevices=yes\n"}
    cluster = site(tmp_path, files | {"/etc/slurm/plugstack.conf": "required spank_pyxis.so\n"}, machine)
    play(cluster, settings=VERSION)
    installed = {path.name: path.read_text() for path in cluster.file("n1", "/etc/slurm").glob("*.conf")}
    assert "TaskProlog=" not in installed["nodes.conf"]
    found = lint(tmp_path / "lint", installed, "24.11", [facts_of(machine)])
    assert [finding.rule.id for finding in found if finding.rule.severity == "error"] == []
    assert audit(cluster, settings=VERSION)["nodes"]["n1"] == "right"


@pytest.mark.parametrize(
    ("own_line", "is_reported"),
    [("", True), ("Flags=env_uuid", True), ("Flags=env_uuid\nNodeName=n1 AutoDetect=nvml", False)],
)
def test_only_a_nodes_own_uuids_make_cudas_order_harmless(tmp_path, own_line, is_reported):
    gres_conf = (
        "NodeName=n2 AutoDetect=nvml\nNodeName=n2 Name=gpu File=/dev/nvidia[0-1] Flags=env_uuid\n"
        f"NodeName=n1 Name=gpu File=/dev/nvidia[1,0] {own_line}\n"
    )
    files = files_of(gres_conf, more=node_lines(names="n2"))
    found = lint(tmp_path, files, "26.05", [facts_of(node(name, models=(V100, A100))) for name in ("n1", "n2")])
    errors = [(finding.rule.id, finding.nodes) for finding in found if finding.rule.severity == "error"]
    assert errors == [("mixed-models-unordered", "n1")] * is_reported


@pytest.mark.parametrize(
    ("models", "types", "gres"),
    [
        ((A10, A100), ("a10", "a10"), "gpu:a10:2"),
        ((RTX2080, RTX3090), ("rtx3090", "rtx2080"), "gpu:rtx3090:1,gpu:rtx2080:1"),
        ((T4, T4), ("v100", "v100"), "gpu:v100:2"),
    ],
)
def test_every_part_fails_a_card_under_another_models_type(models, types, gres):
    files = files_of(lines(f"1 Type={types[0]}", f"0 Type={types[1]}"), gres, more=f"TaskProlog={PROLOG}\n")
    assert answers(node("n1", models=models), files) == ({"types-crossed"}, "misbound", True)


@pytest.mark.parametrize("cuda", ["ok", "missing"])
def test_a_node_that_is_wrong_in_each_of_cudas_orders_is_wrong(tmp_path, cuda):
    gpus = [Gpu(at(rank + 1), rank, rank // 2, model) for rank, model in enumerate((T4, T4, A40, A40))]
    machine = Machine("n1", Cpus(), gpus, cuda=cuda)
    files = files_of(lines("[0-1] Type=t4 Cores=4-7", "[2-3] Type=a40 Cores=0-3"), "gpu:t4:2,gpu:a40:2")
    assert answers(machine, files)[1:] == ("misbound", True)
    report = audit(site(tmp_path, on_hosts(files), machine), settings=VERSION)
    assert (report["nodes"]["n1"], report["passed"]) == ("misbound", False)


def test_an_audit_that_judged_no_gpu_node_does_not_pass(tmp_path):
    files = files_of(lines("1 Type=v100", "0 Type=a100"), "gpu:v100:1,gpu:a100:1")
    report = audit(site(tmp_path, on_hosts(files), node("n1", models=(V100, A100))), settings=VERSION)
    assert (report["nodes"]["n1"], report["passed"]) == ("unknown", False)
    assert report["summary"].startswith("No GPU node was judged.")


def static_instances(machine):
    """Static lines for each whole card and each instance, as slurm.mig: static writes them for confined jobs."""
    settings = {"slurm": {"version": "24.11", "mig": "static", "constrain_devices": True}}
    out = rendered([facts_of(machine)], settings)
    return files_of(out["slurm/gres.conf"], re.search(r"(?m)^NodeName.* Gres=(\S+)", out["slurm/nodes.conf"])[1])


def test_the_audit_fails_static_mig_lines_without_confinement_as_a_play_does():
    machine = catalog.partly_mig("n1")
    assert answers(machine, static_instances(machine)) == ({"index-needs-constraint"}, "misbound", True)


@pytest.mark.parametrize(
    ("instances", "verdict"),
    [([("3g.20gb", 1), ("3g.20gb", 2)], "misbound"), ([("1g.5gb", 9)], "misbound"), ([("7g.40gb", 0)], "harmless")],
)
def test_a_card_in_mig_mode_that_is_handed_out_whole_harms_jobs_unless_its_instance_is_all_of_it(instances, verdict):
    machine = node("n1")
    machine.gpus[1].mig = instances
    files = files_of(lines("1", "0"), confined=True)
    assert answers(machine, files, installed_on=node("n1")) == ({"mig-as-whole-gpu"}, verdict, verdict == "misbound")


def test_a_node_whose_cards_are_all_another_model_now_is_kept_from_jobs_that_ask_for_the_old_one():
    files = files_of(lines("1 Type=rtx_3090", "0 Type=rtx_3090"), "gpu:rtx_3090:2")
    before, now = (node("n1", models=(model, model)) for model in (RTX3090, RTX2080))
    for gpu in now.gpus:
        gpu.uuid += "0"
    assert answers(now, files, installed_on=before) == ({"types-crossed"}, "misbound", True)


@pytest.mark.parametrize("gres", ["gpu:a100:1,gpu:v100:1", "gpu:v100:1,gpu:a100:1"])
@pytest.mark.parametrize(
    ("hosts", "path", "header"), [(["n1"], "/etc/profile.d/cuda.sh", ""), (["head", "n1"], PROFILE, f"# {MARK}\n")]
)
def test_a_login_script_that_may_miss_some_jobs_settles_neither_order(tmp_path, hosts, path, header, gres):
    files = files_of(lines("1 Type=v100", "0 Type=a100"), gres)
    cluster = site(tmp_path, on_hosts(files), node("n1", models=(V100, A100), cuda="ok"))
    for host in hosts:
        cluster.seed(host, path, f"{header}export CUDA_DEVICE_ORDER=PCI_BUS_ID\n")
    report = audit(cluster, settings=VERSION)
    assert report["nodes"]["n1"] == "unknown" and "some jobs may inherit" in " ".join(report["summary"].split())


def test_the_audit_names_a_type_that_is_another_model_on_another_node_as_lint_does(tmp_path):
    files = files_of(lines("1 Type=fast", "0 Type=fast"), "gpu:fast:2", more=node_lines("gpu:fast:2", "n2"))
    cluster = site(tmp_path, on_hosts(files), node("n1"), node("n2", models=(V100, V100)))
    assert "[type-names-several-models]" in audit(cluster, settings=VERSION)["summary"]
