"""Mistakes that sites have made and reported. tests/real_slurm/test_reported_sites.py shows what Slurm does."""

import pytest
from msgspec.structs import replace

from gresgen import api
from gresgen.errors import GresgenError
from tests.audit.sites import BASE, COUNTS, GRES_CONF, SLURM_CONF, lines, node, node_lines, site
from tests.deploy.runs import audit, play
from tests.lint.linting import lint, write
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import facts_of, rendered

AT_24_11 = {"slurm": {"version": "24.11"}}


def judged(folder, nodes_conf, gres_conf, machine=None):
    """Lint's findings by rule, the node's verdict in the audit, and the audit's text."""
    machine = machine or node("n1")
    files = {"slurm.conf": BASE + nodes_conf, "gres.conf": gres_conf}
    findings = lint(folder / "copy", files, "24.11", [facts_of(machine)])
    cluster = site(folder, {SLURM_CONF: files["slurm.conf"], GRES_CONF: gres_conf}, machine, with_head=False)
    report = audit(cluster, settings=AT_24_11)
    return {each.rule.id: each for each in findings}, report["nodes"]["n1"], " ".join(report["summary"].split())


def severities(findings):
    return {rule: finding.rule.severity for rule, finding in findings.items()}


@pytest.mark.parametrize("gres", ["gpu:no_consume:2", "gpu:a100:no_consume:2"])
def test_gpus_that_are_not_consumed(tmp_path, gres):
    typed = " Type=a100" * ("a100" in gres)
    findings, verdict, text = judged(tmp_path, node_lines(gres), lines(f"1{typed}", f"0{typed}"))
    assert (severities(findings), verdict) == ({"gpu-not-consumed": "error"}, "misbound")
    assert "use shards (slurm.shards) or MPS" in text


@pytest.mark.parametrize(("flags", "verdict"), [("", "misbound"), (" Flags=amd_gpu_env", "right")])
def test_amd_gpus_whose_jobs_get_both_variables(tmp_path, flags, verdict):
    gpus = [Gpu(at(rank + 1), 128 + rank, rank, "AMD Instinct MI210", vendor="amd") for rank in range(2)]
    gres_conf = f"Name=gpu File=/dev/dri/renderD[128-129]{flags}\n"
    findings, found, text = judged(tmp_path, node_lines(), gres_conf, Machine("n1", Cpus(), gpus))
    assert (severities(findings), found) == ({} if flags else {"flags-both-vendors": "error"}, verdict)
    assert ("so the job finds none. This goes wrong for 1 of 2 GPUs" in text) == (not flags)
    settings = {"slurm": {"version": "24.11", "typed": False, "cores": False, "node_lines": "site"}}
    files = {SLURM_CONF: BASE + node_lines(), GRES_CONF: gres_conf}
    run = play(site(tmp_path / "play", files, Machine("n1", Cpus(), gpus)), settings=settings, replace_foreign=True)
    assert ("with the new Flags=, jobs no longer get" in run.text) == (not flags)


@pytest.mark.parametrize("gres_conf", [lines("0 Colour=red"), "a line of prose\n", "Include gone.conf\n"])
def test_a_mistake_in_a_gres_conf_that_slurm_does_not_read(tmp_path, gres_conf):
    findings, verdict, _ = judged(tmp_path, f"NodeName=n1 {COUNTS}\n", gres_conf, node("n1", minors=()))
    assert (findings["file-unread"].rule.severity, verdict) == ("warning", "no-gpus")
    assert "error" not in severities(findings).values()
    assert judged(tmp_path / "read", node_lines(), gres_conf)[1] == "broken"


@pytest.mark.parametrize(("version", "finds_none"), [("23.02", False), ("23.11", True), ("26.05", True)])
def test_autodetect_oneapi_finds_no_gpu_from_23_11(tmp_path, version, finds_none):
    def rules(gres_conf):
        files = {"slurm.conf": BASE + node_lines(), "gres.conf": f"AutoDetect=oneapi\n{gres_conf}"}
        return {each.rule.id for each in lint(tmp_path, files, version)}

    assert rules("") == ({"autodetect-finds-nothing", "count-too-low"} if finds_none else set())
    assert rules("Name=gpu File=/dev/dri/renderD[128-129]\n") == ({"autodetect-finds-nothing"} if finds_none else set())


@pytest.fixture(scope="module")
def without_nvml():
    return replace(facts_of(node("n1", minors=(0, 1))), slurm_version="24.11.5", slurm_lacks=("nvml",))


@pytest.mark.parametrize("setting", ["autodetect", "cross_check"])
def test_no_autodetect_is_written_for_a_slurm_without_its_plugin(without_nvml, setting):
    with pytest.raises(GresgenError, match=rf"its Slurm has no gpu_nvml\.so.*set slurm.{setting}: false"):
        rendered([without_nvml], {"slurm": {setting: True}})


def test_adopt_gives_such_a_slurm_lines_in_place_of_autodetect(tmp_path, without_nvml):
    folder = write(tmp_path, {"slurm.conf": BASE + node_lines(), "gres.conf": "AutoDetect=nvml\n" + lines(0, 1)})
    kept, dropped = (api.adopt(folder, {"n1": each}) for each in (replace(without_nvml, slurm_lacks=()), without_nvml))
    assert ["cross_check: true" in each.text for each in (kept, dropped)] == [True, False]


def test_linux_cpu_numbers_under_the_old_key_are_mended_only_with_consent(tmp_path):
    files = {SLURM_CONF: BASE + node_lines(), GRES_CONF: lines("1 CPUs=0-3,8-11", "0 CPUs=4-7,12-15")}
    settings = {"slurm": {"version": "22.05", "typed": False}}
    run = play(site(tmp_path, files), failed=["n1"], settings=settings, replace_foreign=True)
    assert "gresgen_allow=cores" in run.refusals
