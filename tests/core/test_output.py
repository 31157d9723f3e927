"""`gresgen render` and the folder that it writes."""

import shutil

import pytest

from gresgen.output import UNFINISHED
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


def test_a_change_to_one_nodes_files_is_found_among_equal_nodes(render, tmp_path):
    render()
    nodes = sorted((tmp_path / "out/nodes").iterdir())
    program, unit = "usr/local/sbin/gresgen-boot", "etc/systemd/system/gresgen-boot.service"
    text = (nodes[1] / program).read_text()
    (nodes[1] / program).unlink()
    (nodes[1] / program).write_text(text[:-2] + "#\n")
    (nodes[2] / unit).write_text((nodes[2] / unit).read_text() + "\n")
    (nodes[3] / "etc/gresgen/gpu.map").unlink()
    shutil.copy(nodes[0] / unit, nodes[0] / "etc/systemd/system/gresgen-mps.service")
    assert set(render("--check", status=1).stdout.splitlines()) == {
        f"stale: out/nodes/{nodes[1].name}/{program}",
        f"stale: out/nodes/{nodes[2].name}/{unit}",
        f"missing: out/nodes/{nodes[3].name}/etc/gresgen/gpu.map",
        f"left over: out/nodes/{nodes[0].name}/etc/systemd/system/gresgen-mps.service",
    }


def test_what_a_killed_run_staged_for_a_node_that_is_up_to_date_goes(render, tmp_path):
    render()
    (tmp_path / "out" / UNFINISHED).touch()
    (tmp_path / "out/nodes/lsf01/etc/gresgen/.gpu.map.1234.gresgen-staged").touch()
    render()
    assert not list((tmp_path / "out").rglob("*staged"))
