"""gresgen diff as users run it."""

import json
import subprocess

import pytest

from tests.drift.changes import linked
from tests.drift.fleets import copies, facts, with_driver, with_gpus, with_minors, without_gpu
from tests.drift.pages import AS_TEXT, HOSTILE, self_contained
from tests.drift.terminal import on_a_terminal
from tests.sim import catalog
from tests.support import gresgen, require_program, write_facts


@pytest.fixture
def folders(tmp_path):
    """Three nodes, of which the second gets other minors."""
    fleet = copies(facts(linked), 3)
    old = write_facts(tmp_path / "old", fleet.values())
    fleet["gpu0002"] = with_minors(fleet["gpu0002"], [3, 2, 1, 0])
    return old, write_facts(tmp_path / "new", fleet.values())


def found(*arguments, status=1, **options):
    report = json.loads(gresgen("diff", *arguments, "--format", "json", status=status, **options).stdout)
    return [(finding["kind"], finding["hostlist"]) for finding in report["findings"]]


def commit(folder):
    git = [
        require_program("git"),
        "-C",
        folder,
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@example.invalid",
        "-c",
        "commit.gpgsign=0",
    ]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "facts"]):
        subprocess.run([*git, *arguments], check=True)


def test_an_upgrade_of_2000_nodes_with_three_faults_fits_one_screen(tmp_path):
    old = copies(facts(catalog.switched), 2000)
    new = {name: with_driver(each, "580.65.06", NewOption="1") for name, each in old.items()}
    new["gpu0017"] = without_gpu(new["gpu0017"], 2)
    new["gpu0731"] = with_minors(new["gpu0731"], range(8))
    new["gpu1999"] = with_gpus(new["gpu1999"], 5, switch_lanes=12)
    sides = write_facts(tmp_path / "old", old.values()), write_facts(tmp_path / "new", new.values())
    lines = gresgen("diff", *sides, status=1).stdout.splitlines()
    assert len(lines) < 25
    assert "2,000 nodes: 3 with drift that matters, 1,997 with harmless changes" in lines[0]
    assert [line.partition(": ")[0] for line in lines if "gpu0" in line or "gpu1" in line or "gpu[" in line] == [
        "[repair] GPU lost on gpu0017",
        "[repair] GPU link lost on gpu1999",
        "[drain and restart] Minors renumbered on gpu0731",
        "[no action] Driver changed on gpu[0001-2000]",
    ]


def test_equal_facts_give_one_line(folders):
    assert gresgen("diff", folders[0], folders[0]).stdout == "The configuration is still true. 3 nodes: 3 unchanged.\n"


def test_the_settings_decide_the_exit_status(folders, tmp_path):
    (tmp_path / "site.yml").write_text("slurm: {device_paths: stable}")
    assert found(*folders, "-c", tmp_path / "site.yml", status=0) == [("minors", "gpu0002")]


def test_file_diffs_are_given_on_request(folders):
    line = "+NodeName=gpu0002 Name=gpu Type=v100-sxm2-16gb File=/dev/nvidia3 Cores=0-3"
    assert line in gresgen("diff", *folders, "-p", status=1).stdout
    assert line not in gresgen("diff", *folders, status=1).stdout


def test_a_file_against_a_directory_compares_that_node(folders):
    old, new = folders
    assert found(old, new / "gpu0002.json") == found(old / "gpu0002.json", new) == [("minors", "gpu0002")]


@pytest.mark.parametrize("top", [".", "old"])
def test_facts_are_compared_with_a_git_revision(folders, tmp_path, top):
    old, new = folders
    (old / "retired").mkdir()
    (old / "retired/gpu0009.json").write_text("not read")
    commit(tmp_path / top)
    (new / "gpu0002.json").replace(old / "gpu0002.json")
    minors = [("minors", "gpu0002")]
    assert found("git:HEAD", old) == found("git:HEAD", "gpu0002.json", cwd=old) == minors
    commit(tmp_path / top)
    assert found("git:HEAD~1:old", "git:HEAD", cwd=tmp_path) == minors
    assert found("git:HEAD", old, status=0) == []
    if top == ".":
        old.rename(tmp_path / "renamed")
        assert found("git:HEAD~1:old", "renamed", cwd=tmp_path) == minors
        assert found("git:HEAD~1:old/gpu0002.json", "renamed", cwd=tmp_path) == minors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["old", "absent"], "absent: No such file"),
        (["old", "empty"], "empty: holds no facts"),
        (["old", "broken"], "broken/n1.json:1: not JSON"),
        (["git:HEAD", "git:HEAD"], "name the facts in one of them"),
        (["git:nowhere", "old"], "old at nowhere: git: "),
        (["git:--help", "old"], "old at --help: git: "),
        (["git:HEAD:empty", "old"], "empty: git has no facts there at HEAD"),
        (["git:HEAD:broken", "old"], "HEAD:broken/n1.json:1: not JSON"),
        (["old", "new", "--html", "absent/page.html"], "absent/page.html: No such file"),
        (["old", "new", "--html", "empty"], "empty: not a regular file"),
    ],
    ids=str,
)
def test_bad_input_gets_one_message(folders, tmp_path, arguments, message):
    for folder in ("empty", "broken"):
        (tmp_path / folder).mkdir()
    (tmp_path / "broken/n1.json").write_text("{")
    commit(tmp_path)
    done = gresgen("diff", *arguments, status=2, cwd=tmp_path)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert message in done.stderr


def test_a_hostile_model_name_stays_text_in_every_format(folders, tmp_path):
    old, new = folders
    write_facts(new, [with_gpus(copies(facts(linked), 1)["gpu0001"], model=HOSTILE)])
    text = gresgen("diff", old, new, "-p", "--html", tmp_path / "drift.html", status=1).stdout
    assert AS_TEXT in text and "\x1b" not in text
    assert AS_TEXT in self_contained((tmp_path / "drift.html").read_text()).text
    markdown = gresgen("diff", old, new, "--format", "markdown", status=1).stdout
    assert [line for line in markdown.splitlines() if "script" in line] == [
        f"  - ``` all GPUs: Tesla V100-SXM2-16GB -> {AS_TEXT} ```"
    ]


def test_a_terminal_gets_colour_unless_it_is_turned_off(folders):
    assert "\x1b[" in on_a_terminal("diff", *folders)
    piped = gresgen("diff", *folders, status=1, env={"NO_COLOR": ""}).stdout
    assert on_a_terminal("diff", *folders, no_color="1").replace("\r", "") == piped
