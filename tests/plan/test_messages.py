"""Each message is printed once, and its advice arrives: the play that follows it is not refused."""

import dataclasses

import pytest

from gresgen.holds import HoldError
from gresgen.plan.causes import InstallCause
from gresgen.plan.wording import MAX_GROUPS, describe_refusals
from tests.audit.sites import (
    A100,
    BASE,
    CGROUP_CONF,
    CONFINING,
    COUNTS,
    GRES_CONF,
    NODES_CONF,
    SLURM_CONF,
    V100,
    lines,
    node,
    node_lines,
    site,
)
from tests.audit.test_remove import INCLUDING, edit_everywhere
from tests.deploy.runs import drift, play, remove
from tests.plan.test_one_answer import with_split_sockets
from tests.sim.catalog import partly_mig

CONFINED = {SLURM_CONF: INCLUDING + CONFINING, CGROUP_CONF: "ConstrainDevices=yes\n"}
NAMES = ["n1", "n2", "n3"]


def test_a_cause_is_printed_once_for_all_of_its_nodes(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING}, *map(node, NAMES))
    play(cluster)
    for name, lost in zip(NAMES, (0, 0, 1), strict=True):
        machine = node(name)
        del machine.gpus[lost]
        cluster.put(machine)
    run = play(cluster, failed=NAMES)
    heading, first, second, *_, step = run.refusals.splitlines()
    assert heading == "Held back (hardware-fault): n[1-3]"
    assert first.startswith("  n[1-2]: GPU 0000:01") and second.startswith("  n3: GPU 0000:02")
    assert step.endswith("-e gresgen_accept=n[1-3]") and run.text.count("gresgen_accept") == 1
    assert run.failures["n3"] == "n3 is held back (hardware-fault). The plan above says why"
    accepted = play(cluster, accept="n[1-3]")
    (danger,) = accepted.fleet["dangers"]
    assert danger.startswith("DRAIN BEFORE ANY RESTART OR RECONFIGURE: n[1-3]\n")
    assert not any("rain" in warning for warning in accepted.fleet["warnings"])


def test_the_text_stays_short_when_each_node_has_its_own_details():
    holds = {f"n{i}": [InstallCause.FACTS_DAMAGED.hold(error=f"n{i}.json: not\nJSON")] for i in range(1, 10_001)}
    printed = describe_refusals(holds).splitlines()
    assert len(printed) == MAX_GROUPS + 3 and sum("Restore that file" in line for line in printed) == 1


def test_a_converged_run_prints_nothing(tmp_path):
    cluster = site(tmp_path, CONFINED, with_split_sockets())
    settings = {"overrides": [{"nodes": "later1", "withhold": ["*"]}]}
    first = play(cluster, settings=settings).text
    assert "Cores= is widened" in first and "names no node that has facts" in first
    assert play(cluster, settings=settings).text == ""
    assert play(cluster, "n1", settings=settings, check=True).text == ""


def test_a_held_node_is_not_said_to_lack_facts(tmp_path):
    settings = {"overrides": [{"nodes": "n1", "slurm": {"autodetect": True}}]}
    run = play(site(tmp_path, CONFINED, with_split_sockets()), settings=settings, failed=["n1"])
    assert run.holds == {"no-right-lines": "n1"} and "names no node" not in run.text


@pytest.mark.parametrize("keys", [["autodetect"], ["cross_check"], ["cross_check", "autodetect"]], ids="+".join)
def test_an_upgrade_that_autodetect_would_not_survive_takes_one_edit(tmp_path, keys):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING}, with_split_sockets())
    play(cluster, settings={"slurm": {"version": "22.05"} | dict.fromkeys(keys, True)})
    run = play(cluster, settings={"slurm": {"version": "24.11"} | dict.fromkeys(keys, True)}, failed=["n1"])
    assert "So would any lines with AutoDetect that it has now" in run.refusals
    assert run.refusals.endswith(" and ".join(f"set slurm.{key}: false" for key in keys) + ".")
    play(cluster, settings={"slurm": {"version": "24.11"} | dict.fromkeys(keys, False)})
    assert "AutoDetect=nvml" not in cluster.file("n1", GRES_CONF).read_text()


def test_cross_check_is_not_advised_where_it_would_be_refused(tmp_path):
    files = {SLURM_CONF: BASE + node_lines(), GRES_CONF: "AutoDetect=nvml\n"}
    cluster, settings = site(tmp_path, files, with_split_sockets()), {"slurm": {"typed": False}}
    run = play(cluster, settings=settings, replace_foreign=True, failed=["n1"])
    assert "loses GPU usage accounting" in run.refusals and "cross_check" not in run.refusals
    assert "`targets: []`" in run.refusals
    play(cluster, settings=settings | {"overrides": [{"nodes": "n1", "targets": []}]}, replace_foreign=True)


def test_a_restored_node_loses_the_sites_own_autodetect_only_with_consent(tmp_path):
    cluster, settings = site(tmp_path, {SLURM_CONF: INCLUDING}), {"withhold": [node("n1").gpus[1].pci]}
    play(cluster, settings=settings)
    cluster.seed("n1", GRES_CONF, "AutoDetect=nvml\n")
    run = play(cluster, settings=settings, replace_foreign=True, failed=["n1"])
    assert "loses GPU usage accounting" in run.refusals


def test_mig_is_turned_on_and_off_with_only_the_types_to_allow(tmp_path):
    split = partly_mig("n1")
    whole = dataclasses.replace(split, gpus=[dataclasses.replace(gpu, mig=None) for gpu in split.gpus])
    cluster, settings = site(tmp_path, CONFINED, whole), {"slurm": {"constrain_devices": True, "version": "24.11"}}
    play(cluster, settings=settings)
    for machine in (split, whole):
        cluster.put(machine)
        run = play(cluster, settings=settings, failed=["n1"])
        allow = run.refusals.rpartition("gresgen_allow=")[2]
        assert set(allow.split(",")) <= {"types", "gpus"} and "earlier MIG mode" in run.refusals
        said = play(cluster, settings=settings, allow=allow).fleet["plan"]
    assert "loses GPU usage accounting" in said


@pytest.mark.parametrize("has_own_line", [False, True])
@pytest.mark.parametrize("way", ["constrained", "autodetect"])
def test_a_node_with_alternating_models_is_told_how_to_keep_its_types(tmp_path, has_own_line, way):
    line = f"GresTypes=gpu\nNodeName=n1 {COUNTS} Gres=gpu:a100:2,gpu:v100:1\n"
    files = {
        SLURM_CONF: BASE + CONFINING + (line if has_own_line else "Include nodes.conf\n"),
        NODES_CONF: line,
        GRES_CONF: lines("0 Type=a100", "2 Type=a100", "1 Type=v100"),
        CGROUP_CONF: f"ConstrainDevices={'yes' if way == 'constrained' else 'no'}\n",
        "/etc/environment": "CUDA_DEVICE_ORDER=PCI_BUS_ID\n",
    }
    cluster = site(tmp_path, files, node("n1", range(3), (A100, V100, A100)))
    settings = {"types": {A100: "a100", V100: "v100"}, "slurm": {"cores": True, "version": "24.11"}}
    run = play(cluster, settings=settings, replace_foreign=True, failed=None)
    assert f"set slurm.interleaved_types: {way}," in run.refusals
    settings["slurm"]["interleaved_types"] = way
    assert "types:" not in play(cluster, settings=settings, replace_foreign=True).fleet["plan"]


def test_drift_names_the_line_of_slurm_conf_that_is_at_fault(tmp_path):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING}, *map(node, NAMES))
    play(cluster)
    edit_everywhere(cluster, SLURM_CONF, lambda text: f"{text}SelectTipe=x\n")
    report = drift(cluster)
    assert [(each["kind"], each["hostlist"]) for each in report["findings"]] == [("held-back", "head,n[1-3]")]
    assert report["summary"].count(f"{SLURM_CONF}:7") == 1 and "stale" not in report["summary"]
    edit_everywhere(cluster, SLURM_CONF, lambda text: INCLUDING)
    assert not drift(cluster)["findings"]


def test_a_backup_that_would_stop_a_head_nodes_slurmd_is_told_early_and_can_be_mended(tmp_path):
    files = {SLURM_CONF: f"{BASE}GresTypes=gpu\nNodeName=head CPUs=1\nInclude nodes.conf\n", GRES_CONF: lines("[0-1]")}
    cluster, settings = site(tmp_path, files), {"slurm": {"typed": False, "cores": False}}
    said = play(cluster, settings=settings, replace_foreign=True).text
    assert said.count("head: its slurmd would exit on the files that this run replaces") == 1
    with pytest.raises(HoldError, match=f"In {GRES_CONF}.before-gresgen on this host, .* NodeName=n1 ") as refusal:
        remove(cluster, settings=settings)
    assert {hold.cause.code for hold in refusal.value.holds} == {"file-still-included", "daemon-would-exit"}
    cluster.seed("head", f"{GRES_CONF}.before-gresgen", f"NodeName=n1 {lines('[0-1]')}")
    our_lines = [line for line in cluster.file("head", NODES_CONF).read_text().splitlines(True) if line[0] != "#"]
    edit_everywhere(cluster, SLURM_CONF, lambda text: text.replace("Include nodes.conf\n", "".join(our_lines)))
    assert remove(cluster, settings=settings).changed == {"head", "n1"}
