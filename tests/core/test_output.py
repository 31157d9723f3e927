"""`gresgen render` and the folder that it writes."""

import shutil

import pytest

from tests.support import REPOSITORY, gresgen


@pytest.fixture
def render(tmp_path):
    shutil.copytree(REPOSITORY / "examples/facts", tmp_path / "facts")
    return lambda *arguments, **options: gresgen("render", "facts", "-o", "out", *arguments, cwd=tmp_path, **options)


def test_check_fails_on_missing_stale_and_left_over_files(render, tmp_path):
    assert "missing: out/slurm/gres.conf" in render("--check", status=1).stdout
    assert not (tmp_path / "out").exists()
    render()
    assert render("--check").stdout == ""
    gresgen("retire", tmp_path / "facts", "lsf01")
    listed = render("--check", status=1).stdout
    assert "stale: out/slurm/gres.conf" in listed and "left over: out/nodes/lsf01/etc/gresgen/gpu.map" in listed
    (tmp_path / "out/slurm/slurm.conf").write_text("the site's own\n")
    render()
    assert not (tmp_path / "out/nodes/lsf01").exists() and (tmp_path / "out/slurm/slurm.conf").exists()
    render("--check")


def test_only_writes_one_target_and_leaves_the_rest(render, tmp_path):
    render("--only", "slurm")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["slurm"]
    render()
    render("--only", "map")
    render("--only", "slurm")
    render("--check")


def test_a_file_that_gresgen_did_not_write_stays_until_the_admin_says_so(render, tmp_path):
    theirs = tmp_path / "out/slurm/nodes.conf"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("NodeName=mine\n")
    assert "gresgen did not write this file" in render(status=2).stderr
    assert [path for path in (tmp_path / "out").rglob("*") if path.is_file()] == [theirs]
    render("--replace-foreign")
    assert theirs.with_name("nodes.conf.before-gresgen").read_text() == "NodeName=mine\n"


def test_a_failed_write_leaves_no_file_changed(render, tmp_path):
    render("--only", "slurm")
    before = (tmp_path / "out/slurm/gres.conf").read_text()
    gresgen("retire", tmp_path / "facts", "lsf01")
    (tmp_path / "out/nodes").mkdir()
    (tmp_path / "out/nodes/volta01").symlink_to("nowhere")
    assert "out/nodes/volta01" in render(status=2).stderr
    assert (tmp_path / "out/slurm/gres.conf").read_text() == before
    assert not list((tmp_path / "out").rglob("*staged"))


def test_a_site_can_override_a_template(render, tmp_path):
    (tmp_path / "mine/slurm").mkdir(parents=True)
    (tmp_path / "s.yml").write_text("templates: mine\n")
    template = tmp_path / "mine/slurm/nodes.conf.j2"
    template.write_text("{{ header }}\n{% for nodes, line in lines %}\nNodeName={{ nodes }} {{ line }}\n{% endfor %}\n")
    render("-c", "s.yml")
    assert "GresTypes" not in (tmp_path / "out/slurm/nodes.conf").read_text()
    template.write_text("{{ header }}\n{% for %}\n")
    assert "slurm/nodes.conf.j2:2" in render("-c", "s.yml", status=2).stderr
