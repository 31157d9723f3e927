"""The recipe for a new target in docs/development/architecture.md, followed in a copy of the package."""

import re
import shutil

import yaml

from gresgen.targets.table import SCHEDULERS
from tests.plays.harness import Cluster
from tests.sim import catalog
from tests.support import REPOSITORY, gresgen

DROP_IN = "/etc/systemd/system/flux.service.d/gresgen.conf"


def package_with_flux(folder):
    recipe = (REPOSITORY / "docs/development/architecture.md").read_text().partition("### A new target")[2]
    module, template, row = re.findall(r"```\w+\n(.*?)```", recipe, re.DOTALL)[:3]
    package = shutil.copytree(REPOSITORY / "gresgen", folder / "gresgen")
    (package / "targets/flux.py").write_text(module)
    (package / "templates/flux").mkdir()
    (package / "templates/flux/gpus.toml.j2").write_text(template)
    table = package / "targets/table.py"
    text = table.read_text().replace("_ROWS = (\n", "from gresgen.targets import flux\n_ROWS = (\n")
    table.write_text(text.replace("_ROWS = (\n", f"_ROWS = (\n    {row}"))
    return {"PYTHONPATH": str(folder)}


def test_a_new_scheduler_is_rendered_and_installed(tmp_path):
    environment = package_with_flux(tmp_path / "copy")
    cluster = Cluster(tmp_path, catalog.no_gpus(), catalog.reversed_minors())
    cluster.environment |= environment
    cluster.hosts["head"]["gresgen_folders"] = {"flux": "/opt/flux", "slurm": "/opt/slurm"}
    settings = tmp_path / "settings.yml"
    settings.write_text("targets: [flux, slurm]\n")
    assert cluster.play(settings=settings, output_dir="out").changed == {"head", "reversed01"}
    text = cluster.file("reversed01", "/etc/flux/system/conf.d/gpus.toml").read_text()
    assert 'hosts = "reversed01"\ngpus = "0-3"\n' in text
    assert cluster.file("reversed01", DROP_IN).exists()
    assert cluster.file("head", "/opt/flux/gpus.toml").read_text() == text
    assert cluster.file("head", "/opt/slurm/nodes.conf").exists()
    assert not cluster.file("head", "/etc/flux").exists() and not cluster.file("head", "/etc/slurm").exists()
    gresgen("render", cluster.facts, "-c", settings, "-o", tmp_path / "out", "--check", env=environment)
    assert (tmp_path / "out/flux/gpus.toml").read_text() == text


def test_the_roles_named_folders_have_the_defaults_of_the_table():
    role = REPOSITORY / "ansible/roles/configure"
    options = yaml.safe_load((role / "meta/argument_specs.yml").read_text())["argument_specs"]["main"]["options"]
    defaults = yaml.safe_load((role / "defaults/main.yml").read_text())
    variables = {"slurm": "slurm_dir", "torque": "torque_home", "lsf": "lsf_conf_dir", "openpbs": "openpbs_home"}
    for scheduler, name in variables.items():
        variable = f"gresgen_{name}"
        assert defaults[variable] == options[variable]["default"] == SCHEDULERS[scheduler].default_folder
