"""What the earlier releases stored and installed opens whole. Each release itself wrote its sample, in a play."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from gresgen.common import boot_conf, gpu_map
from gresgen.common.order_scripts import PROLOG
from gresgen.deploy import steps
from gresgen.facts import codec, store
from gresgen.facts.schema import FORMAT
from gresgen.plan.state import record
from tests.deploy import runs
from tests.sim import catalog
from tests.support import facts_of
from tests.working_cluster.judge import judge
from tests.working_cluster.site import Site, gpu_node

HERE = Path(__file__).parent
SECOND_RELEASE = HERE / "installed-by-0.2.0"
SETTINGS = json.loads((SECOND_RELEASE / "settings.json").read_text())
FACTS_FILES = sorted(HERE.glob("installed-by-*/**/facts/[!.]*.json"))


def mixed_node(cuda):
    machine = gpu_node("gpu03", cuda=cuda)
    for gpu in machine.gpus[2:]:
        gpu.model, gpu.memory_mib = "NVIDIA A10", 23028
    return machine


@pytest.fixture
def site(tmp_path):
    """As 0.2.0 left it. That release did not ask CUDA, which now answers on the node that mixes models."""
    site = Site(tmp_path, catalog.with_nics(gpu_node("gpu01")), gpu_node("gpu02", (3, 2, 1, 0)), mixed_node("ok"))
    site.write_slurm_files(None, None).write_own_prolog()
    for host in site.machines:
        for folder in ("every-host", host):
            shutil.copytree(SECOND_RELEASE / folder, site.root(host), dirs_exist_ok=True)
    shutil.copytree(SECOND_RELEASE / "facts", site.facts)
    return site


def slurm_files(site):
    return {path: content for path, content in site.snapshot().items() if "/etc/slurm/" in path}


def drift(site):
    """The kind, the nodes and the files of each finding of the drift playbook."""
    hosts = list(site.hosts)
    with tempfile.TemporaryDirectory() as scratch:
        state, report = steps.RunState(scratch), Path(scratch, "drift.json")
        runs.collect(site, state, runs.Run(), hosts, SETTINGS)
        options = {"settings": SETTINGS, "facts_dir": str(site.facts), "report": str(report)}
        steps.check_drift(state, options, steps.PlayHosts.around(hosts, hosts, hosts, hosts))
        findings = json.loads(report.read_text())["findings"]
    return [(each["kind"], each["nodes"], {file["path"] for file in each["files"]}) for each in findings]


@pytest.mark.parametrize("path", FACTS_FILES, ids=lambda path: str(path.relative_to(HERE)))
def test_facts_lose_no_value(path):
    written = json.loads(path.read_text())
    assert written["format"] == (2 if SECOND_RELEASE in path.parents else 1)
    assert json.loads(codec.encode(store.read_file(path))) == written | {"format": FORMAT}


def test_an_order_that_is_newly_known_is_no_drift(site):
    findings = drift(site)
    # Each release has its own programs, on the nodes with one model too.
    assert {kind for kind, _, _ in findings} == {"stale-files"}
    assert {node for _, nodes, _ in findings for node in nodes} == set(site.nodes)
    paths = {path for _, _, paths in findings for path in paths}
    assert boot_conf.PROGRAM in paths and gpu_map.PATH not in paths


def test_the_upgrade_needs_no_flag_and_changes_no_line_of_slurms(site):
    before = slurm_files(site)
    run = runs.play(site, settings=SETTINGS)
    assert slurm_files(site) == before and "restart" not in run.text
    rows = gpu_map.parse(site.file("gpu03", gpu_map.PATH).read_text())
    assert [row["cuda"] for row in rows] == ["0", "1", "2", "3"]
    assert drift(site) == []


def as_jobs_see_it(verdict):
    """Less what differs from job to job, and from one start of Slurm to the next."""
    of_ours = ("CUDA_DEVICE_ORDER", "SITE_PROLOG")
    environment = {name: value if name in of_ours else "" for name, value in verdict.environment.items()}
    shown = {key: value for key, value in verdict.shown.items() if "Time" not in key}
    return replace(verdict, environment=environment, shown=shown)


def test_jobs_see_no_difference_after_the_upgrade(site):
    """nodes.conf names the prolog, that runs the site's own, and gpu02 withholds a card."""
    before = {node: as_jobs_see_it(judge(site, node)) for node in site.nodes}
    for verdict in before.values():
        assert verdict.binds_rightly
        assert (verdict.environment["CUDA_DEVICE_ORDER"], verdict.environment["SITE_PROLOG"]) == ("PCI_BUS_ID", "ran")
    assert (before["gpu02"].gpus, before["gpu02"].exclusive_gpus) == (3, "1,2,3")
    assert site.play(settings=SETTINGS).changed == set(site.hosts)
    assert {node: as_jobs_see_it(judge(site, node)) for node in site.nodes} == before


@pytest.mark.parametrize("limit", [None, "gpu01"])
def test_a_plain_play_leaves_the_fleets_record_on_the_controller_alone(site, limit):
    before = slurm_files(site)
    shutil.rmtree(site.facts)
    runs.play(site, limit, settings=SETTINGS)
    records = {host: record.decode(site.file(host, record.PATH).read_text(), host) for host in ("head", "gpu01")}
    assert (set(records["head"].nodes), set(records["gpu01"].nodes)) == (set(site.machines), {"gpu01"})
    assert runs.play(site, limit, settings=SETTINGS).changed == set() and slurm_files(site) == before


@pytest.mark.parametrize("keeps_facts", [True, False])
def test_nothing_changes_once_cuda_stops_answering(site, keeps_facts):
    runs.play(site, settings=SETTINGS)
    site.put(mixed_node("missing"))
    assert drift(site) == []
    if not keeps_facts:
        shutil.rmtree(site.facts)
    assert runs.play(site, settings=SETTINGS).changed == set()


def test_facts_that_the_release_had_replaced_are_known_to_be_old(site):
    shutil.copy(SECOND_RELEASE / "superseded-gpu02.json", site.facts / "gpu02.json")
    before = slurm_files(site)
    runs.play(site, "head,gpu01", settings=SETTINGS)
    assert slurm_files(site) == before


@pytest.mark.parametrize(("installed", "collected"), [("missing", "ok"), ("ok", "missing")])
def test_collecting_anew_makes_no_file_stale_by_cudas_order_alone(tmp_path, installed, collected):
    site = Site(tmp_path, gpu_node("gpu02"), mixed_node(installed))
    site.write_slurm_files(None, None, extra=f"TaskProlog={PROLOG}\n").write_own_prolog()
    runs.play(site, settings=SETTINGS)
    store.write(site.facts, facts_of(mixed_node(collected)))
    assert drift(site) == []
