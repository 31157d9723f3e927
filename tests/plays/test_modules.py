"""The modules on their own, outside the role."""

import json
import subprocess

import pytest

from gresgen.facts import codec
from tests.plays.harness import Cluster
from tests.sim import catalog
from tests.support import BIN, facts_of, rendered


def mode_task(**options):
    return [{"gresgen.gpu.compute_mode": options}]


def modes(cluster, name, value="compute_mode"):
    return "".join(path.read_text() for path in sorted((cluster.folder / "machines" / name).glob(f"nvml/*/{value}")))


def test_facts_then_render(tmp_path):
    machine = catalog.odd_numa()
    Cluster(tmp_path, machine).play(
        playbook=[
            {"gresgen.gpu.facts": {"sysroot": "{{ gresgen_sysroot }}"}, "register": "found"},
            {"copy": {"content": "{{ found.facts | to_json }}", "dest": str(tmp_path / "returned.json")}},
            {"gresgen.gpu.render": {"facts_dir": "facts", "dest": "out", "only": "slurm"}, "run_once": True},
        ]
    )
    facts = facts_of(machine)
    assert codec.decode((tmp_path / "returned.json").read_text(), "") == facts
    assert (tmp_path / "facts/booster01.json").read_bytes() == codec.encode(facts)
    assert (tmp_path / "out/slurm/gres.conf").read_text() == rendered([facts])["slurm/gres.conf"]


def test_compute_mode_is_set_and_read_back(tmp_path):
    cluster = Cluster(tmp_path, catalog.lsf_exclusive())
    predicted = cluster.play("--check", "--diff", playbook=mode_task(mode="shared"))
    assert "+0000:84:00.0 compute_mode: default" in predicted.raw
    assert (predicted.changed, modes(cluster, "lsf01")) == ({"lsf01"}, "3333")
    assert cluster.play(playbook=mode_task(mode="shared", persistence_mode=False)).changed == {"lsf01"}
    assert (modes(cluster, "lsf01"), modes(cluster, "lsf01", "persistence_mode")) == ("0000", "0000")
    assert cluster.play(playbook=mode_task(mode="default", persistence_mode=False)).changed == set()


def test_chosen_gpus_by_address_and_uuid(tmp_path):
    machine = catalog.reversed_minors()
    cluster = Cluster(tmp_path, machine)
    cluster.play(playbook=mode_task(mode="prohibited", gpus=["00000000:C1:00.0", machine.gpus[0].uuid]))
    assert modes(cluster, "reversed01") == "2002"


def test_a_lost_gpu_does_not_keep_the_mode_from_the_others(tmp_path):
    machine = catalog.lsf_exclusive()
    machine.gpus[1].state = "lost"
    cluster = Cluster(tmp_path, machine)
    assert "GPU 1 cannot be reached" in cluster.play("-v", playbook=mode_task(mode="default")).text
    assert modes(cluster, "lsf01") == "0300"


def test_mig_gpus_are_passed_over(tmp_path):
    cluster = Cluster(tmp_path, catalog.partly_mig())
    assert "is in MIG mode" in cluster.play("-v", playbook=mode_task(mode="exclusive_process")).text
    assert modes(cluster, "mig01") == "300"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "exclusive_thread"}, "no longer supports the thread-exclusive mode"),
        ({"mode": "default", "gpus": ["0000:02:00.0", "1"]}, "no GPU has the PCI address or UUID '1'"),
        ({"mode": "default", "gpus": ["0000:83:00.0"]}, "needs root"),
    ],
)
def test_refusals_change_nothing(tmp_path, options, message):
    cluster = Cluster(tmp_path, catalog.lsf_exclusive())
    (tmp_path / "machines/lsf01/nvml/2/may_set").write_text("!4")
    assert message in cluster.play(playbook=mode_task(**options), status=2).text
    assert modes(cluster, "lsf01") == "3333"


def test_each_modules_page_has_the_options_that_its_action_takes(tmp_path):
    names = ["audit", "compute_mode", "drift", "facts", "install", "remove", "render"]
    environment = Cluster(tmp_path).environment
    streams = {"env": environment, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "check": True}
    pages = json.loads(
        subprocess.run([BIN / "ansible-doc", "-j", *(f"gresgen.gpu.{n}" for n in names)], **streams).stdout
    )
    script = (
        "import importlib, json; prefix = 'ansible_collections.gresgen.gpu.plugins.action.';"
        f"print(json.dumps({{n: importlib.import_module(prefix + n).ActionModule.ARGUMENTS for n in {names}}}))"
    )
    environment["PYTHONPATH"] = environment["ANSIBLE_COLLECTIONS_PATH"]
    specs = json.loads(subprocess.run([BIN / "python", "-c", script], **streams).stdout)
    for name in names:
        options = pages[f"gresgen.gpu.{name}"]["doc"]["options"]
        documented = {key: {k: v for k, v in page.items() if k != "description"} for key, page in options.items()}
        assert documented == specs[name]


def test_the_configured_interpreter_runs_the_probe(tmp_path):
    cluster = Cluster(tmp_path, catalog.lsf_exclusive())
    cluster.environment["ANSIBLE_PYTHON_INTERPRETER"] = cluster.hosts["lsf01"].pop("ansible_python_interpreter")
    # Only that interpreter finds the simulated NVML, which alone knows the mode.
    check = "found.facts.gpus[0].compute_mode == 'exclusive_process'"
    cluster.play(
        playbook=[
            {"gresgen.gpu.facts": {"sysroot": "{{ gresgen_sysroot }}"}, "register": "found"},
            {"assert": {"that": check}},
        ]
    )
