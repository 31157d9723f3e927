"""The library's documented examples, and the values that Ansible needs a copy of."""

import re

import pytest
import yaml

from gresgen import api
from gresgen.node.shared.deadline import DEFAULT_SECONDS
from tests.support import REPOSITORY, gresgen

COLLECTION = REPOSITORY / "ansible"


def test_the_example_runs_as_written(tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    monkeypatch.chdir(tmp_path)
    text = (REPOSITORY / "docs/reference/library.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    assert "NodeName=reversed01 Name=gpu" in capsys.readouterr().out


def test_writing_one_target_leaves_the_others_files(tmp_path):
    facts = api.load_facts(REPOSITORY / "examples/facts")
    api.write(api.render(facts), tmp_path)
    assert api.write(api.render(facts, only="slurm"), tmp_path) == []
    assert (tmp_path / "nodes").is_dir()
    with pytest.raises(api.GresgenError, match="only: 'slrum' is not one of slurm, "):
        api.render(facts, only="slrum")


def test_the_collection_has_the_librarys_version():
    assert yaml.safe_load((COLLECTION / "galaxy.yml").read_text())["version"] == api.__version__
    assert f'\nVERSION = "{api.__version__}"\n' in (COLLECTION / "plugins/plugin_utils/library.py").read_text()


@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        ("plugins/plugin_utils/action.py", r'TIMEOUT_ARGUMENT = .*?"default": (\d+)'),
        ("plugins/doc_fragments/common.py", r"timeout:.*?default: (\d+)"),
        ("roles/configure/defaults/main.yml", r"gresgen_timeout: (\d+)"),
        ("roles/configure/meta/argument_specs.yml", r"gresgen_timeout:.*?default: (\d+)"),
    ],
)
def test_the_collection_has_the_librarys_default_timeout(path, pattern):
    assert re.findall(pattern, (COLLECTION / path).read_text(), re.DOTALL) == [str(DEFAULT_SECONDS)]


def test_the_plugins_import_only_the_api():
    texts = [path.read_text() for path in COLLECTION.glob("plugins/*/*.py")]
    assert re.findall(r"(?m)^ *((?:from|import) gresgen\b.*)", "".join(texts)) == ["from gresgen import api"]


def test_errors_name_a_functions_arguments_and_a_commands_options(tmp_path):
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm/gres.conf").write_text("# mine\n")
    facts = REPOSITORY / "examples/facts"
    with pytest.raises(api.GresgenError, match=r"use replace_foreign=True$"):
        api.write(api.render(api.load_facts(facts), only="slurm"), tmp_path)
    assert "use --replace-foreign" in gresgen("render", facts, "-o", tmp_path, "--only=slurm", status=2).stderr
    for name, value, option in (("ignore", ["x"], "--ignore"), ("slurm_version", "x", "--slurm-version")):
        with pytest.raises(api.GresgenError, match=f"^{name}: "):
            api.lint([tmp_path], **{name: value})
        assert f"{option}: " in gresgen("lint", tmp_path, option, "x", status=2).stderr
