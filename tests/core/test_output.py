"""`gresgen render` and the folder that it writes."""

import shutil

import pytest

from gresgen import api
from gresgen.common.content import to_text
from gresgen.output.comparing import UNFINISHED
from gresgen.targets.rendering import File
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
    (tmp_path / "out/nodes/volta01/etc/gresgen/gpu.map").unlink()
    render("--only", "map")
    render()
    assert not list((tmp_path / "out").rglob("*staged"))


def test_a_program_that_cannot_be_run_is_written_again(render, tmp_path):
    render()
    prolog = tmp_path / "out/nodes/lsf01/usr/local/libexec/gresgen-task-prolog"
    prolog.chmod(0o644)
    assert "1 files written" in render().stderr and prolog.stat().st_mode & 0o777 == 0o755


def test_only_a_target_of_the_nodes_removes_its_own_leftovers(render, tmp_path):
    (tmp_path / "s.yml").write_text("profiling: everyone\n")
    render("-c", "s.yml")
    assert "left over: out/nodes/lsf01/etc/modprobe.d/" in render("--only", "modprobe", "--check", status=1).stdout
    render("--only", "modprobe")
    render("--check")


def test_a_folder_that_is_a_link_stays_when_its_last_file_goes(render, tmp_path):
    (tmp_path / "s.yml").write_text("targets: [slurm, openpbs]\n")
    for folder in ("elsewhere", "out"):
        (tmp_path / folder).mkdir()
    (tmp_path / "out/openpbs").symlink_to(tmp_path / "elsewhere")
    render("-c", "s.yml")
    render()
    assert (tmp_path / "out/openpbs").is_symlink() and not list((tmp_path / "elsewhere").iterdir())


def test_a_sites_line_that_is_not_utf_8_keeps_its_bytes(tmp_path):
    rendering, line = api.render(api.load_facts(REPOSITORY / "examples/facts"), only="slurm"), b'Reason="d\xe9faut"\n'
    rendering.files = [File("slurm/nodes.conf", to_text(line))]
    api.write(rendering, tmp_path)
    assert (tmp_path / "slurm/nodes.conf").read_bytes() == line and api.write(rendering, tmp_path) == []
