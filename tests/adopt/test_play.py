"""Adopt and then site, on hosts that each have their own files."""

import pytest
import yaml

from gresgen.errors import GresgenError
from tests.adopt import steps
from tests.deploy import runs
from tests.working_cluster.site import CPUS, GRES_CONF, NODE_LINES, Site, gpu_node

GRES = "/etc/slurm/gres.conf"
NODES = "/etc/slurm/nodes.conf"


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path, gpu_node("gpu01", (3, 2, 1, 0)), gpu_node("gpu02", (1, 0, 2, 3))).write_slurm_files()


def test_the_playbook_writes_on_the_controller_and_site_needs_no_flag(site):
    at_first = site.everything_installed()
    adopted = site.play(playbook="gresgen.gpu.adopt", slurm_version=site.version)
    assert site.everything_installed() == at_first
    assert sorted(site.stored_facts()) == ["gpu01.json", "gpu02.json", "head.json"]
    assert "becomes the order nvidia3 nvidia2 nvidia1 nvidia0" in adopted.text
    steps.install(site)
    for host in site.hosts:
        assert site.file(host, f"{GRES}.before-gresgen").read_text() == GRES_CONF
        assert site.file(host, NODES).read_text() == NODE_LINES
    assert not steps.adopt(site)["changed"] and not steps.install(site).changed


def test_check_mode_writes_nothing(site):
    result = steps.adopt(site, check=True)
    assert result["changed"] and "would get these settings" in result["summary"]
    assert not site.facts.exists() and not (site.folder / "gresgen.yml").exists()


def test_a_file_that_was_edited_since_is_refused(site):
    steps.adopt(site)
    site.seed("gpu02", GRES, f"{GRES_CONF}# mine\n")
    assert steps.install(site, failed=["gpu02"]).holds == {"edited-since-adopt": "gpu02"}
    assert site.file("gpu02", GRES).read_text().endswith("# mine\n")
    assert list(yaml.safe_load(steps.adopt(site)["settings"])) == ["adopted_files"]


def test_a_bad_file_on_one_host_is_named(site):
    site.seed("gpu02", GRES, f"{GRES_CONF}Nmae=gpu\n")
    with pytest.raises(GresgenError, match=f"gpu02: {GRES}:3: "):
        steps.adopt(site)
    assert not site.facts.exists() and not (site.folder / "gresgen.yml").exists()


def test_site_holds_a_node_until_its_patch_is_applied(site):
    node_lines = f"GresTypes=gpu\nNodeName=gpu01 {CPUS} Gres=gpu:4\nNodeName=gpu02 {CPUS} Gres=gpu:3\n"
    site.write_slurm_files(node_lines, "Name=gpu File=/dev/nvidia[0-3]\n")
    result = steps.adopt(site)
    assert result["held"] == "gpu02"
    steps.install(site, failed=["gpu02"])
    assert "NodeName=gpu02 Name=gpu File=/dev/nvidia[0-3]\n" in site.file("head", GRES).read_text()
    steps.apply_patch(site, *steps.patches_in(result["summary"]))
    steps.install(site)
    assert 'NodeName=gpu02 Name=gpu File=/dev/nvidia3 Cores=""' in site.file("gpu02", GRES).read_text()


@pytest.mark.parametrize(("gres", "left_out"), [("gpu:3", 0), ("gpu:a100:3", 0), ("gpu:a100:3", 1)])
def test_remove_puts_back_files_that_left_a_card_out(tmp_path, gres, left_out):
    lines = "".join(f"Name=gpu Type=a100 File=/dev/nvidia{minor}\n" for minor in range(4) if minor != left_out)
    site = Site(tmp_path, gpu_node("gpu01"))
    site.write_slurm_files(f"GresTypes=gpu\nNodeName=gpu01 {CPUS} Gres={gres}\n", lines)
    at_first = site.everything_installed()
    (patch,) = steps.patches_in(steps.adopt(site)["summary"])
    steps.apply_patch(site, patch)
    steps.install(site)
    with pytest.raises(GresgenError, match=f"(?s){NODES}:2: Gres= has gpu.*Change slurm.conf"):
        runs.remove(site)
    steps.apply_patch(site, patch, "--reverse")
    assert "opens a card" not in runs.remove(site).fleet["plan"]
    assert site.everything_installed() == at_first


def test_a_second_rack_follows_the_first(site):
    node_lines = f"GresTypes=gpu,shard\nNodeName=gpu01 {CPUS} Gres=gpu:a100:4,shard:8\n"
    node_lines += f"NodeName=gpu02 {CPUS} Gres=gpu:big:4\n"
    second = "NodeName=gpu02 Name=gpu Type=big File=/dev/nvidia[0-3]\n"
    site.write_slurm_files(node_lines, f"NodeName=gpu01 Name=gpu Type=a100 File=/dev/nvidia[0-3] Cores=0-3\n{second}")
    assert "gpu02: they have no facts yet" in steps.adopt(site, "head,gpu01")["summary"]
    steps.install(site, "head,gpu01")
    assert site.file("head", GRES).read_text().endswith(second)
    path = site.folder / "gresgen.yml"
    first = path.read_text()
    result = steps.adopt(site, "head,gpu02")
    assert (path.read_text(), result["stored"], result["held"]) == (first, "gpu02", "")
    override = {"nodes": "gpu02", "slurm": {"cores": False, "shards": None}, "types": {"NVIDIA A100-SXM4-40GB": "big"}}
    assert yaml.safe_load(result["settings"]) == {"overrides": [override]}
    path.write_text(first + result["settings"])
    plan = steps.install(site).fleet["plan"]
    assert [line.split(":")[0].strip() for line in plan.splitlines()[1:]] == ["gpu02", "binding"]


def mixed_site(folder, line_end="\n"):
    """Its Gres= is in CUDA's own order, the fastest GPU first, and so is right while nothing sets CUDA_DEVICE_ORDER."""
    machine = gpu_node("gpu01", (1, 2, 0))
    machine.gpus[0].model = machine.gpus[1].model = "Tesla V100-PCIE-32GB"
    node_lines = f"GresTypes=gpu\nNodeName=gpu01 {CPUS} Gres=gpu:fast:1,gpu:old:2  # C:\\racks\n"
    gres_conf = "Name=gpu Type=fast File=/dev/nvidia0\nName=gpu Type=old File=/dev/nvidia[1-2]\n"
    return Site(folder, machine).write_slurm_files(node_lines.replace("\n", line_end), gres_conf)


def test_the_patch_that_the_playbook_prints_fits_a_file_with_crlf(tmp_path):
    site = mixed_site(tmp_path, "\r\n")
    before = site.file("head", NODES).read_bytes()
    (patch,) = steps.patches_in(site.play(playbook="gresgen.gpu.adopt", slurm_version=site.version).raw)
    steps.apply_patch(site, patch)
    assert site.file("head", NODES).read_bytes() == before.replace(b"fast:1,gpu:old:2", b"old:2,gpu:fast:1")
    steps.apply_patch(site, patch, "--reverse")
    assert site.file("head", NODES).read_bytes() == before


def test_remove_refuses_while_the_edit_of_gres_would_give_jobs_the_wrong_model(tmp_path):
    site = mixed_site(tmp_path)
    at_first = site.everything_installed()
    summary = steps.adopt(site)["summary"]
    (patch,), prolog_line = steps.patches_in(summary), steps.prolog_line_in(summary)
    steps.apply_patch(site, patch)
    steps.edit_slurm_conf(site, lambda text: text + prolog_line)
    steps.install(site)
    steps.edit_slurm_conf(site, lambda text: text.replace(prolog_line, ""))
    with pytest.raises(GresgenError, match=f"(?s)gpu01\n.*{NODES}:2.*back to Gres=gpu:fast:1,gpu:old:2 .*allow=types"):
        runs.remove(site)
    assert "another model" in runs.remove(site, check=True, allow="types").fleet["plan"]
    steps.apply_patch(site, patch, "--reverse")
    runs.remove(site)
    assert site.everything_installed() == at_first


def test_remove_refuses_to_take_the_lines_of_nodes_with_borrowed_facts(site):
    site.write_slurm_files(f"{NODE_LINES}NodeName=cloud[01-02] {CPUS} State=CLOUD Gres=gpu:a100:4\n")
    steps.adopt(site)
    with open(site.folder / "gresgen.yml", "a") as settings:
        settings.write("overrides: [{nodes: 'cloud[01-02]', like: gpu01}]\n")
    steps.install(site)
    with pytest.raises(GresgenError, match=r"(?s)cloud\[01-02\]\n  with the earlier files back, .*gresgen_allow=nodes"):
        runs.remove(site, check=True)
    assert "cloud[01-02]" in runs.remove(site, allow="nodes").fleet["plan"]


@pytest.mark.parametrize("installs_first", [False, True])
def test_gpus_without_cores_get_them_when_the_settings_ask(site, installs_first):
    site.write_slurm_files(gres_conf="Name=gpu Type=a100 File=/dev/nvidia[0-3]\n")
    assert steps.adopt(site)["summary"].count("they get no Cores=") == 1
    path = site.folder / "gresgen.yml"
    adopted = path.read_text()
    if installs_first:
        steps.install(site)
        assert "Cores=0" not in site.file("gpu01", GRES).read_text()
    path.write_text(adopted.replace("cores: false", "typed: true" if installs_first else "cores: true"))
    assert "cores: the GPUs get Cores=" in steps.install(site).fleet["plan"]
    path.write_text(adopted)
    assert "restart Slurm once without its Gres=" in steps.install(site).fleet["plan"]
